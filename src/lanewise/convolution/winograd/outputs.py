"""From a block's sums to stored results: transform, redo the tiles in doubt, run the epilogue."""

from functools import reduce

from lanewise.convolution.slots import place_slots
from lanewise.convolution.winograd.doubt import add_margin, column_shares, is_in_doubt
from lanewise.convolution.winograd.filters import Weights
from lanewise.convolution.winograd.schedule import LONGEST_RUN, Block, Run, Schedule, panel_columns
from lanewise.convolution.winograd.transforms import PATCH, TILE, transform_sums
from lanewise.epilogue.recipe import Slot
from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Value,
    Var,
    call,
    f32,
    i64,
    loop,
    minimum,
    multiply_add,
    null,
    stack,
    switch,
    when,
    where,
)


def line_stride(isa: Isa) -> int:
    """Of a run's results, which are `[line][pixel][column]`."""
    return LONGEST_RUN * TILE * panel_columns(isa) + isa.lanes(f32)


def finish_panel(
    isa: Isa,
    s: Schedule,
    block: Block,
    panel: Value,
    slots: Pointer,
    x: Pointer,
    w: Weights,
    scratch: Pointer,
) -> None:
    lanes, width = isa.lanes(f32), panel_columns(isa)
    sums, results = (scratch + s.sums_offset).cast(f32), scratch.cast(f32)
    columns = minimum(width, s.columns - panel * width)
    shares = column_shares(isa, s, slots, panel, columns)
    for run in block.runs():
        for plane in loop(block.planes):
            z = block.first_plane + plane
            for tile in loop(run.tiles):
                corner, left = results + tile * (TILE * width), run.x + tile * TILE
                first, margin = sums + (plane * block.tiles + run.offset + tile) * width, Var(isa.zeros(f32))
                for column in loop(0, columns, lanes):
                    before = _transform_tile(isa, s, first + column, corner + column)
                    after = _squares_of_results(isa, corner + column, s.height - run.y, s.width - left)
                    add_margin(margin, shares.load(column, lanes), before, after)
                with when(is_in_doubt(isa, s, margin, first, columns)):
                    call(s.redo, s, x, scratch, *w, run.batch, z, run.y, left, panel, corner)
            _finish_run(isa, s, run, z, panel * width, columns, slots, results)


def _add_square(total: Value, x: Value) -> Value:
    return multiply_add(x, x, total)


def _transform_tile(isa: Isa, s: Schedule, sums: Pointer, corner: Pointer) -> Value:
    """Returns the total of the squares of the sums."""
    across, squares = [], isa.zeros(f32)
    for _ in range(PATCH):
        line = []
        for _ in range(PATCH):
            line.append(sums.load(0, isa.lanes(f32)))
            sums = (sums + s.sums_point_stride).opaque()
        across.append(transform_sums(line))
        squares = squares + reduce(_add_square, line[1:], line[0] * line[0])
    for pixel, column in enumerate(zip(*across)):
        for n, vector in enumerate(transform_sums(column)):
            corner.store(n * line_stride(isa) + pixel * panel_columns(isa), vector)
    return squares


def _squares_of_results(isa: Isa, corner: Pointer, lines: Value, pixels: Value) -> Value:
    """Of those that lie inside the result."""
    totals = [Var(isa.zeros(f32)) for _ in range(TILE)]
    for line in loop(minimum(TILE, lines)):
        for pixel, total in enumerate(totals):
            total.set(
                _add_square(
                    total, corner.load(line * line_stride(isa) + pixel * panel_columns(isa), total.lanes)
                )
            )
    return reduce(Value.__add__, (where(pixel < pixels, total, 0) for pixel, total in enumerate(totals)))


def _finish_run(
    isa: Isa, s: Schedule, run: Run, z: Value, column: Value, columns: Value, slots: Pointer, results: Pointer
) -> None:
    lanes, width, bases = isa.lanes(f32), panel_columns(isa), stack(i64, len(Slot))
    pixels, by_line = minimum(run.tiles * TILE, s.width - run.x), s.slot_table.cast(i64) + 3 * len(Slot)
    for turned in switch(s.is_turned, (0, 1)):
        place_slots(bases, slots, s.slot_table, (run.batch, z, run.y, run.x), bool(turned))
        for line in loop(minimum(TILE, s.height - run.y)):
            source, finish = results + line * line_stride(isa), (s.finish, s.epilogue_constants, bases)
            if turned:
                by_channel, stride = results + TILE * line_stride(isa), LONGEST_RUN * TILE
                for pixel in loop(0, pixels, lanes):
                    part = (source + pixel * width, f32.bytes, width * f32.bytes, columns)
                    call(s.copy_sums, *part, minimum(lanes, pixels - pixel), by_channel + pixel, stride)
                call(*finish, by_channel, stride, column, 0, columns, pixels, null(), null())
            else:
                call(*finish, source, width, 0, column, pixels, columns, null(), null())
            for slot in Slot:
                bases[slot] = bases[slot] + by_line[slot]
