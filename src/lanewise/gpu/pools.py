"""Checks a pool of a CUDA array, and launches it."""

import math
from typing import Any

from lanewise.gpu.arrays import as_cuda_array
from lanewise.gpu.kernels.indexing import joined
from lanewise.gpu.kernels.pooling import pool_windows
from lanewise.gpu.kernels.reducers import Reducer
from lanewise.gpu.launching import Call, compute
from lanewise.operands.dtypes import FLOAT64, FLOATS, INT64, DType
from lanewise.operands.intake import check_real
from lanewise.operands.windows import pool_geometry

_MOST_SINGLE_TAPS = 256
"""A thread adds its window up in order, which over more taps needs float64."""


def pool(
    kind: str,
    given: Any,
    window: Any,
    placing: dict[str, Any],
    counts_padding: bool,
    requantize: Any,
    out: Any,
) -> Any:
    """`kind` is "max", "argmax", which also returns the indices, "mean" or "rms"."""
    x = as_cuda_array("x", given)
    check_real("x", x.dtype)
    if requantize is not None:
        raise TypeError(
            "x is on a GPU, but requantize gives a Quantized, which lives on the host; leave it out"
        )
    geometry = pool_geometry(x.shape, window, **placing)
    shape, axes = geometry.result_shape, geometry.three_axes
    reducer = _reducer(kind, x.dtype, math.prod(min(axis.taps, axis.inputs) for axis in axes))
    batch_stride, *strides, channel_stride = geometry.five_strides(x.strides)
    images, channels = [(geometry.batch, batch_stride)], (geometry.in_channels, channel_stride)
    if geometry.layout == "channels_first":
        images, channels = [*images, channels], (1, 0)
    indices = None

    def fill(call: Call, result: Any) -> None:
        nonlocal indices
        targets = [result]
        if reducer.needs_index:
            indices = call.new_array(shape, INT64)
            targets.append(call.flat(indices))
        if result.size:
            layout = x.first, joined(images), channels, axes, tuple(strides), int(counts_padding)
            call.launch_each(
                pool_windows(call.cuda, reducer), result.size, call.source, *layout, tuple(targets)
            )

    pooled = compute(x, shape, reducer.result, out, fill)
    return pooled if indices is None else (pooled, indices.owner)


def _reducer(kind: str, dtype: DType, taps: int) -> Reducer:
    if kind in ("max", "argmax"):
        return Reducer.of("max" if kind == "max" else "pool_argmax", dtype, dtype)
    return Reducer.of(kind, dtype, dtype if dtype in FLOATS else FLOAT64, wide=taps > _MOST_SINGLE_TAPS)
