"""Checks on what users pass. Native code trusts whatever has been through here."""

import math
import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp

from lanewise.sparse.backend import Array, Csr, DType

MAX_ROWS = 2**31 - 1024  # of one process: its column numbers are 32-bit, and vectors are padded


def working_dtype(dtype: DType, name: str) -> DType:
    """The dtype in which such values are solved: as in SciPy, all but the four BLAS types become float64."""
    if dtype.char in "fdFD":
        return np.dtype(dtype.char)
    if dtype.kind != "c" and np.can_cast(dtype, np.float64):
        return np.dtype(np.float64)
    raise TypeError(f"{name} has dtype {dtype}; use float32, float64, complex64 or complex128")


def as_array(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill it first, with .filled()")
    if hasattr(value, "__cuda_array_interface__"):
        raise TypeError(f"{name} is a CUDA array; pass a NumPy array")
    array = np.asarray(value)
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"{name} is a {type(value).__name__}; pass an array of numbers")
    return array.astype(working_dtype(array.dtype, name), copy=False)


def as_vector(value: Any, rows: int, name: str, *, finite: bool = True) -> Array:
    if sp.issparse(value):
        raise TypeError(f"{name} is sparse; pass {name}.toarray()")
    vector = as_array(value, name)
    if vector.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{name} has shape {vector.shape}, but the matrix has {rows} rows here; use ({rows},)"
        )
    flat: Array = vector.reshape(rows)
    if finite and not np.isfinite(flat).all():
        index = np.argmin(np.isfinite(flat))
        raise ValueError(f"{name}[{index}] is {flat[index]}; every entry must be finite")
    return flat


def as_count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} is {value!r}; use an integer")
    if int(value) < least:
        raise ValueError(f"{name} is {value}; use at least {least}")
    return int(value)


def as_tolerance(value: Any, name: str) -> float:
    try:
        tolerance = float(value)
    except (TypeError, ValueError):
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"{name} is {value!r}; use a finite number that is not negative")
    return tolerance


def require_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} has shape {shape}; it must be a square matrix")


def require_finite(matrix: "Csr | Array", name: str, first_row: int = 0) -> None:
    if np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
        return
    entries = sp.coo_array(matrix)
    bad = np.argmin(np.isfinite(entries.data))
    place = f"{first_row + int(entries.row[bad])}, {entries.col[bad]}"
    raise ValueError(f"{name}[{place}] is {entries.data[bad]}; every entry must be finite")


def as_csr(matrix: Any, name: str, *, copy: bool = False) -> Csr:
    """Any sparse or dense matrix with sorted columns, summed duplicates and a working dtype."""
    matrix = getattr(matrix, "_csr", matrix)
    is_sparse = sp.issparse(matrix)
    if not is_sparse:
        matrix, copy = as_array(matrix, name), False
    if matrix.ndim != 2:
        raise ValueError(f"{name} has shape {matrix.shape}; it must be a matrix")
    dtype = working_dtype(matrix.dtype, name)
    if is_sparse:
        _check_indices(matrix, name)
        if matrix.format == "coo" and matrix.dtype != dtype:  # or duplicates would be summed in, say, int8
            matrix = sp.coo_array((matrix.data.astype(dtype), (matrix.row, matrix.col)), shape=matrix.shape)
    # A new object, because SciPy remembers that columns were sorted even if they have been edited since.
    csr: Csr = sp.csr_array(matrix, dtype=dtype, copy=copy)
    if getattr(matrix, "format", None) == "lil":
        _check_indices(csr, name)
    if not csr.has_canonical_format:
        csr = csr if copy else csr.copy()
        csr.sum_duplicates()
    return csr


def as_system_matrix(matrix: Any, name: str, *, copy: bool = False) -> Csr:
    shape = getattr(matrix, "shape", None)
    if shape and max(shape) > MAX_ROWS:
        raise ValueError(f"{name} has shape {shape}; one process takes at most {MAX_ROWS:,} rows")
    csr = as_csr(matrix, name, copy=copy)
    require_square(csr.shape, name)
    require_finite(csr, name)
    return csr


def _check_indices(matrix: Any, name: str) -> None:
    """SciPy does not look at indices when it builds a matrix, and its conversions crash on bad ones."""
    rows, columns = matrix.shape
    if matrix.format == "coo":
        _check_range(matrix.row, rows, "row", name)
        _check_range(matrix.col, columns, "column", name)
    elif matrix.format in ("csr", "csc", "bsr"):
        if matrix.format == "bsr":
            rows, columns = rows // matrix.blocksize[0], columns // matrix.blocksize[1]
        lines, limit, axis = (columns, rows, "row") if matrix.format == "csc" else (rows, columns, "column")
        starts = matrix.indptr
        stored = min(len(matrix.indices), len(matrix.data))
        if len(starts) != lines + 1 or starts[0] or starts[-1] > stored or (starts[1:] < starts[:-1]).any():
            raise ValueError(
                f"{name}.indptr must be {lines + 1} offsets that rise from 0 to at most {stored}"
            )
        _check_range(matrix.indices[: starts[-1]], limit, axis, name)


def _check_range(indices: Array, limit: int, axis: str, name: str) -> None:
    if len(indices):
        for index in (indices.min(), indices.max()):
            if not 0 <= index < limit:
                raise ValueError(f"{name} has the {axis} index {index}, out of the range 0 to {limit - 1}")
