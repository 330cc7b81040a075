"""A tile's inner loop uses the instruction meant for it, and keeps all its sums in registers."""

import re

import pytest
from support.foreign import foreign_isa, routines_of

LOOP = re.compile(r"^(\.LBB\w+):.*\n(?P<body>(?:\t.*\n)*?)\t(?:b\.\w+|cbn?z|j\w+)\s.*\1$", re.MULTILINE)
STACK = re.compile(r"\[sp\b|\(%rsp\)")


@pytest.mark.parametrize(
    ("architecture", "name", "stop", "instruction"),
    [
        ("aarch64", "neon", "matmul_float32", "fmla"),
        ("aarch64", "neon", "matmul_int8", "smlal2"),
        ("aarch64", "neondot", "matmul_int8", "sdot"),
        ("aarch64", "neondot", "matmul_fixed_point", "smlal2"),
        ("x86_64", "avx2", "matmul_float32", "vfmadd231ps"),
        ("x86_64", "avx2", "matmul_int8", "vpmaddwd"),
        ("x86_64", "avxvnni", "matmul_int8", "vpdpbusd"),
        ("x86_64", "avx512vnni", "matmul_int8", "vpdpbusd"),
    ],
)
def test_inner_loops(architecture, name, stop, instruction):
    isa = foreign_isa(architecture, name)
    tile = isa.float_tile if "float" in stop else isa.integer_tile
    listings = [found.assembly() for found in routines_of(stop, isa) if "tile" in found.name.split("(")[0]]
    loops = {
        loop["body"]: loop["body"].split().count(instruction)
        for listing in listings
        for loop in LOOP.finditer(listing)
    }
    assert max(loops.values()) == tile.rows * tile.vectors
    assert [body for body, multiplies in loops.items() if multiplies and STACK.search(body)] == []
