"""The kernels for contiguous rows, as in channels-first: a vector holds neighbouring positions."""

from functools import partial

from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Value,
    chunks,
    first_lanes,
    i64,
    iota,
    loop,
    maximum,
    minimum,
    shuffle,
    split,
    where,
)
from lanewise.pooling.operations import Operation, Partial, Pooler, store, variables
from lanewise.pooling.walk import Block, Walk
from lanewise.runtime import Task, kernel

LONGEST_SHUFFLED_STRIDE = 4
MARGIN = 256
"""Elements on each side of a row in scratch memory, for the vectors that reach past it."""


def _read(pooler: Pooler, lanes: int, positions: list[Value], row: Pointer, index: Value) -> list[Partial]:
    return [pooler.lift(row.load(at, lanes), index + at + iota(i64.vector(lanes))) for at in positions]


def _every(first: Pointer, lanes: int, stride: int | Value) -> Value:
    if isinstance(stride, Value):
        return first.load_strided(stride * first.type.bytes, lanes)
    dense = first.load(0, lanes * stride)
    return shuffle(dense, dense, range(0, dense.lanes, stride))


@kernel
def pool_rows(
    task: Task, isa: Isa, operation: Operation, reading: Block, writing: Block, stride: int | None
) -> None:
    """Reduces down the rows into one padded row, and then along it."""
    walk = Walk(task, isa, operation)
    pooler = walk.pooler
    room, width = walk.cuts.room, walk.width
    stop = walk.outputs[1]
    start = minimum(walk.outputs[0], stop - writing.lanes)
    origin, end = width.origin(start), width.origin(stop - 1) + (width.taps - 1) * width.dilation + 1

    first_plane, second_plane = walk.scratch, walk.scratch + room * i64.bytes
    planes = [plane.cast(type) for plane, type in zip((first_plane, second_plane), operation.partial_types)]
    for position in loop(0, end - origin + MARGIN, operation.lanes(isa)):
        store(planes, position + MARGIN, pooler.nothing(operation.lanes(isa)))
    planes = [plane + (MARGIN - origin) for plane in planes]
    counts = second_plane.cast(operation.working) - start
    if operation.averages:
        _fill_counts(walk, counts, start, stop, writing.lanes)

    def taps_at(outputs: list[Value], tap: Value | int) -> list[Partial]:
        positions = [width.origin(output) + tap * width.dilation for output in outputs]
        step = stride or width.stride
        return [[_every(plane + at, writing.lanes, step) for plane in planes] for at in positions]

    for line in walk.lines():
        for positions in reading.starts(maximum(origin, 0), minimum(end, width.inputs)):
            columns = walk.down_rows(line, partial(_read, pooler, reading.lanes, positions))
            for position, column in zip(positions, columns):
                store(planes, position, column)
        for outputs in writing.starts(start, stop):
            totals = list(map(variables, taps_at(outputs, 0)))
            for tap in loop(1, width.taps):
                for total, column in zip(totals, taps_at(outputs, tap)):
                    pooler.add(total, column)
            for output, total in zip(outputs, totals):
                counted = counts.load(output, writing.lanes) if operation.averages else width.taps
                walk.write(line, output, 0, total, counted)


def _fill_counts(walk: Walk, counts: Pointer, start: Value, stop: Value, lanes: int) -> None:
    width = walk.width
    for output in loop(start, stop, lanes):
        counts.store(output, width.taps.to(counts.type).broadcast(lanes))
    for edge in (
        (start, minimum(stop, width.first_whole)),
        (maximum(start, width.stop_whole), stop),
    ):
        for output in loop(*edge):
            counts[output] = width.counted(output).to(counts.type)


@kernel
def pool_runs(task: Task, isa: Isa, operation: Operation) -> None:
    """Wide windows, as in global pooling: a vector holds neighbouring taps of one window."""
    walk = Walk(task, isa, operation)
    pooler = walk.pooler
    lanes = operation.lanes(isa)
    for line in walk.lines():
        for output in loop(*walk.outputs):
            first, taps = walk.width.inside(output)
            total = variables(pooler.nothing(lanes))
            for number in loop(line.rows):
                row, index = walk.row(number)
                for tap, rest in chunks(taps, lanes):
                    position = first + tap
                    run = pooler.lift(
                        row.load(position, lanes, rest), index + position + iota(i64.vector(lanes))
                    )
                    if rest is not None:
                        run = [
                            where(first_lanes(rest, lanes), *pair) for pair in zip(run, pooler.nothing(lanes))
                        ]
                    pooler.add(total, run)
            folded: Partial = total
            while folded[0].lanes > 1:
                folded = pooler.merge(*zip(*(split(part, 2) for part in folded)))
            walk.write(line, output, 0, folded, walk.width.counted(output))
