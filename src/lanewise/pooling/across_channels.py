"""The kernels for contiguous channels: a vector holds neighbouring channels of one position."""

from functools import partial, reduce

from lanewise.isa import Isa
from lanewise.jit import Pointer, Value, loop, when
from lanewise.pooling.operations import Operation, Partial, assign, variables
from lanewise.pooling.walk import Block, Line, Reading, Walk
from lanewise.runtime import Task, kernel


def _read(
    walk: Walk, lanes: int, channels: list[Value], position: Value, row: Pointer, index: Value
) -> list[Partial]:
    first = row.offset_bytes(position * walk.width.source_bytes)
    return [walk.pooler.lift(walk.load(first + at, lanes), index + position, at) for at in channels]


@kernel
def pool_channels(task: Task, isa: Isa, operation: Operation, reading: Reading, block: Block) -> None:
    """Any window, tap by tap."""
    walk = Walk(task, isa, operation, reading)
    pooler = walk.pooler
    for line in walk.lines():
        for output in loop(*walk.outputs):
            (first, taps), counted = walk.width.inside(output), walk.width.counted(output)
            for channels in block.starts(*walk.channels):
                totals = [variables(pooler.nothing(block.lanes)) for _ in channels]
                for row in walk.rows(line):
                    for tap in loop(taps):
                        position = first + tap * walk.width.dilation
                        for total, one in zip(totals, _read(walk, block.lanes, channels, position, *row)):
                            pooler.add(total, one)
                for channel, total in zip(channels, totals):
                    walk.write(line, output, channel, total, counted)


@kernel
def pool_channels_sliding(
    task: Task, isa: Isa, operation: Operation, reading: Reading, block: Block, taps: int, stride: int
) -> None:
    """Narrow windows that overlap. Each column is reduced once, and kept in registers for the next."""
    walk = Walk(task, isa, operation, reading)
    pooler = walk.pooler
    shared = taps - stride

    def column(line: Line, channels: list[Value], position: Value) -> list[Partial]:
        totals = [variables(pooler.nothing(block.lanes)) for _ in channels]
        with when((position >= 0) & (position < walk.width.inputs)):
            read = partial(_read, walk, block.lanes, channels, position)
            for total, merged in zip(totals, walk.down_rows(line, read)):
                assign(total, merged)
        return [[part.get() for part in total] for total in totals]

    for line in walk.lines():
        for channels in block.starts(*walk.channels):
            origin = walk.width.origin(walk.outputs[0])
            kept = [list(map(variables, column(line, channels, origin + tap))) for tap in range(shared)]
            for output in loop(*walk.outputs):
                origin, counted = output * stride - walk.width.before, walk.width.counted(output)
                fresh = [column(line, channels, origin + tap) for tap in range(shared, taps)]
                for n, channel in enumerate(channels):
                    window: list[Partial] = [[part.get() for part in old[n]] for old in kept]
                    window += [new[n] for new in fresh]
                    walk.write(line, output, channel, reduce(pooler.merge, window), counted)
                    for old, later in zip(kept, window[stride:]):
                        assign(old[n], later)
