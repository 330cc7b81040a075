"""A task's walk over the lines of the result, and over the input rows under each.

A line is all the outputs along the last spatial axis. Its windows lie on the same input rows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lanewise.isa import Isa
from lanewise.jit import (
    Int,
    Pointer,
    Record,
    Value,
    Var,
    ceil_div,
    i64,
    loop,
    maximum,
    minimum,
    when,
)
from lanewise.pooling.operations import Operation, Partial, Pooler, variables
from lanewise.runtime import Task

ROW_BYTES = 16
"""Each input row under a line is noted in scratch memory: its address, and its first flat index."""


class Block(NamedTuple):
    """The neighbouring vectors that a loop takes at a time."""

    lanes: int
    vectors: int

    @property
    def size(self) -> int:
        return self.lanes * self.vectors

    def starts(self, first: Int, stop: Value) -> Iterator[list[Value]]:
        """No vector is partial: those that would pass `stop` move back, and repeat some work."""
        last = maximum(stop - self.lanes, 0)
        for start in loop(first, stop, self.size):
            yield [minimum(start + n * self.lanes, last) for n in range(self.vectors)]


class Steps(Record):
    """One axis of the walk.

    An average counts the taps from `counted_from` up to `counted_to`. The windows from `first_whole` up to
    `stop_whole` lie inside the input.
    """

    inputs: Value
    outputs: Value
    taps: Value
    stride: Value
    dilation: Value
    before: Value
    counted_from: Value
    counted_to: Value
    first_whole: Value
    stop_whole: Value
    source_bytes: Value
    target_bytes: Value
    index_bytes: Value
    scale_step: Value

    def origin(self, output: Value) -> Value:
        return output * self.stride - self.before

    def inside(self, output: Value) -> tuple[Value, Value]:
        """The first input that this window holds, and how many it holds."""
        first, count = self._between(output, 0, self.inputs)
        return self.origin(output) + first * self.dilation, count

    def counted(self, output: Value) -> Value:
        return self._between(output, self.counted_from, self.counted_to)[1]

    def _between(self, output: Value, low: Int, high: Value) -> tuple[Value, Value]:
        origin, first, stop = self.origin(output), Var(0), Var(self.taps)
        with when(origin < low):
            first.set(self._taps_before(low - origin))
        with when(origin + (self.taps - 1) * self.dilation >= high):
            stop.set(self._taps_before(high - origin))
        return first.get(), maximum(stop - first, 0)

    def _taps_before(self, distance: Value) -> Value:
        taps = Var(distance)
        with when(self.dilation > 1):  # a division takes as long as a short line
            taps.set(ceil_div(distance, self.dilation))
        return taps.get()


class Cuts(Record):
    """How the result is cut into tasks. The five `Steps` follow: batch, planes, depth, height, width."""

    lines: Value
    lines_per_task: Value
    segments: Value
    segment_outputs: Value
    channels: Value
    channel_parts: Value
    part_channels: Value
    rows_bytes: Value
    room: Value
    """The elements of each of two scratch rows."""


class Line(NamedTuple):
    rows: Value
    counted: Value
    target_bytes: Value
    index_bytes: Value


class Walk:
    """It declares a kernel's arguments."""

    def __init__(self, task: Task, isa: Isa, operation: Operation) -> None:
        self.cuts = cuts = task.record(Cuts)
        self.pooler, self._rows = Pooler(task, isa, operation), task.private.cast(i64)
        first_axis = cuts.words + len(Cuts._fields)
        *self._outer, self.width = (Steps(first_axis + n * len(Steps._fields)) for n in range(5))
        rest, part = task.index // cuts.channel_parts, task.index % cuts.channel_parts
        self._first_line = rest // cuts.segments * cuts.lines_per_task
        self.outputs = _piece(rest % cuts.segments, cuts.segment_outputs, self.width.outputs)
        self.channels = _piece(part, cuts.part_channels, cuts.channels)
        self.scratch = task.private + cuts.rows_bytes

    def lines(self) -> Iterator[Line]:
        """Those of this task that hold any input."""
        places, rest = [Var(0) for _ in self._outer], self._first_line
        for place, axis in zip(places[::-1], self._outer[::-1]):
            place.set(rest % axis.outputs)
            rest = rest // axis.outputs
        for _ in loop(minimum(self.cuts.lines_per_task, self.cuts.lines - self._first_line)):
            line = self._line([place.get() for place in places])
            with when(line.rows > 0):
                yield line
            _advance(places, self._outer)

    def row(self, number: Int) -> tuple[Pointer, Value]:
        """An input row of the present line, and the flat index of its first position."""
        return Pointer(self._rows[2 * number], self.pooler.source.type), self._rows[2 * number + 1]

    def down_rows(self, line: Line, read: Callable[[Pointer, Value], Sequence[Partial]]) -> list[Partial]:
        """Merge what `read` gives for each row."""
        totals = [variables(partial) for partial in read(*self.row(0))]
        for number in loop(1, line.rows):
            for total, partial in zip(totals, read(*self.row(number))):
                self.pooler.add(total, partial)
        return [[part.get() for part in total] for total in totals]

    def write(self, line: Line, output: Value, channel: Int, partial: Partial, counted: Value) -> None:
        operation = self.pooler.operation
        target = line.target_bytes + output * self.width.target_bytes + channel * operation.result.itemsize
        index = line.index_bytes + output * self.width.index_bytes + channel * i64.bytes
        self.pooler.write(partial, counted * line.counted.to(counted.type.element), channel, target, index)

    def _line(self, places: list[Value]) -> Line:
        batch, planes, depth, height = self._outer
        plane = self.pooler.source.offset_bytes(
            places[0] * batch.source_bytes + places[1] * planes.source_bytes
        )
        (front, slices), (top, rows) = depth.inside(places[2]), height.inside(places[3])
        for slice_number in loop(slices):
            for row_number in loop(rows):
                z, y = front + slice_number * depth.dilation, top + row_number * height.dilation
                note = self._rows + 2 * (slice_number * rows + row_number)
                note[0] = plane.offset_bytes(z * depth.source_bytes + y * height.source_bytes).as_integer()
                if self.pooler.operation.kind == "argmax":
                    note[1] = (z * height.inputs + y) * self.width.inputs
        target, index = Var(0), Var(0)
        for place, axis in zip(places, self._outer):
            target.set(target + place * axis.target_bytes)
            index.set(index + place * axis.index_bytes)
        self.pooler.first_scale.set(places[0] * batch.scale_step + places[1] * planes.scale_step)
        counted = depth.counted(places[2]) * height.counted(places[3])
        return Line(slices * rows, counted, target.get(), index.get())


def _piece(number: Value, size: Value, whole: Value) -> tuple[Value, Value]:
    return number * size, minimum(number * size + size, whole)


def _advance(places: list[Var], axes: list[Steps]) -> None:
    places[-1].set(places[-1] + 1)
    if len(places) > 1:
        with when(places[-1] == axes[-1].outputs):
            places[-1].set(0)
            _advance(places[:-1], axes[:-1])
