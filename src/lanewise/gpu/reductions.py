"""Plans the passes of a reduction, and launches them."""

import math
from typing import Any

from lanewise.gpu.arrays import CudaArray
from lanewise.gpu.kernels.dialect import THREADS
from lanewise.gpu.kernels.indexing import Axes, joined
from lanewise.gpu.kernels.reducers import Reducer
from lanewise.gpu.kernels.reducing import ITEMS, Extent, Pass, reduce_by_blocks, reduce_by_threads
from lanewise.gpu.launching import Call, compute
from lanewise.operands.dtypes import DType
from lanewise.operands.windows import Shape
from lanewise.runtime.rounding import ceil_div

MOST_PER_THREAD = 16 * ITEMS
"""No thread adds up more, so the rounding error grows with the logarithm of the length."""
_LEAST_BLOCKS = 1024
"""Enough to fill the largest devices. It is the same for all, so that the bits are too."""
_MOST_BLOCKS = 2**31 - 1


def reduce(reducer: Reducer, x: CudaArray, axes: Shape, shape: Shape, dtype: DType, out: Any) -> Any:
    """A complex array reduces as its real and imaginary parts, so `reducer` is one for those."""
    parts = 2 if x.dtype.kind == "c" else 1
    every = [(size, stride * parts) for size, stride in zip(x.shape, x.strides)]
    kept = [axis for number, axis in enumerate(every) if number not in axes]
    reduced = [every[number] for number in axes]
    if not reducer.needs_index:
        reduced.sort(key=lambda axis: -abs(axis[1]) or -math.inf)

    def fill(call: Call, result: Any) -> None:
        if not result.size:
            return
        source = call.source
        if parts == 2:
            source, result = (array.view(array.dtype.char.lower()) for array in (source, result))
        _run_passes(
            call, reducer, source, x.first * parts, joined([*kept, (parts, 1)]), joined(reduced), result
        )

    return compute(x, shape, dtype, out, fill)


def _run_passes(
    call: Call, reducer: Reducer, source: Any, first: int, kept: Axes, reduced: Axes, result: Any
) -> None:
    """Each pass leaves a state for every split of every output, until there is one split."""
    outputs, count = result.size, math.prod(size for size, _ in reduced)
    total_count, is_first = count, True
    while True:
        by_blocks = _suits_blocks(kept[0], reduced[0], outputs, count, call.warp_size)
        threads = min(ceil_div(count, ITEMS * call.warp_size) * call.warp_size, THREADS) if by_blocks else 1
        to_fill_device = ceil_div(_LEAST_BLOCKS * THREADS, outputs * threads)
        split_items = threads * _share_of_thread(ceil_div(count, threads), to_fill_device)
        splits = max(ceil_div(count, split_items), 1)
        stage = Pass(reducer, is_first, is_last=splits == 1)
        target = result if stage.is_last else tuple(call.scratch(outputs * splits, t) for t in reducer.state)
        arguments = (
            source,
            kept,
            reduced,
            Extent(first, outputs, count, splits, split_items, total_count),
            target,
        )
        if by_blocks:
            call.launch(
                reduce_by_blocks(call.cuda, stage, call.warp_size), outputs * splits, threads, *arguments
            )
        else:
            call.launch_each(reduce_by_threads(call.cuda, stage), outputs * splits, *arguments)
        if stage.is_last:
            return
        kept, reduced = ((outputs, splits if by_blocks else 1),), ((splits, 1 if by_blocks else outputs),)
        source, first, count, is_first = target, 0, splits, False


def _suits_blocks(kept: Shape, reduced: Shape, outputs: int, count: int, warp_size: int) -> bool:
    """Neighbouring lanes should read neighbouring elements: of one output, or one each of many."""
    if count < warp_size or outputs * ceil_div(count, ITEMS * THREADS) > _MOST_BLOCKS:
        return False
    if outputs < warp_size and count <= MOST_PER_THREAD * THREADS:
        return True
    return outputs == 1 or abs(reduced[1]) <= abs(kept[1])


def _share_of_thread(unsplit: int, to_fill_device: int) -> int:
    """How many items a thread reduces. A further pass is worth its launch only past the most that it may."""
    if unsplit <= MOST_PER_THREAD:
        return MOST_PER_THREAD
    return min(ceil_div(unsplit, to_fill_device * ITEMS) * ITEMS, MOST_PER_THREAD)
