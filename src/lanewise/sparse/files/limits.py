"""How large a matrix a file may describe."""

import os

from lanewise.sparse.inputs import MAX_ROWS

BYTES_PER_ROW = 64
BYTES_PER_ENTRY = 48


def memory_bytes() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows
        return float("inf")


def check_size(rows: int, columns: int, entries: int) -> None:
    claim = f"{rows:,} x {columns:,} with {entries:,} entries"
    if max(rows, columns) > MAX_ROWS:
        raise ValueError(f"the matrix is said to be {claim}; the limit is {MAX_ROWS:,} rows and columns")
    needed = max(rows, columns) * BYTES_PER_ROW + entries * BYTES_PER_ENTRY
    if needed > memory_bytes():
        raise ValueError(
            f"the matrix is said to be {claim}, which needs {needed / 2**30:,.1f} GiB; the limit is this "
            f"machine's memory, {memory_bytes() / 2**30:,.1f} GiB"
        )
