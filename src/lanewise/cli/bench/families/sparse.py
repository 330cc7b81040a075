"""A sparse product and whole solves, beside SciPy's."""

from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.cli.bench.row import Row, Trial

if TYPE_CHECKING:
    from lanewise.sparse.backend import Csr

_SIDE = 40


def rows() -> Iterator[Row]:
    yield Row("sparse product (vs SciPy)", _product)
    yield Row("sparse CG solve (vs SciPy)", partial(_solve, "cg"))
    yield Row("sparse GMRES solve (vs SciPy)", partial(_solve, "gmres"))


@cache
def _heat_step() -> "Csr":
    """The matrix of an implicit step of the heat equation."""
    import scipy.sparse as sp

    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(_SIDE, _SIDE))
    return sp.csr_array(sp.kronsum(sp.kronsum(line, line), line) + sp.eye_array(_SIDE**3))


def _vector() -> Any:
    return np.random.default_rng(0).standard_normal(_SIDE**3)


def _product() -> Trial:
    from lanewise.sparse import Matrix

    A, x = _heat_step(), _vector()
    matrix = Matrix(A)
    return Trial(lambda: matrix @ x, lambda: A @ x, tolerance=1e-12)


def _solve(method: str) -> Trial:
    """Both sides get SciPy's matrix, so the time includes checking and packing it."""
    import scipy.sparse.linalg

    from lanewise import sparse

    ours, theirs = (
        partial(getattr(library, method), _heat_step(), _vector(), rtol=1e-8)
        for library in (sparse, scipy.sparse.linalg)
    )
    return Trial(lambda: ours()[0], lambda: theirs()[0], tolerance=1e-6)
