"""`quantize`: from real values to a `Quantized`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.operands.dtypes import CODES, FLOAT32, INT32, UINT8, Array, DType, as_dtype
from lanewise.operands.intake import as_array, check_real
from lanewise.operands.quantize_kernels import (
    GROUPS_PER_TASK,
    PIECE_ELEMENTS,
    Grouping,
    Passes,
    quantize_groups,
)
from lanewise.operands.quantized import Quantized, as_axis, as_zero_point, assemble
from lanewise.runtime import Plans, Settings, current_settings

Axes = int | tuple[int, ...] | None
_TASK_ELEMENTS = 8192
_ELEMENTS_PER_NANOSECOND = 4


class _Plan(NamedTuple):
    launch: Callable[..., int]
    dtype: DType
    order: tuple[int, ...] | None
    """The order of axes in which the kernel walks, if it is not the array's own."""
    parameter_shape: tuple[int, ...]
    symmetric: bool
    axis: int | None


_plans: Plans[_Plan] = Plans()


def quantize(
    x: ArrayLike,
    dtype: DTypeLike = np.int8,
    *,
    axis: Axes = None,
    symmetric: bool | None = None,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
) -> Quantized:
    """Round `x` to int8, uint8 or int16 codes, ties to even.

    Each index along `axis` (an int or a tuple) gets its own scale, from the range of its values, which must
    be finite. `symmetric`, the default for signed dtypes, puts real zero at the middle code. With `scale`
    given, no range is measured: values saturate, and NaN becomes the zero point.
    """
    x = as_array("x", x)
    if symmetric is not None and not isinstance(symmetric, bool | np.bool_):
        raise TypeError(f"symmetric must be True, False or None, not {symmetric!r}")
    if scale is not None:
        return _with_given_scale(x, as_dtype("dtype", dtype, CODES), axis, symmetric, scale, zero_point)
    if zero_point is not None:
        raise ValueError("zero_point was given without scale; give both, or neither to have them measured")
    if axis is not None and type(axis) is not int:
        axis = _kept_axes(axis, x.ndim) if isinstance(axis, tuple | list) else as_axis(axis, x.ndim)
    if type(dtype) is not type:
        dtype = as_dtype("dtype", dtype, CODES)
    settings = current_settings()
    key: Any = (settings, x.dtype, x.shape, dtype, axis, symmetric)
    plan = _plans.get(key) or _plans.remember(key, _plan(settings, x, dtype, axis, symmetric, measured=True))
    scales, zero_points = np.empty(plan.parameter_shape, FLOAT32), np.empty(plan.parameter_shape, INT32)
    return assemble(_run(plan, x, scales, zero_points), scales, zero_points, plan.symmetric, plan.axis)


def _with_given_scale(
    x: Array, dtype: DType, axis: Axes, symmetric: bool | None, scale: ArrayLike, zero_point: ArrayLike | None
) -> Quantized:
    middle = 128 if dtype == UINT8 else 0
    if zero_point is None:
        zero_point = middle if symmetric else 0
    elif symmetric and (as_zero_point(zero_point, dtype) != middle).any():
        raise ValueError(f"symmetric=True needs a zero_point of {middle}, not {zero_point}")
    if isinstance(axis, tuple | list):
        axes = _kept_axes(axis, x.ndim)
        axis = axes[0] if len(axes) == 1 else None
    result = Quantized(np.empty(x.shape, dtype), scale, zero_point, axis)
    scales, zero_points = result._scale, result._zero_point
    if scales.shape != zero_points.shape:
        scales, zero_points = (p.copy() for p in np.broadcast_arrays(scales, zero_points))
    kept = tuple(n for n, size in enumerate(scales.shape) if size != 1) if scales.ndim else ()
    settings = current_settings()
    key = (settings, x.dtype, x.shape, dtype, kept)
    plan = _plans.get(key) or _plans.remember(key, _plan(settings, x, dtype, kept, False, measured=False))
    _run(plan, x, scales, zero_points, result.values)
    return result


def _run(plan: _Plan, x: Array, scales: Array, zero_points: Array, codes: Array | None = None) -> Array:
    codes = np.empty(x.shape, plan.dtype) if codes is None else codes
    if plan.order is None:
        failed = plan.launch(np.ascontiguousarray(x), codes, scales, zero_points)
    else:
        reordered = np.empty([x.shape[axis] for axis in plan.order], plan.dtype)
        failed = plan.launch(np.ascontiguousarray(x.transpose(plan.order)), reordered, scales, zero_points)
        codes.transpose(plan.order)[...] = reordered
    if failed:
        raise ValueError(
            "x holds NaN or values beyond float32, so no scale fits it; clean it, or pass scale="
        )
    return codes


def _kept_axes(axes: Any, rank: int) -> tuple[int, ...]:
    kept = sorted(as_axis(axis, rank) for axis in axes)
    if len(set(kept)) != len(kept):
        raise ValueError(f"axis names an axis twice: {axes}")
    return tuple(kept)


def _plan(
    settings: Settings, x: Array, dtype: DTypeLike, axis: Axes, symmetric: bool | None, measured: bool
) -> _Plan:
    check_real("x", x.dtype)
    target = as_dtype("dtype", dtype, CODES)
    symmetric = target != UINT8 if symmetric is None else bool(symmetric)
    kept = _kept_axes([axis] if isinstance(axis, int) else axis or (), x.ndim)
    first = kept[0] if kept else 0
    order = (*range(first), *kept, *(n for n in range(first, x.ndim) if n not in kept))
    outer, groups = math.prod(x.shape[:first]), math.prod(x.shape[n] for n in kept)
    inner = math.prod(x.shape[n] for n in order[first + len(kept) :])
    if groups == 1:
        outer, inner = 1, outer * inner
    launch = _bind(settings, x.dtype, target, outer, groups, inner, symmetric, measured)
    shape = tuple(size if n in kept else 1 for n, size in enumerate(x.shape)) if kept else ()
    return _Plan(
        launch,
        target,
        None if order == tuple(range(x.ndim)) else order,
        shape,
        symmetric and target != UINT8,
        kept[0] if isinstance(axis, int) else None,
    )


def _bind(
    settings: Settings,
    source: DType,
    target: DType,
    outer: int,
    groups: int,
    inner: int,
    symmetric: bool,
    measured: bool,
) -> Callable[..., int]:
    along_lanes, pieces = inner == 1 and groups > 1, max(1, -(-inner // PIECE_ELEMENTS))
    if along_lanes:
        units, units_per_task = outer, max(16, _TASK_ELEMENTS // groups)
    else:
        units, units_per_task = outer * groups * pieces, max(1, _TASK_ELEMENTS // max(inner, 16))
    tasks = -(-units // units_per_task)
    ranges_per_group = tasks if along_lanes else outer * pieces
    fused = not along_lanes and ranges_per_group == 1
    passes = Passes.GIVEN if not measured else Passes.FUSED if fused else Passes.PHASED
    grouping = Grouping.pack(
        groups=groups,
        inner=inner,
        pieces=pieces,
        units=units,
        units_per_task=units_per_task,
        ranges_per_group=ranges_per_group,
        symmetric=symmetric,
    )
    phased = passes is Passes.PHASED
    return partial(
        quantize_groups(settings.isa, source, target, passes, along_lanes).launch,
        settings.threads_for(outer * groups * inner / _ELEMENTS_PER_NANOSECOND),
        (tasks, -(-groups // GROUPS_PER_TASK), tasks) if phased else tasks,
        2 * ranges_per_group * groups * FLOAT32.itemsize if phased else 0,
        0,
        grouping,
    )
