"""A matrix that is checked and prepared once, for many products and solves."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lanewise.sparse import inputs
from lanewise.sparse.backend import Array, Csr, LocalRows
from lanewise.sparse.native.packed import packed, times_vector
from lanewise.sparse.system import sparse_system


class Matrix(LinearOperator):
    """A snapshot of a square, finite matrix, sparse or dense. `M @ x` runs on all the context's threads."""

    def __init__(self, A: Any) -> None:
        self._csr = inputs.as_system_matrix(A, "A", copy=True)
        self._rows = LocalRows(self._csr)
        self._system = sparse_system(self._rows)
        packed(self._rows, self._csr.dtype)
        super().__init__(self._csr.dtype, self._csr.shape)  # type: ignore[call-arg]

    @property
    def nnz(self) -> int:
        return self._csr.nnz

    def diagonal(self) -> Array:
        return self._csr.diagonal()

    def tocsr(self) -> Csr:
        """A copy of the entries."""
        return self._csr.copy()

    def _matvec(self, x: Array) -> Array:
        vector = inputs.as_vector(x, self._system.rows, "x", finite=False)
        return times_vector(self._rows, vector.astype(np.result_type(self._csr.dtype, vector), copy=False))

    def _rmatvec(self, x: Array) -> Array:
        return np.asarray(self._csr.T @ x.conj()).conj()

    def __reduce__(self) -> tuple[Any, ...]:
        return Matrix, (self._csr,)
