"""One task: a box of output pixels by a block of one group's output channels.

It stages the box's patch of input, runs the tiles, and finishes their sums while they are in cache. The
staging, tile and epilogue routines are called by address, so one driver serves every dtype.
"""

from collections.abc import Iterator

from lanewise.convolution.direct.patch import patch_axes
from lanewise.epilogue.recipe import Slot
from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Record,
    Type,
    Value,
    Var,
    call,
    choose,
    i64,
    iota,
    leave,
    loop,
    maximum,
    minimum,
    repeat_while,
    stack,
    transpose,
    when,
    where,
)
from lanewise.runtime import Task, kernel

X, PANELS, COLUMN_TOTALS, POINTERS = range(len(Slot), len(Slot) + 4)
"""The kernel's pointer arguments, after the epilogue's."""
TURNED = {
    Slot.LEFT_SCALE: Slot.RIGHT_SCALE,
    Slot.LEFT_ZERO: Slot.RIGHT_ZERO,
    Slot.RIGHT_SCALE: Slot.LEFT_SCALE,
    Slot.RIGHT_ZERO: Slot.LEFT_ZERO,
}
"""Where the result's pixels are contiguous, the epilogue takes channels as rows, so the operands swap."""
_WORDS_AT_ONCE = 4


class Schedule(Record):
    axes: Pointer
    """A `PatchAxis` for each of batch, depth, height and width."""
    joined_axes: Value
    """So many axes outward of the width continue its lines, in every array of the epilogue."""
    slot_strides: Pointer
    """For each slot: its origin, then its stride along each axis, a row of the table apart."""
    groups: Value
    group_columns: Value
    column_blocks: Value
    block_columns: Value
    panel_columns: Value
    lanes: Value
    group_inputs: Value
    depthwise: Value
    """If so there is one group, and a column reads the channel of its own number."""
    steps: Value
    block_steps: Value
    step_offsets: Pointer
    lane_bytes: Value
    """Of one column in one step of a panel."""
    chunk_pixels: Value
    """Those that are finished at once."""
    sums_stride: Value
    stage: Value
    """Null if the input is read where it lies."""
    channel_stride: Value
    zero_point_stride: Value
    tile: Value
    last_tile: Value
    """For a group's last panel, which may be narrower."""
    totals_tile: Value
    """Null unless the epilogue needs each window's total. Its weights are `ones`."""
    ones: Pointer
    finish: Value
    epilogue_constants: Pointer
    window_offsets_offset: Value
    patch_offset: Value
    totals_offset: Value
    turned_offset: Value
    """These four are in the thread's scratch, which starts with the sums."""


