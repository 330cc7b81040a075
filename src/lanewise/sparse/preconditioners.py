"""Turns a `preconditioner` argument into a diagonal, which is fused into the passes, or a function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.sparse import inputs
from lanewise.sparse.backend import Array, DType, LocalRows
from lanewise.sparse.native.ilu import IncompleteFactors
from lanewise.sparse.native.packed import times_vector
from lanewise.sparse.system import System, as_system, checked_function

NAMES = ("jacobi", "ilu")
_SHIFTS = (0.0, *(2.0**power for power in range(-10, 11)))
_OTHER_WAYS = (
    "Set the preconditioner to none, or to one that pivots, such as the solve of scipy.sparse.linalg.spilu."
)


def check_name(choice: Any, system: System, name: str) -> None:
    if not isinstance(choice, str):
        return
    if choice not in NAMES:
        raise ValueError(f"{name} is {choice!r}; use None, 'jacobi', 'ilu' or an operator")
    if system.entries is None:
        raise ValueError(
            f"{name} is {choice!r}, which needs the entries of A, but A is a LinearOperator; "
            f"pass {name}=None or an operator"
        )


def inverse_diagonal(system: System, dtype: DType) -> Array:
    assert system.diagonal is not None
    with np.errstate(all="ignore"):
        inverse: Array = 1 / system.diagonal.astype(dtype, copy=False)
    if not np.isfinite(inverse).all():
        row = int(np.argmin(np.isfinite(inverse)))
        value = system.diagonal[row]
        raise ValueError(
            f"the Jacobi preconditioner divides by the diagonal, which is {value or 'zero'} in row "
            f"{system.row_numbers[row]} (counting from 0). {_OTHER_WAYS}"
        )
    return inverse


def incomplete_factors(system: System, dtype: DType, *, positive: bool) -> Callable[[Array], Array]:
    """CG needs positive pivots, which dropping the fill can cost; a heavier diagonal brings them back."""
    source = system.source
    matrix = source.owned if isinstance(source, LocalRows) else inputs.as_csr(source, "A")
    if (
        positive and not matrix.data.all()
    ):  # a zero stored in one triangle only would make the factors lopsided
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    mendable = positive and bool((matrix.diagonal().real > 0).all())
    for shift in _SHIFTS if mendable else (0.0,):
        factors = IncompleteFactors(matrix, dtype, 1 + shift)
        usable = np.isfinite(factors.inverse_pivots) & (factors.inverse_pivots != 0)
        if usable.all() and (factors.inverse_pivots.real > 0).all():
            break
    if not usable.all():
        row = system.row_numbers[int(np.argmin(usable))]
        raise ValueError(
            f"the incomplete factorisation meets a zero pivot in row {row} (counting from 0). {_OTHER_WAYS}"
        )
    return factors


def users_own(choice: Any, system: System, dtype: DType, name: str) -> Array | Callable[[Array], Array]:
    """An approximate inverse of the local block: a matrix, an operator or a function of a vector."""
    if callable(choice) and not hasattr(choice, "shape"):
        return checked_function(choice, dtype, name)
    if hasattr(choice, "solve") and not hasattr(choice, "matvec"):
        raise TypeError(
            f"{name} is a {type(choice).__name__}; pass the .solve of SciPy's factors, "
            "or the .aspreconditioner() of a PyAMG solver"
        )
    inverse = as_system(choice, name)
    if inverse.size != system.rows:
        raise ValueError(f"{name} has {inverse.size} rows, but the matrix has {system.rows} rows here")
    if inverse.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name} is {inverse.dtype} in a {dtype} system; make b complex")
    source = inverse.source
    if not isinstance(source, LocalRows):
        return checked_function(source.dot if isinstance(source, np.ndarray) else source, dtype, name)
    if inverse.diagonal is not None and np.count_nonzero(inverse.diagonal) == source.owned.nnz:
        return inverse.diagonal
    return partial(times_vector, source)
