"""Grows a large system from copies of a small real one, a few rows at a time."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lanewise.sparse import inputs
from lanewise.sparse.backend import Csr

_COUPLING = 0.125


def generate_rows(
    seed: Any, size: int, start: int = 0, stop: int | None = None, *, pattern: str = "banded"
) -> Csr:
    """Rows `start` to `stop` of a `size` × `size` matrix, at a cost that depends on those rows only.

    Copies of `seed` run down the diagonal. "banded" couples each to its neighbours with the triangles of
    `seed` that complete the band; "five-band" with whole copies on two distant bands each side. Couplings are
    weighted by 1/8 and added to the diagonal as well, so a positive definite seed gives such a matrix.
    """
    block = inputs.as_system_matrix(seed, "seed")
    size, start = inputs.as_count(size, "size", 1), inputs.as_count(start, "start", 0)
    stop = size if stop is None else inputs.as_count(stop, "stop", start)
    if not start <= stop <= size:
        raise ValueError(f"rows {start} to {stop} were asked of a matrix of size {size}")
    width = block.shape[0]
    if not width:
        raise ValueError("seed is empty; it needs at least one row")
    bands = _coupling_bands(block, -(-size // width), pattern)

    load = sum(abs(band).sum(axis=1) for _, band in bands)
    diagonal = block + sp.diags_array(np.where(block.diagonal().real < 0, -load, load), dtype=block.dtype)
    stripe = sp.hstack([diagonal, *(band for _, band in bands)], format="csr")
    rows = np.arange(start, stop)
    entries = sp.coo_array(stripe[rows % width])
    band_numbers, within = np.divmod(entries.col, width)
    shifts = np.array([0, *(shift for shift, _ in bands)])
    columns = (rows[entries.row] // width + shifts[band_numbers]) * width + within
    inside = (columns >= 0) & (columns < size)
    index = np.int32 if size < 2**31 else np.int64
    places = entries.row[inside].astype(index), columns[inside].astype(index)
    return sp.csr_array((entries.data[inside], places), shape=(stop - start, size))


def _coupling_bands(block: Csr, copies: int, pattern: str) -> list[tuple[int, Any]]:
    """Each band's distance from the diagonal, in copies, and its block."""
    weak = block * -_COUPLING
    if pattern == "banded":
        return [(-1, sp.triu(weak, 1, "csr")), (1, sp.tril(weak, -1, "csr"))]
    if pattern == "five-band":
        near = max(1, copies // 3)
        return [(shift, weak) for shift in (-2 * near, -near, near, 2 * near)]
    raise ValueError(f"pattern is {pattern!r}; use 'banded' or 'five-band'")
