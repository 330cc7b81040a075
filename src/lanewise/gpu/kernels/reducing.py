"""One pass of a reduction: a block, or a thread, reduces one split of one output's elements."""

from typing import Any, NamedTuple

import numpy as np

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.blocks import block_reducer
from lanewise.gpu.kernels.dialect import Function, decorators, factory
from lanewise.gpu.kernels.indexing import Axes, locator
from lanewise.gpu.kernels.reducers import Reducer, State, element_reader, rules_of

ITEMS = 8
"""The loads that a thread has in flight."""


class Pass(NamedTuple):
    """The first reads elements and the last writes results. States lie between, as a pair of arrays."""

    reducer: Reducer
    is_first: bool
    is_last: bool


class Extent(NamedTuple):
    first: int
    outputs: int
    items: int
    """Of one output, in this pass."""
    splits: int
    split_items: int
    elements: int
    """Of one output, in the first pass."""


@factory
def _folder(cuda: Cuda, reducer: Reducer, is_first: bool) -> Function:
    _, device = decorators(cuda)
    identity, lift, merge, _ = rules_of(cuda, reducer)
    locate, decode = locator(cuda), element_reader(cuda, reducer)
    if is_first:
        read = device(lambda source, at, index: lift(decode(source[np.uint64(at)]), index))
    else:
        read = device(lambda source, at, _: (source[0][at], source[1][at]))

    @device
    def fold(source: Any, origin: int, reduced: Axes, start: int, step: int, stop: int) -> State:
        total, i = identity, start
        while i + (ITEMS - 1) * step < stop:
            part = read(source, origin + locate(reduced, i), i)
            for item in range(1, ITEMS):
                j = i + item * step
                part = merge(part, read(source, origin + locate(reduced, j), j))
            total = merge(total, part)
            i += ITEMS * step
        while i < stop:
            total = merge(total, read(source, origin + locate(reduced, i), i))
            i += step
        return total

    return fold


@factory
def _writer(cuda: Cuda, reducer: Reducer, is_last: bool) -> Function:
    _, device = decorators(cuda)
    finish = rules_of(cuda, reducer).finish

    def write_result(target: Any, place: int, state: State, elements: int) -> None:
        target[place] = finish(state, elements)

    def write_state(target: Any, place: int, state: State, elements: int) -> None:
        target[0][place], target[1][place] = state

    return device(write_result if is_last else write_state)


@factory
def reduce_by_blocks(cuda: Cuda, stage: Pass, warp_size: int) -> Function:
    """For elements that lie side by side. States come out by output, then by split."""
    kernel, _ = decorators(cuda)
    locate, rules = locator(cuda), rules_of(cuda, stage.reducer)
    fold, write = _folder(cuda, stage.reducer, stage.is_first), _writer(cuda, stage.reducer, stage.is_last)
    reduce_block = block_reducer(cuda, rules.identity, rules.merge, warp_size, pairs=stage.reducer.uses_pairs)

    @kernel
    def reduce_by_blocks(source: Any, kept: Axes, reduced: Axes, extent: Extent, target: Any) -> None:
        block, threads = cuda.blockIdx.x, cuda.blockDim.x
        origin = extent.first + locate(kept, block // extent.splits)
        start = block % extent.splits * extent.split_items
        stop = min(start + extent.split_items, extent.items)
        state = reduce_block(fold(source, origin, reduced, start + cuda.threadIdx.x, threads, stop))
        if cuda.threadIdx.x == 0:
            write(target, block, state, extent.elements)

    return reduce_by_blocks


@factory
def reduce_by_threads(cuda: Cuda, stage: Pass) -> Function:
    """For outputs that lie side by side, or have few elements. States come out by split, then by output.

    The splits interleave, so that a warp reads one stretch of memory even where outputs are few.
    """
    kernel, _ = decorators(cuda)
    locate = locator(cuda)
    fold, write = _folder(cuda, stage.reducer, stage.is_first), _writer(cuda, stage.reducer, stage.is_last)

    @kernel
    def reduce_by_threads(source: Any, kept: Axes, reduced: Axes, extent: Extent, target: Any) -> None:
        thread = cuda.grid(1)
        split = thread // extent.outputs
        if split < extent.splits:
            origin = extent.first + locate(kept, thread - split * extent.outputs)
            state = fold(source, origin, reduced, split, extent.splits, extent.items)
            write(target, thread, state, extent.elements)

    return reduce_by_threads
