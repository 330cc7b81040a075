"""AVX-512 with the dot-product instructions vpdpbusd and vpdpwssd."""

from dataclasses import replace

from lanewise.isa.avx512 import Avx512
from lanewise.isa.avxvnni import BYTE_DOT, WORD_DOT
from lanewise.isa.base import Dot


class Avx512Vnni(Avx512):
    name = "avx512vnni"
    target = replace(Avx512.target, features="+avx512vnni,+fast-dpwssd")
    requires = (*Avx512.requires, "AVX512VNNI")
    word_dot = WORD_DOT

    @property
    def byte_dot(self) -> Dot:
        return BYTE_DOT
