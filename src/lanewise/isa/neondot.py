"""Neon with sdot, the dot product of signed bytes."""

from dataclasses import replace

from lanewise.isa.base import Dot
from lanewise.isa.neon import Neon
from lanewise.jit import Value, concatenate, i8, intrinsic, split


def _dot_bytes(sums: Value, left: Value, right: Value) -> Value:
    parts = zip(*(split(x, max(1, sums.type.bytes // 16)) for x in (sums, left, right)))
    return concatenate(
        [
            intrinsic(f"llvm.aarch64.neon.sdot.{s.type.suffix}.{a.type.suffix}", s.type, s, a, b)
            for s, a, b in parts
        ]
    )


class NeonDot(Neon):
    name = "neondot"
    target = replace(Neon.target, features="+dotprod")
    requires = (*Neon.requires, "ASIMDDP")

    @property
    def byte_dot(self) -> Dot:
        return Dot(i8, i8, 4, _dot_bytes)
