"""The partition file: a header with a format version, then one part number a line."""

import os
import re
from typing import Any, TextIO

import numpy as np

from lanewise.sparse.backend import Array
from lanewise.sparse.files.output import replacing
from lanewise.sparse.files.table import LineError, header_lines, read_chunks
from lanewise.sparse.partitioning import MAX_PARTS, as_parts

FORMAT_VERSION = 1


def save_partition(path: str | os.PathLike[str], parts: Any) -> None:
    owners = as_parts(parts, np.size(parts))
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as text:
        text.write(f"%lanewise-partition version {FORMAT_VERSION} rows {len(owners)}\n")
        text.writelines(f"{part}\n" for part in owners.tolist())


def load_partition(path: str | os.PathLike[str]) -> Array:
    """Read what `save_partition` wrote, or a bare list of part numbers, as METIS and KaHyPar write."""
    with open(path, encoding="utf-8-sig", errors="replace") as text:
        try:
            return _read(text)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None


def _read(text: TextIO) -> Array:
    number, line = next(header_lines(text))
    header = re.match(r"%lanewise-partition\s+version\s+(\d+)(?:\s+rows\s+(\d+))?", line.lower())
    if header and int(header[1]) > FORMAT_VERSION:
        raise LineError(
            number, f"format version {header[1]} is newer than this release reads; upgrade lanewise"
        )
    text.seek(0)
    pieces = [np.zeros(0, np.int32)]
    for chunk in read_chunks(text, 0, ("a part number",)):
        parts = chunk.numbers[:, 0]
        bad = (parts < 0) | (parts >= MAX_PARTS) | (parts != np.floor(parts))
        chunk.refuse(bad, f"{{0}} is not a part number from 0 to {MAX_PARTS - 1}")
        pieces.append(parts.astype(np.int32))
    owners = np.concatenate(pieces)
    if header and header[2] and int(header[2]) != len(owners):
        raise LineError(number, f"the header promises {header[2]} rows, but the file lists {len(owners)}")
    return owners
