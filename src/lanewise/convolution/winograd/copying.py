"""Bringing any strided floats into vectors of f32."""

from lanewise.isa import Isa
from lanewise.jit import (
    Parameters,
    f32,
    first_lanes,
    leave,
    loop,
    minimum,
    routine,
    transpose,
    when,
    where,
)
from lanewise.operands.dtypes import DType, decode, stored_type


@routine
def copy_vectors(parameters: Parameters, isa: Isa, dtype: DType) -> None:
    """Writes one vector for each row of the source: its `count` elements, at least one, then zeros."""
    source = parameters.pointer(stored_type(dtype))
    row_bytes, lane_bytes, rows, count = parameters.integers(4)
    target, target_stride, lanes = parameters.pointer(f32), parameters.integer(), isa.lanes(f32)
    with when(lane_bytes == dtype.itemsize):
        for row in loop(rows):
            stored = source.offset_bytes(row * row_bytes).load(0, lanes, count)
            target.store(row * target_stride, decode(isa, dtype, stored, f32))
        leave()
    with when(row_bytes != dtype.itemsize):
        for row in loop(rows):
            stored = source.offset_bytes(row * row_bytes).load_strided(lane_bytes, lanes, count)
            target.store(row * target_stride, decode(isa, dtype, stored, f32))
        leave()
    lines = [source.offset_bytes(minimum(lane, count - 1) * lane_bytes) for lane in range(lanes)]
    for first in loop(0, rows, lanes):
        side = minimum(lanes, rows - first)
        square = transpose([decode(isa, dtype, line.load(first, lanes, side), f32) for line in lines])
        for n, vector in enumerate(square):
            with when(n < side):
                target.store((first + n) * target_stride, where(first_lanes(count, lanes), vector, 0))
