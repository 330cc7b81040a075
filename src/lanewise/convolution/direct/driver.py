"""One task: a box of output pixels by a block of one group's output channels.

It stages the box's patch of input, runs the tiles, and finishes their sums while they are in cache. The
staging, tile and epilogue routines are called by address, so one driver serves every dtype.
"""

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.convolution.direct.tiles import LINE_BYTES
from lanewise.convolution.patch import Box
from lanewise.convolution.slots import place_slots
from lanewise.epilogue.recipe import Constants, Slot
from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Record,
    Type,
    Value,
    Var,
    call,
    choose,
    constant,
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
from lanewise.operands.batches import take_position
from lanewise.runtime import Task, kernel

X, PANELS, COLUMN_TOTALS, POINTERS = range(len(Slot), len(Slot) + 4)
"""The kernel's pointer arguments, after the epilogue's."""
SHARE_BITS = 8
_PLANES_AT_ONCE = 8
_WORDS_AT_ONCE = 4


class Schedule(Record):
    axes: Pointer
    """A `PatchAxis` for each of batch, depth, height and width."""
    joined_axes: Value
    """So many axes outward of the width continue its lines, in every array of the epilogue."""
    slot_table: Pointer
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
    finishing_tile: Value
    last_finishing_tile: Value
    """Null unless whole tiles, of `tile_rows`, run their own epilogue, `fused_pixels` at a call."""
    tile_rows: Value
    fused_pixels: Value
    ahead_step: Value
    ahead_share: Value
    """The bytes that a tile fetches ahead in each step; and that a pixel does, with `SHARE_BITS`."""
    next_box_bytes: Value
    """From a box's input to the next one's, if that is what is fetched. If zero, the next weights are."""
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


class _Panel(NamedTuple):
    column: Value
    """Within the block."""
    is_last: Value
    arguments: tuple[Value | Pointer, ...]
    """Those that every tile starts with."""


