"""Seeded damage to Matrix Market files. Each is refused, or reads as a slow, literal reader reads it."""

import bz2
import gzip
import random
import re
import resource

import numpy as np
import pytest
from support.own_process import in_own_process, status

BODIES = {
    "coordinate real general": "% a comment\n3 4 3\n1 1 1.5\n3 2 -2e-3\n2 4 7\n",
    "coordinate integer symmetric": "3 3 3\n1 1 4\n3 1 -2\n3 2 19\n",
    "coordinate complex hermitian": "2 2 2\n1 1 1 0\n2 1 0.5 -3.25\n",
    "coordinate pattern general": "2 3 2\n1 3\n2 1\n",
    "array real general": "2 2\n1.0\n2.5\n-3\n4e1\n",
    "array real skew-symmetric": "3 3\n1\n2\n3\n",
}
FILES = [f"%%MatrixMarket matrix {banner}\n{body}".encode() for banner, body in BODIES.items()]
PIECES = [
    b"",
    b" ",
    b"\t",
    b"\n",
    b"\r\n",
    b"\r",
    b"%",
    b"#",
    b"\0",
    b"\xff",
    b"-",
    b"+",
    b".",
    b",",
    b"e",
    b"D",
]
PIECES += [b"0", b"1", b"2", b"9", b"_", b"nan", b"inf", b"1e999", b"0x1", b"4294967297", b"9" * 30]
PIECES += [word.encode() for word in ("٣", "\u00a0", "\ufeff", "general", "symmetric", "complex", "array")]


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        cutter = rng.choice([rb"(?s).", rb"\S+|\s", rb"[^\n]*\n|[^\n]+"])  # bytes, words or lines
        parts = re.findall(cutter, content) or [b""]
        place = max(rng.randrange(len(parts)) for _ in range(2))  # the banner is long, and easy to refuse
        parts[place : place + rng.choice([0, 1, 1, 2])] = [rng.choice(rng.choice([PIECES, PIECES, parts]))]
        content = b"".join(parts)
    return content


def literal_reading(content):
    """The shape, and the entries by position."""
    banner, *lines = re.split("[\r\n]+", content.decode("utf-8-sig", "replace").lower().strip())
    layout, field, symmetry = banner.split()[2:]
    sizes, *rows = filter(None, (re.split("[%#]", line)[0].split() for line in lines))
    shape, entries = (int(sizes[0]), int(sizes[1])), {}
    rows = [[float(word.replace("d", "e")) for word in row] for row in rows]
    if layout == "array":
        top = {"general": -shape[0], "skew-symmetric": 1}.get(symmetry, 0)
        places = [(i + 1, j + 1) for j in range(shape[1]) for i in range(max(0, j + top), shape[0])]
        rows = [[*place, *row] for place, row in zip(places, rows, strict=True)]
    assert layout == "array" or len(rows) == int(sizes[2])
    for i, j, *parts in rows:
        assert len(parts) == {"pattern": 0, "complex": 2}.get(field, 1)
        value = complex(*parts) if parts else 1 + 0j
        mirror = {"symmetric": value, "skew-symmetric": -value, "hermitian": value.conjugate()}.get(symmetry)
        entries[i - 1, j - 1] = entries.get((i - 1, j - 1), 0) + value
        if mirror is not None and i != j:
            entries[j - 1, i - 1] = entries.get((j - 1, i - 1), 0) + mirror
    return shape, entries


def is_read(path, stored, content):
    from scipy.sparse import coo_array

    from lanewise.sparse import read_matrix

    path.write_bytes(stored)
    try:
        matrix = coo_array(read_matrix(path))
    except ValueError as error:
        assert str(path) in str(error)
        return False
    except Exception as error:
        raise AssertionError(stored) from error
    try:
        shape, entries = literal_reading(content)
        found = {(i, j): complex(value) for i, j, value in zip(*matrix.coords, matrix.data) if value}
        np.testing.assert_equal((matrix.shape, found), (shape, {at: v for at, v in entries.items() if v}))
    except Exception as error:
        raise AssertionError(stored) from error
    return True


@pytest.mark.parametrize("count", [2000, pytest.param(50_000, marks=pytest.mark.slow)])
@in_own_process
def test_damaged_text_and_damaged_archives(tmp_path, count):
    rng, path, read = random.Random(count), tmp_path / "fuzzed.mtx", 0
    assert all(is_read(path, content, content) for content in FILES)
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") * 1024 + (1 << 30),) * 2)
    for _ in range(count):
        content = damaged(rng.choice(FILES), rng)
        read += is_read(path, content, content)
    assert count / 20 < read < count / 2
    for _ in range(count // 10):
        content = rng.choice(FILES)
        archive = rng.choice([lambda text: gzip.compress(text, mtime=0), bz2.compress])(content)
        is_read(path, damaged(archive, rng), content)