def _take(index: Var, count: Value) -> Value:
    """Split the fastest-varying position off a flat index. Most counts are one, and division is slow."""
    position = Var(0)
    with when(count > 1):
        position.set(index % count)
        index.set(index // count)
    return position.get()


class _Block:
    def __init__(
        self, task: Task, isa: Isa, s: Schedule, arguments: Pointer, sums: Type, turned: bool
    ) -> None:
        self.task, self.isa, self.schedule, self.turned, self.status = task, isa, s, turned, Var(0)
        self.arguments, self.axes, index = arguments.cast(i64), patch_axes(s.axes), Var(task.index)
        self.column = _take(index, s.column_blocks) * s.block_columns
        self.columns = minimum(s.block_columns, s.group_columns - self.column)
        self.patch_number = where(s.depthwise != 0, task.index, index.get())
        self.group = _take(index, s.groups)
        places = [_take(index, axis.boxes) for axis in reversed(self.axes)][::-1]
        self.firsts, self.counts = [], []
        for axis, place in zip(self.axes, places):
            first, stop = Var(0), Var(axis.outputs)
            with when(axis.boxes > 1):
                first.set(place * axis.outputs // axis.boxes)
                stop.set((place + 1) * axis.outputs // axis.boxes)
            self.firsts.append(first.get())
            self.counts.append(stop - first)
        self.sums, self.bases = task.private.cast(sums), stack(i64, len(Slot))
        self.window_offsets = (task.private + s.window_offsets_offset).cast(i64)
        self.window_totals = (task.private + s.totals_offset).cast(i64)
        self.padded_columns = (s.group_columns + s.lanes - 1) & -s.lanes
        channel = self.group * s.group_inputs + self.column * s.depthwise
        self.x = self.argument(X) + channel * s.channel_stride
        in_place = self.x + sum(
            (first * axis.stride - axis.before) * axis.source_stride
            for axis, first in zip(self.axes, self.firsts)
        )
        self.origin = choose(s.stage != 0, task.private + s.patch_offset, in_place)

    def argument(self, number: int) -> Pointer:
        return Pointer(self.arguments[number])

    def prepare(self) -> None:
        """What a box's blocks of channels share is made once, if one thread takes them in a row."""
        s, memo = self.schedule, self.task.memo
        with when(memo[0] != self.patch_number + 1):
            memo[0] = self.patch_number + 1
            self._list_windows()
            with when(s.stage != 0):
                box = stack(i64, 2 * len(self.axes))
                for n, (first, count) in enumerate(zip(self.firsts, self.counts)):
                    box[2 * n], box[2 * n + 1] = first, count
                channels = where(s.depthwise != 0, self.columns, s.group_inputs)
                zero_points = self.argument(Slot.LEFT_ZERO)
                call(
                    s.stage,
                    s.axes,
                    box,
                    self.x,
                    zero_points,
                    self.origin,
                    channels,
                    s.channel_stride,
                    s.zero_point_stride,
                )
            with when(s.totals_tile != 0):
                self._total_windows()

    def _list_windows(self) -> None:
        (images, depth, height, width), pixel = self.counts, Var(0)
        strides, across = [axis.window_stride for axis in self.axes], iota(i64.vector(_WORDS_AT_ONCE))
        for n in loop(images):
            for d in loop(depth):
                for h in loop(height):
                    offsets = Var(across * strides[3] + (n * strides[0] + d * strides[1] + h * strides[2]))
                    for w in loop(0, width, _WORDS_AT_ONCE):
                        self.window_offsets.store(pixel + w, offsets.get())
                        offsets.set(offsets + _WORDS_AT_ONCE * strides[3])
                    pixel.set(pixel + width)

    def _total_windows(self) -> None:
        s, pixels = self.schedule, self.counts[0] * self.counts[1] * self.counts[2] * self.counts[3]
        for first in loop(0, pixels, s.chunk_pixels):
            count = minimum(s.chunk_pixels, pixels - first)
            for step, steps in self.depth_blocks():
                call(
                    s.totals_tile, self.origin, self.window_offsets + first, count, s.step_offsets + step * 8,
                    steps, s.ones + step * s.lanes * s.lane_bytes, self.sums, s.sums_stride, step, s.ones, 0,
                )  # fmt: skip
            for pixel in loop(count):
                self.window_totals[first + pixel] = self.sums[pixel * s.sums_stride].to(i64)

    def depth_blocks(self) -> Iterator[tuple[Value, Value]]:
        """An empty sum still takes one, to write its zeros."""
        s = self.schedule
        for step in loop(0, maximum(s.steps, 1), s.block_steps):
            yield step, minimum(s.block_steps, s.steps - step)

    def runs(self) -> Iterator[tuple[Value, Value]]:
        """The first pixel and the length of each run of evenly spaced results, with `bases` set to it."""
        s, pixel, length = self.schedule, Var(0), self.counts[3]
        outer = []
        for n, count in enumerate(self.counts[:3]):
            is_joined = s.joined_axes >= 3 - n
            outer.append(where(is_joined, 1, count))
            length = length * where(is_joined, count, 1)
        for image in loop(outer[0]):
            for d in loop(outer[1]):
                for h in loop(outer[2]):
                    self._place_bases([first + n for first, n in zip(self.firsts, (image, d, h, 0))])
                    yield pixel.get(), length
                    pixel.set(pixel + length)

    def _place_bases(self, position: list[Value]) -> None:
        table = self.schedule.slot_strides.cast(i64)
        for slot in Slot:
            offset = sum((at * table[n * len(Slot) + slot] for n, at in enumerate(position, 1)), table[slot])
            self.bases[TURNED.get(slot, slot) if self.turned else slot] = self.arguments[slot] + offset

    def chunks(self, length: Value) -> Iterator[tuple[Value, Value]]:
        """A short last one joins the one before."""
        most, done = self.schedule.chunk_pixels, Var(0)
        for _ in repeat_while(lambda: done < length):
            count = where(2 * (length - done) <= 3 * most, length - done, most)
            yield done.get(), count
            done.set(done + count)

    def multiply(self, step: Value, steps: Value, pixel: Value, count: Value, sums: Pointer) -> None:
        s = self.schedule
        for column in loop(0, self.columns, s.panel_columns):
            first = self.column + column
            width = minimum(s.panel_columns, self.padded_columns - first)
            place = ((self.group * self.padded_columns + first) * s.steps + step * width) * s.lane_bytes
            panel = self.argument(PANELS) + place
            tile = where(first + width == self.padded_columns, s.last_tile, s.tile)
            origin = self.origin + column * s.depthwise * s.lane_bytes
            call(
                tile, origin, self.window_offsets + pixel, count, s.step_offsets + step * 8, steps,
                panel, sums + column, s.sums_stride, step, panel, 0,
            )  # fmt: skip

    def finish(self, pixel: Value, place_in_run: Value, count: Value, sums: Pointer) -> None:
        s = self.schedule
        channel, window_totals = self.group * s.group_columns + self.column, self.window_totals + pixel
        column_totals = self.argument(COLUMN_TOTALS).cast(i64) + (
            self.group * self.padded_columns + self.column
        )
        if self.turned:
            sums, stride = self._turn(sums, count)
            block = (sums, stride, channel, place_in_run, self.columns, count, column_totals, window_totals)
        else:
            block = (
                sums,
                s.sums_stride,
                place_in_run,
                channel,
                count,
                self.columns,
                window_totals,
                column_totals,
            )
        self.status.set(self.status | call(s.finish, s.epilogue_constants, self.bases, *block))

    def _turn(self, sums: Pointer, count: Value) -> tuple[Pointer, Value]:
        s, side = self.schedule, self.isa.lanes(sums.type)
        target, stride = (self.task.private + s.turned_offset).cast(sums.type), (count + (side - 1)) & -side
        for column in loop(0, self.columns, side):
            for pixel in loop(0, count, side):
                rows = [sums.load((pixel + n) * s.sums_stride + column, side) for n in range(side)]
                for n, vector in enumerate(transpose(rows)):
                    target.store((column + n) * stride + pixel, vector)
        return target, stride


@kernel
def convolve_boxes(task: Task, isa: Isa, sums: Type, turned: bool) -> None:
    s, arguments = task.record(Schedule), task.pointers(POINTERS)
    block = _Block(task, isa, s, arguments, sums, turned)
    block.prepare()
    for step, steps in block.depth_blocks():
        for first, length in block.runs():
            for done, count in block.chunks(length):
                # With one depth block, every chunk's sums use the same place.
                place = block.sums + where(s.block_steps < s.steps, (first + done) * s.sums_stride, 0)
                block.multiply(step, steps, first + done, count, place)
                with when(step + steps == s.steps):
                    block.finish(first + done, done, count, place)
    leave(block.status)
