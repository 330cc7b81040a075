"""AVX-512 with the dot-product instructions vpdpbusd and vpdpwssd."""

from dataclasses import replace

from lanewise.isa.avx512 import Avx512
from lanewise.isa.base import Dot
from lanewise.jit import Value, i8, i16, intrinsic, u8


def _dot_bytes(sums: Value, left: Value, right: Value) -> Value:
    return intrinsic(f"llvm.x86.avx512.vpdpbusd.{sums.type.bytes * 8}", sums.type, sums, left, right)


def _dot_words(sums: Value, left: Value, right: Value) -> Value:
    return intrinsic(f"llvm.x86.avx512.vpdpwssd.{sums.type.bytes * 8}", sums.type, sums, left, right)


class Avx512Vnni(Avx512):
    name = "avx512vnni"
    # Without fast-dpwssd LLVM splits that instruction into two.
    target = replace(Avx512.target, features="+avx512vnni,+fast-dpwssd")
    requires = (*Avx512.requires, "AVX512VNNI")
    word_dot = Dot(i16, i16, 2, _dot_words)

    @property
    def byte_dot(self) -> Dot:
        return Dot(u8, i8, 4, _dot_bytes)
