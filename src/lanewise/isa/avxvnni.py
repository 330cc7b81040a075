"""AVX2 with the dot-product instructions vpdpbusd and vpdpwssd, as on Intel's laptops since Alder Lake."""

from dataclasses import replace

from lanewise.isa.avx2 import Avx2
from lanewise.isa.base import Dot, Tile
from lanewise.jit import Value, i8, i16, intrinsic, u8


def _dot_bytes(sums: Value, left: Value, right: Value) -> Value:
    # LLVM has one name for the AVX-512 instruction and its shorter form.
    return intrinsic(f"llvm.x86.avx512.vpdpbusd.{sums.type.bytes * 8}", sums.type, sums, left, right)


def _dot_words(sums: Value, left: Value, right: Value) -> Value:
    return intrinsic(f"llvm.x86.avx512.vpdpwssd.{sums.type.bytes * 8}", sums.type, sums, left, right)


BYTE_DOT = Dot(u8, i8, 4, _dot_bytes)
WORD_DOT = Dot(i16, i16, 2, _dot_words)


class AvxVnni(Avx2):
    name = "avxvnni"
    # Without fast-dpwssd LLVM splits that instruction into two.
    target = replace(Avx2.target, features=f"{Avx2.target.features},+avxvnni,+fast-dpwssd")
    requires = (*Avx2.requires, "avxvnni")
    integer_tile = Tile(rows=6, vectors=2)
    word_dot = WORD_DOT

    @property
    def byte_dot(self) -> Dot:
        return BYTE_DOT
