"""Neon as every AArch64 processor has it: widening multiplies, rounding and float16 conversions."""

from lanewise.isa.arm import Arm
from lanewise.isa.base import Dot, Tile
from lanewise.jit import Type, Value, f32, i16, i32, intrinsic, shuffle, u16

_HALF = Type("float", 16)


def _dot_words(sums: Value, left: Value, right: Value) -> Value:
    """Two smlal: the first of each pair, then the second. A tile's sums share the unzipped operands."""
    for member in (0, 1):
        a, b = (shuffle(side, side, range(member, side.lanes, 2)).to(i32) for side in (left, right))
        sums = sums + a * b
    return sums


class Neon(Arm):
    name = "neon"
    float_tile = Tile(rows=6, vectors=4)
    integer_tile = Tile(rows=6, vectors=3)
    word_dot = Dot(i16, i16, 2, _dot_words)

    def round(self, x: Value) -> Value:
        return intrinsic(f"llvm.roundeven.{x.type.suffix}", x.type, x)

    def half_to_float(self, bits: Value) -> Value:
        return bits.view(_HALF).to(f32)

    def float_to_half(self, x: Value) -> Value:
        return x.to(_HALF).view(u16)
