"""Renumbers a rank's columns so that what it receives needs no scatter."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lanewise.sparse import inputs
from lanewise.sparse.backend import Array, Csr


def compress_columns(local_rows: Any, start: int) -> tuple[Csr, Array]:
    """Put the owned columns first, then the foreign ones in use, ascending.

    `local_rows` are consecutive rows of a square matrix, from row `start`. Returns them with the new column
    numbers, and the global number of each new column: `B @ x[columns]` equals `local_rows @ x`.
    """
    csr = inputs.as_csr(local_rows, "local_rows")
    start = inputs.as_count(start, "start", 0)
    rows, size = csr.shape
    if start + rows > size:
        raise ValueError(f"start is {start}, but {rows} rows from there pass the end of {size} columns")
    renumbered = csr.indices.astype(np.int64) - start
    foreign = (renumbered < 0) | (renumbered >= rows)
    in_use, positions = np.unique(csr.indices[foreign], return_inverse=True)
    renumbered[foreign] = rows + positions
    width = rows + len(in_use)
    index = np.int32 if max(width, csr.nnz) < 2**31 else np.int64
    arrays: Any = csr.data.copy(), renumbered.astype(index), csr.indptr.astype(index)
    compressed = sp.csr_array(arrays, shape=(rows, width))
    compressed.sort_indices()
    return compressed, np.concatenate([np.arange(start, start + rows), in_use])
