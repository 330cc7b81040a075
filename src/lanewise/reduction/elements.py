"""Reading and writing the elements of an array as vectors."""

from dataclasses import dataclass

from lanewise.isa import Isa
from lanewise.jit import Int, Pointer, Type, Value, f32, f64
from lanewise.operands.dtypes import FLOAT64, FLOATS, DType, decode, encode, stored_type

PREFETCH_BYTES = 6144
"""What a core reads while it waits for memory, with room to spare; small beside a first-level cache."""
_MOST_GATHERED_LANES = 8


def float_type(*dtypes: DType) -> Type:
    """The narrowest float that holds every value of these dtypes, as far as any does."""
    narrow = all(dtype != FLOAT64 if dtype in FLOATS else dtype.itemsize <= 2 for dtype in dtypes)
    return f32 if narrow else f64


@dataclass(frozen=True)
class Source:
    """How a kernel finds the lanes of one vector."""

    dtype: DType
    contiguous: bool = True

    def lanes(self, isa: Isa, type: Type) -> int:
        return isa.lanes(type) if self.contiguous else min(isa.lanes(type), _MOST_GATHERED_LANES)

    def stride_bytes(self, given: Value) -> Int:
        return self.dtype.itemsize if self.contiguous else given

    def read(
        self, isa: Isa, first: Pointer, type: Type, stride_bytes: Int = 0, count: Int | None = None
    ) -> Value:
        """A vector of `type`. With `count`, the other lanes hold zero."""
        first = first.cast(stored_type(self.dtype))
        if self.contiguous or type.lanes == 1:
            stored = first.load(0, type.lanes, count)
        else:
            stored = first.load_strided(stride_bytes, type.lanes, count)
        return decode(isa, self.dtype, stored, type.element)


def write(isa: Isa, dtype: DType, results: Pointer, index: Int, value: Value, count: Int | None) -> None:
    stored = encode(isa, dtype, value != 0 if dtype.kind == "b" else value)
    results.cast(stored_type(dtype)).store(index, stored, count)
