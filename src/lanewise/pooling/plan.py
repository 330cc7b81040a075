"""Choosing a pool's kernel, and cutting its work into tasks."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.isa import Isa
from lanewise.operands.dtypes import Array
from lanewise.operands.windows import Axis, Geometry, Shape
from lanewise.pooling.across_channels import pool_channels, pool_channels_sliding
from lanewise.pooling.along_rows import LONGEST_SHUFFLED_STRIDE, OVERREACH, SHEET_LINES, pool_rows, pool_runs
from lanewise.pooling.operations import Operation
from lanewise.pooling.walk import ROW_BYTES, Block, Cuts, Reading, Steps
from lanewise.runtime import Kernel, Settings, cache_sizes

_WIDEST_SLIDING_WINDOW = 5
_TASK_VECTORS = 4096
"""About how many vectors a task reads: enough to hide the cost of claiming it."""
_VECTOR_NANOSECONDS = 0.6


class Launch(NamedTuple):
    run: Callable[..., int]
    """Takes the input, the result, the indices, and the scale and zero point of each of the first two."""
    copies_source: bool
    """The input is not contiguous where the kernel needs it to be, so `run` takes a dense copy."""
    writes_out: bool
    """If not, `run` takes a dense result."""


class _Dimension(NamedTuple):
    axis: Axis
    source_bytes: int = 0
    target_bytes: int = 0
    index_bytes: int = 0
    scale_step: int = 0


class _Method(NamedTuple):
    kernel: Kernel
    vectors_per_output: float
    channel_block: int = 1
    least_outputs: int = 1
    most_outputs: int = 2**62
    scratch_lanes: int = 0
    """The width of the vectors in its scratch rows, if it has any."""


def plan_launch(
    settings: Settings,
    operation: Operation,
    geometry: Geometry,
    counts_padding: bool,
    scales_vary: bool,
    source: Array,
    out: Array | None,
) -> Launch:
    """With `scales_vary`, the scales and zero points are dense arrays of shape (N, C)."""
    across_channels = geometry.layout == "channels_last" and geometry.in_channels > 1
    source_size, target_size = operation.source.itemsize, operation.result.itemsize
    source_strides, copies_source = source.strides, False
    while True:
        target_strides = _dense_strides(geometry.result_shape, target_size) if out is None else out.strides
        batch, *spatial, planes = _dimensions(geometry, source_strides, target_strides, scales_vary)
        inner = planes if across_channels else spatial[-1]
        if inner.axis.inputs > 1 and inner.source_bytes != source_size:
            source_strides, copies_source = _dense_strides(source.shape, source_size), True
        elif inner.axis.outputs > 1 and inner.target_bytes != target_size:
            out = None
        else:
            break
    if across_channels:
        channels, planes = geometry.in_channels, _Dimension(Axis())
        operation = operation._replace(scales_by_lane=scales_vary)
    elif _planes_can_merge(operation, planes, spatial):
        planes, spatial = spatial[0], _merged([spatial[1], planes, spatial[2]])
    depth, height, width = (dimension.axis for dimension in spatial)
    few_rows = depth.taps == 1 and height.taps <= _WIDEST_SLIDING_WINDOW
    reading = Reading(height.taps * few_rows, prefetches=source.nbytes > cache_sizes().l2_bytes)
    if across_channels:
        method = _method_across_channels(settings.isa, operation, reading, width, channels)
    else:
        channels, method = 1, _method_along_rows(settings.isa, operation, reading, width)
    run = _bind(settings, method, [batch, planes, *spatial], channels, counts_padding)
    return Launch(run, copies_source, out is not None)


def _dimensions(
    geometry: Geometry, source_strides: Shape, target_strides: Shape, scales_vary: bool
) -> list[_Dimension]:
    """Batch, depth, height, width and channels."""
    strides = map(
        geometry.five_strides, (source_strides, target_strides, _dense_strides(geometry.result_shape, 8))
    )
    scale_steps = (geometry.in_channels * scales_vary, 0, 0, 0, int(scales_vary))
    axes = (_untouched(geometry.batch), *geometry.three_axes, _untouched(geometry.in_channels))
    batch, *spatial, planes = map(_Dimension._make, zip(axes, *strides, scale_steps))
    return [batch, *_merged(spatial), planes]


def _bind(
    settings: Settings, method: _Method, dimensions: list[_Dimension], channels: int, counts_padding: bool
) -> Callable[..., int]:
    depth, height, width = dimensions[2:]
    lines = math.prod(dimension.axis.outputs for dimension in dimensions[:-1])
    rows = math.prod(min(axis.taps, axis.inputs) for axis in (depth.axis, height.axis))
    output_vectors = max(rows * method.vectors_per_output, 0.01)
    blocks_per_part = _share(-(-channels // method.channel_block), _TASK_VECTORS / output_vectors)
    part_channels = blocks_per_part * method.channel_block
    wanted_outputs = min(_TASK_VECTORS / (output_vectors * blocks_per_part), method.most_outputs)
    segment = _share(width.axis.outputs, max(wanted_outputs, 2 * method.least_outputs))
    lines_per_task = _share(lines, _TASK_VECTORS / (output_vectors * blocks_per_part * segment + 16))
    parts, segments = -(-channels // part_channels), -(-width.axis.outputs // segment)
    tasks = -(-lines // lines_per_task) * segments * parts

    rows_bytes = -(-rows * ROW_BYTES // 64) * 64
    reach = (segment - 1) * width.axis.stride + width.axis.span
    lanes = method.scratch_lanes
    pitch = lanes and (reach // lanes + 2) * lanes
    cuts = Cuts.pack(
        lines=lines,
        lines_per_task=lines_per_task,
        segments=segments,
        segment_outputs=segment,
        channels=channels,
        channel_parts=parts,
        part_channels=part_channels,
        rows_bytes=rows_bytes,
        pitch=pitch,
    )
    record = np.concatenate([cuts, *(_steps(dimension, counts_padding) for dimension in dimensions)])
    vectors = lines * (width.axis.outputs * output_vectors * blocks_per_part * parts + 16)
    threads = settings.threads_for(vectors * _VECTOR_NANOSECONDS)
    scratch_bytes = rows_bytes + 2 * 8 * (SHEET_LINES * pitch + OVERREACH)
    return partial(method.kernel.launch, threads, tasks, 0, scratch_bytes, record)


def _dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[n + 1 :]) for n in range(len(shape)))


def _untouched(size: int) -> Axis:
    return Axis(inputs=size, outputs=size)


def _share(whole: int, about: float) -> int:
    """The size of near-equal pieces of `whole`, at most `about` where that is one or more."""
    return -(-whole // -(-whole // max(1, int(about))))


def _merged(spatial: list[_Dimension]) -> list[_Dimension]:
    """Where a window covers whole rows that follow one another in memory, they become one row."""
    for _ in range(2):
        depth, height, width = spatial
        size, outer = width.axis.inputs, height.axis
        whole = width.axis == Axis(size, 1, size, width.axis.stride)
        if not (whole and outer.dilation == 1 and height.source_bytes == size * width.source_bytes):
            break
        joined = Axis(
            outer.inputs * size,
            outer.outputs,
            outer.taps * size,
            outer.stride * size,
            before=outer.before * size,
            after=outer.after * size,
        )
        spatial = [_Dimension(Axis()), depth, height._replace(axis=joined, source_bytes=width.source_bytes)]
    return spatial


def _planes_can_merge(operation: Operation, planes: _Dimension, spatial: list[_Dimension]) -> bool:
    """In a global pool the planes can stand for the rows of one plane."""
    depth, height, width = spatial
    is_global = depth.axis == height.axis == Axis() and width.axis.outputs == 1
    steps = (width.source_bytes, planes.target_bytes, planes.scale_step)
    plain_steps = (operation.source.itemsize, operation.result.itemsize, 0)
    return is_global and steps == plain_steps and operation.kind != "argmax"


def _block(count: int, lanes: int, most_vectors: int) -> Block:
    """The block that covers `count` elements with the least repeated work."""
    lanes = min(lanes, 1 << count.bit_length() - 1)
    vectors = -(-count // lanes)
    return Block(lanes, _share(vectors, most_vectors))


def _method_across_channels(
    isa: Isa, operation: Operation, reading: Reading, width: Axis, channels: int
) -> _Method:
    overlaps = width.dilation == 1 and width.stride < width.taps <= _WIDEST_SLIDING_WINDOW
    registers_per_vector = len(operation.partial_types) * (width.taps + 1 if overlaps else 2)
    block = _block(channels, operation.lanes(isa), min(4, isa.registers // registers_per_vector))
    if overlaps and width.outputs > 1:
        sliding = pool_channels_sliding(isa, operation, reading, block, width.taps, width.stride)
        return _Method(sliding, width.stride * block.vectors, block.size, least_outputs=16 * width.taps)
    taps = min(width.taps, width.inputs)
    return _Method(
        pool_channels(isa, operation, reading._replace(held_rows=0), block), taps * block.vectors, block.size
    )


def _method_along_rows(isa: Isa, operation: Operation, reading: Reading, width: Axis) -> _Method:
    lanes = operation.lanes(isa)
    if width.dilation == 1 and (width.outputs == 1 or min(width.stride, width.taps) >= 8):
        runs = pool_runs(isa, operation, reading._replace(held_rows=int(reading.held_rows == 1)))
        return _Method(runs, min(width.taps, width.inputs) / lanes + 4)
    reach = (width.outputs - 1) * width.stride + width.span  # with `ceil_mode` it can pass the padding
    if reach > 2 * width.inputs + OVERREACH:  # a padded row would be mostly padding
        return _method_across_channels(isa, operation, reading, width, 1)
    most_vectors = 4 // len(operation.partial_types)
    inputs, outputs = (_block(count, lanes, most_vectors) for count in (width.inputs, width.outputs))
    stride = width.stride if width.stride <= LONGEST_SHUFFLED_STRIDE else None
    most_outputs = cache_sizes().l1_bytes // 2 // SHEET_LINES // operation.working.bytes // width.stride
    return _Method(
        pool_rows(isa, operation, reading, inputs, outputs, stride),
        (width.stride + width.taps) / outputs.lanes,
        least_outputs=outputs.lanes,
        most_outputs=max(most_outputs, width.span // width.stride),
        scratch_lanes=lanes,
    )


def _steps(dimension: _Dimension, counts_padding: bool) -> Array:
    axis = dimension.axis
    return Steps.pack(
        inputs=axis.inputs,
        outputs=axis.outputs,
        taps=axis.taps,
        stride=axis.stride,
        dilation=axis.dilation,
        before=axis.before,
        counted_from=-axis.before if counts_padding else 0,
        counted_to=axis.inputs + (axis.after if counts_padding else 0),
        first_whole=axis.interior.start,
        stop_whole=axis.interior.stop,
        source_bytes=dimension.source_bytes,
        target_bytes=dimension.target_bytes,
        index_bytes=dimension.index_bytes,
        scale_step=dimension.scale_step,
    )
