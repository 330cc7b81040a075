"""One view of everything that can stand for A."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from lanewise.sparse import inputs
from lanewise.sparse.backend import Array, Backend, Csr, DType, LocalRows
from lanewise.sparse.devices import open_backend
from lanewise.sparse.native.backends import OperatorBackend
from lanewise.sparse.team import Team


@dataclass(eq=False)
class System:
    size: int
    dtype: DType
    row_numbers: "Array | range"
    """The user's numbers for the local rows."""
    source: "LocalRows | Array | Callable[[Array], Any]"
    team: Team

    @property
    def rows(self) -> int:
        return len(self.row_numbers)

    @property
    def entries(self) -> "Csr | Array | None":
        """The local square block, unless A is only an operator."""
        if isinstance(self.source, LocalRows):
            return self.source.owned
        return self.source if isinstance(self.source, np.ndarray) else None

    @cached_property
    def diagonal(self) -> Array | None:
        return None if self.entries is None else self.entries.diagonal()

    def open(self, device: str, dtype: DType, slots: int) -> Backend:
        source = self.source
        if isinstance(source, np.ndarray):
            dense = source.astype(dtype, copy=False)
            source = dense.dot if device == "cpu" else LocalRows(inputs.as_csr(dense, "A"))
        if isinstance(source, LocalRows):
            return self.team.join(open_backend(device, source, dtype, slots, self.team.rank_on_host))
        if device != "cpu":
            raise TypeError(
                f"A is a LinearOperator, which runs on the CPU only; device={device!r} needs a matrix"
            )
        return OperatorBackend(checked_function(source, dtype, "A"), self.rows, dtype, slots)


def as_system(matrix: Any, name: str = "A") -> System:
    prepared = getattr(matrix, "_system", None)
    if isinstance(prepared, System):
        return prepared
    if sp.issparse(matrix):
        return sparse_system(LocalRows(inputs.as_system_matrix(matrix, name)))
    if hasattr(matrix, "matvec") and hasattr(matrix, "shape"):
        operator = aslinearoperator(matrix)
        inputs.require_square(operator.shape, name)
        size, dtype = operator.shape[0], inputs.working_dtype(np.dtype(operator.dtype), name)
        return System(size, dtype, range(size), operator.matvec, Team())
    dense = inputs.as_array(matrix, name)
    inputs.require_square(dense.shape, name)
    inputs.require_finite(dense, name)
    return System(len(dense), dense.dtype, range(len(dense)), dense, Team())


def sparse_system(rows: LocalRows) -> System:
    size = rows.owned.shape[0]
    return System(size, rows.owned.dtype, range(size), rows, Team())


def checked_function(function: Callable[[Array], Any], dtype: DType, name: str) -> Callable[[Array], Array]:
    """A user's product, which may overwrite its argument, and whose imaginary parts must not be dropped."""

    def apply(vector: Array) -> Array:
        result = np.asarray(function(vector.copy()))
        if result.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError(f"{name} returned {result.dtype} values in a {dtype} system; make b complex")
        if result.size != len(vector):
            raise ValueError(
                f"{name} returned the shape {result.shape} for a vector of {len(vector)} entries"
            )
        return result.reshape(len(vector))

    return apply