class _Block:
    def __init__(
        self, task: Task, isa: Isa, s: Schedule, arguments: Pointer, sums: Type, turned: bool
    ) -> None:
        self.task, self.isa, self.schedule, self.turned, self.status = task, isa, s, turned, Var(0)
        self.arguments, index = arguments.cast(i64), Var(task.index)
        self.column = take_position(index, s.column_blocks) * s.block_columns
        self.columns = minimum(s.block_columns, s.group_columns - self.column)
        self.patch_number = where(s.depthwise != 0, task.index, index.get())
        self.group = take_position(index, s.groups)
        self.box = Box(s.axes, index)
        self.axes, self.firsts, self.counts = self.box.axes, self.box.firsts, self.box.counts
        self.sums, self.bases = task.private.cast(sums), stack(i64, len(Slot))
        self.next_input = Var(0)
        self.window_offsets = (task.private + s.window_offsets_offset).cast(i64)
        self.window_totals = (task.private + s.totals_offset).cast(i64)
        self.padded_columns = (s.group_columns + s.lanes - 1) & -s.lanes
        self.first_output = self.group * s.group_columns + self.column
        first_total = self.group * self.padded_columns + self.column
        self.column_totals = self.argument(COLUMN_TOTALS).cast(i64) + first_total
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
                channels = where(s.depthwise != 0, self.columns, s.group_inputs)
                zero_points = self.argument(Slot.LEFT_ZERO)
                source = (s.axes, self.box.bounds, self.x, zero_points)
                call(s.stage, *source, self.origin, channels, s.channel_stride, s.zero_point_stride)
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
                windows = (self.origin, self.window_offsets + first, count, s.step_offsets + step * 8, steps)
                ones = s.ones + step * s.lanes * s.lane_bytes
                call(s.totals_tile, *windows, ones, ones, 0, self.sums, s.sums_stride, step)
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
                    position = [first + n for first, n in zip(self.firsts, (image, d, h))] + self.firsts[3:]
                    place_slots(self.bases, self.arguments, s.slot_table, position, self.turned)
                    following = sum(
                        (at * axis.stride * axis.source_stride for at, axis in zip(position, self.axes)),
                        self.arguments[X] + s.next_box_bytes,
                    )
                    self.next_input.set(following - self._share(s.steps, pixel))
                    yield pixel.get(), length
                    pixel.set(pixel + length)

    def chunks(self, start: Value, length: Value) -> Iterator[tuple[Value, Value]]:
        """A short last one joins the one before."""
        most, done = self.schedule.chunk_pixels, Var(start)
        for _ in repeat_while(lambda: done < length):
            count = where(2 * (length - done) <= 3 * most, length - done, most)
            yield done.get(), count
            done.set(done + count)

    def _share(self, steps: Value, pixels: Value) -> Value:
        """The bytes that the tiles of so many pixels fetch."""
        return steps * (pixels * self.schedule.ahead_share >> SHARE_BITS)

    def _panels(self, step: Value, steps: Value, pixel: Value, count: Value) -> Iterator[_Panel]:
        s = self.schedule
        for column in loop(0, self.columns, s.panel_columns):
            first = self.column + column
            width = minimum(s.panel_columns, self.padded_columns - first)
            place = ((self.group * self.padded_columns + first) * s.steps + step * width) * s.lane_bytes
            panel = self.argument(PANELS) + place
            # The next weights lie right after this block's.
            ahead = panel + steps * self.columns * s.lane_bytes
            ahead = choose(s.next_box_bytes != 0, Pointer(self.next_input.get()), ahead)
            ahead = ahead + self._share(steps, pixel)
            origin = self.origin + column * s.depthwise * s.lane_bytes
            windows = (origin, self.window_offsets + pixel, count, s.step_offsets + step * 8, steps)
            yield _Panel(column, first + width == self.padded_columns, (*windows, panel, ahead, s.ahead_step))

    def multiply(self, step: Value, steps: Value, pixel: Value, count: Value, sums: Pointer) -> None:
        s = self.schedule
        for column, is_last, arguments in self._panels(step, steps, pixel, count):
            call(where(is_last, s.last_tile, s.tile), *arguments, sums + column, s.sums_stride, step)

    def multiply_and_finish(self, pixel: Value, place_in_run: Value, count: Value) -> None:
        s = self.schedule
        for column, is_last, arguments in self._panels(constant(i64, 0), s.steps, pixel, count):
            status = call(
                where(is_last, s.last_finishing_tile, s.finishing_tile), *arguments,
                s.epilogue_constants, self.bases, place_in_run, self.first_output + column,
                self.columns - column, self.window_totals + pixel, self.column_totals + column,
            )  # fmt: skip
            self.status.set(self.status | status)

    def finish(self, pixel: Value, place_in_run: Value, count: Value, sums: Pointer) -> None:
        s, window_totals = self.schedule, self.window_totals + pixel
        if not self.turned:
            place, totals = (place_in_run, self.first_output), (window_totals, self.column_totals)
            self._finish(sums, s.sums_stride, *place, count, self.columns, *totals)
            return
        side = self.isa.lanes(sums.type)
        turned, stride = (self.task.private + s.turned_offset).cast(sums.type), (count + (side - 1)) & -side
        # Planes often fall in the same cache set, so only a few are written at a time.
        planes = min(side, _PLANES_AT_ONCE)
        for column in loop(0, self.columns, side):
            for first in loop(0, count, side):
                rows = [sums.load((first + n) * s.sums_stride + column, side) for n in range(side)]
                for n, vector in enumerate(transpose(rows)):
                    turned.store(n * stride + first, vector)
            for plane in loop(column, minimum(column + side, self.columns), planes):
                place = (self.first_output + plane, place_in_run)
                height = minimum(planes, self.columns - plane)
                self._fetch_results(*place, height, count)
                totals = (self.column_totals + plane, window_totals)
                self._finish(turned + (plane - column) * stride, stride, *place, height, count, *totals)

    def _finish(self, *block: Value | Pointer) -> None:
        s = self.schedule
        self.status.set(self.status | call(s.finish, s.epilogue_constants, self.bases, *block))

    def _fetch_results(self, first_plane: Value, first_pixel: Value, planes: Value, count: Value) -> None:
        """Those of the next chunk: the processor cannot follow a stream for every channel."""
        plane_bytes, pixel_bytes = Constants(self.schedule.epilogue_constants).strides(Slot.OUT)
        following = Pointer(self.bases[Slot.OUT]) + (first_pixel + count) * pixel_bytes
        for plane in loop(first_plane, first_plane + planes):
            for offset in loop(0, count * pixel_bytes, maximum(pixel_bytes, LINE_BYTES)):
                following.prefetch(plane * plane_bytes + offset + LINE_BYTES - 1, level=2)


@kernel
def convolve_boxes(task: Task, isa: Isa, sums: Type, turned: bool) -> None:
    s, arguments = task.record(Schedule), task.pointers(POINTERS)
    block = _Block(task, isa, s, arguments, sums, turned)
    block.prepare()
    for step, steps in block.depth_blocks():
        for first, length in block.runs():
            fused = Var(0)
            with when(s.finishing_tile != 0):
                fused.set(length - length % s.tile_rows)
                for done in loop(0, fused, s.fused_pixels):
                    block.multiply_and_finish(first + done, done, minimum(s.fused_pixels, fused - done))
            for done, count in block.chunks(fused.get(), length):
                # With one depth block, every chunk's sums use the same place.
                place = block.sums + where(s.block_steps < s.steps, (first + done) * s.sums_stride, 0)
                block.multiply(step, steps, first + done, count, place)
                with when(step + steps == s.steps):
                    block.finish(first + done, done, count, place)
    leave(block.status)
