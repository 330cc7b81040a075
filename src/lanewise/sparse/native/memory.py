"""Zeroed memory that starts on a cache line."""

import numpy as np

from lanewise.sparse.backend import Array, DType

LINE_BYTES = 64


def aligned_zeros(count: int, dtype: DType) -> Array:
    """Pages that nobody writes cost nothing, as with `np.zeros`."""
    raw = np.zeros(count * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(count, dtype, raw, -raw.ctypes.data % LINE_BYTES)
