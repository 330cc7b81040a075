"""Lays out the tiles of a moving sum or mean, and launches it."""

import math
from typing import Any

from lanewise.gpu.arrays import CudaArray, dense_strides
from lanewise.gpu.kernels.dialect import THREADS
from lanewise.gpu.kernels.indexing import joined
from lanewise.gpu.kernels.reducers import Reducer
from lanewise.gpu.kernels.sliding import (
    CELLS,
    GROUP,
    Line,
    Tiles,
    group_dtypes,
    slide_in_tiles,
    slide_over_groups,
    total_groups,
)
from lanewise.gpu.launching import Call, compute, power_of_two
from lanewise.operands.dtypes import DType
from lanewise.runtime.rounding import ceil_div

_LENGTH_OVER_HALO = 4
MOST_TILED_WINDOW = CELLS // _LENGTH_OVER_HALO


def move(kind: str, x: CudaArray, axis: int, window: int, min_count: int, dtype: DType, out: Any) -> Any:
    """`kind` is "sum" or "mean"."""
    reducer, result_strides = Reducer.of(kind, x.dtype, dtype), dense_strides(x.shape)
    others = [number for number in range(len(x.shape)) if number != axis]
    lines = math.prod(x.shape[number] for number in others)
    line = Line(x.first, lines, x.shape[axis], x.strides[axis], result_strides[axis], window, min_count)
    starts = [joined((x.shape[n], strides[n]) for n in others) for strides in (x.strides, result_strides)]
    along = lines == 1 or abs(line.stride) <= abs(starts[0][0][1])

    def fill(call: Call, result: Any) -> None:
        if not result.size:
            return
        if window <= MOST_TILED_WINDOW:
            tiles, cells = _tiles(line, along, call.warp_size)
            blocks = tiles.per_line * ceil_div(lines, tiles.width)
            kernel, threads = slide_in_tiles(call.cuda, reducer), min(cells, THREADS)
            call.launch(kernel, blocks, threads, call.source, *starts, line, tiles, result)
        else:
            groups, steps = _total_groups(call, reducer, starts[0], line, along)
            kernel = slide_over_groups(call.cuda, reducer)
            call.launch_each(kernel, result.size, call.source, *starts, line, groups, steps, result)

    return compute(x, x.shape, dtype, out, fill)


def _tiles(line: Line, along: bool, warp_size: int) -> tuple[Tiles, int]:
    """Also returns the cells of a tile, which lie in the order of the input's memory."""
    halo = line.window - 1
    whole = power_of_two(line.length + halo)
    least = min(whole, CELLS if along else max(CELLS // warp_size, power_of_two(_LENGTH_OVER_HALO * halo)))
    width = min(CELLS // least, power_of_two(line.lines))
    length = min(CELLS // width, whole)
    shifts = (0, length.bit_length() - 1) if along else (width.bit_length() - 1, 0)
    return Tiles(length, width, *shifts, ceil_div(line.length, length - halo)), length * width


def _total_groups(call: Call, reducer: Reducer, starts: Any, line: Line, along: bool) -> tuple[Any, Any]:
    """Returns the groups, and the steps in them from line to line and from group to group."""
    per_line = line.length // (GROUP - 1)
    groups = tuple(call.scratch(line.lines * per_line, dtype) for dtype in group_dtypes(reducer))
    steps = (per_line, 1) if along else (1, line.lines)
    below, start, size, reach = -1, 0, line.length // GROUP, GROUP
    while reach <= line.window:
        arguments = call.source, starts, line, groups, steps, below, start, size
        call.launch_each(total_groups(call.cuda, reducer), line.lines * size, *arguments)
        below, start, size, reach = start, start + size, size // GROUP, reach * GROUP
    return groups, steps
