"""Zeroed memory for arrays that are streamed side by side."""

import numpy as np

from lanewise.sparse.backend import Array, DType

_LINE_BYTES = 64


def aligned_rows(count: int, least_length: int, dtype: DType) -> Array:
    """Rows that start an odd number of cache lines apart, so that they do not compete for cache sets.

    Pages that nobody writes cost nothing, as with `np.zeros`.
    """
    row_bytes = (-(-least_length * dtype.itemsize // _LINE_BYTES) | 1) * _LINE_BYTES
    raw = np.zeros(count * row_bytes + _LINE_BYTES, np.uint8)
    return np.ndarray((count, row_bytes // dtype.itemsize), dtype, raw, -raw.ctypes.data % _LINE_BYTES)
