"""Whether a tile's transformed results can be trusted."""

from functools import reduce

from lanewise.convolution.winograd.schedule import Schedule, panel_columns
from lanewise.convolution.winograd.transforms import PATCH
from lanewise.epilogue.recipe import Slot
from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Value,
    Var,
    any_lane,
    constant,
    f32,
    fold_lanes,
    i64,
    loop,
    maximum,
    multiply_add,
    stack,
    when,
)

_LARGEST_CANCELLATION = 1024.0
"""The squares of a tile's sums over those of its results. Random data gives about 220."""
_LEAST_MARGIN = 1e-30
"""The squares behind a smaller one may have underflowed."""


def column_shares(isa: Isa, s: Schedule, slots: Pointer, panel: Value, columns: Value) -> Pointer:
    """How much each column's squares count, once the epilogue has applied the scales of the weights."""
    lanes, width = isa.lanes(f32), panel_columns(isa)
    shares = stack(f32, width)
    for column in range(0, width, lanes):
        shares.store(column, isa.broadcast(constant(f32, 1)))
    with when(s.scales_vary != 0):
        scales = Pointer(slots.cast(i64)[Slot.RIGHT_SCALE], f32) + panel * width
        largest = Var(scales[0])
        for n in loop(columns):
            largest.set(maximum(scales[n], largest))
        for n in loop(columns):
            ratio = scales[n] / largest
            shares[n] = ratio * ratio
    return shares


def add_margin(margin: Var, share: Value, sum_squares: Value, result_squares: Value) -> None:
    margin.set(multiply_add(multiply_add(result_squares, _LARGEST_CANCELLATION, -sum_squares), share, margin))


def is_in_doubt(isa: Isa, s: Schedule, margin: Var, sums: Pointer, columns: Value) -> Value:
    """The transforms spread a NaN or an infinity over the tile, and then the margin is NaN or -∞."""
    lanes, is_doubtful = isa.lanes(f32), Var(0)
    with when(~(fold_lanes(margin.get(), Value.__add__) >= _LEAST_MARGIN)):
        # Only a tile of zeros needs no margin.
        sizes = Var(isa.zeros(f32))
        for column in loop(0, columns, lanes):
            for line in loop(PATCH):
                first = sums + (line * PATCH * s.sums_point_stride + column)
                points = (abs(first.load(n * s.sums_point_stride, lanes)) for n in range(PATCH))
                sizes.set(sizes + reduce(Value.__add__, points))
        is_doubtful.set(any_lane(~(sizes <= 0)).to(i64))
    return is_doubtful != 0
