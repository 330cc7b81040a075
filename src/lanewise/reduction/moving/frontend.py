"""The public moving windows. They take Bottleneck's arguments, in its order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.jit import f64
from lanewise.operands.dtypes import FLOAT64, FLOATS, Array, DType, stored_type
from lanewise.operands.intake import check_real, is_on_gpu
from lanewise.reduction.arguments import as_axis, as_finite, as_integer, float_result, real_values
from lanewise.reduction.elements import float_type
from lanewise.reduction.line import Form, line_lanes
from lanewise.reduction.line_plan import TASK_ELEMENTS, Extent, Launch, LineFunction, Method
from lanewise.reduction.moving.kernels import (
    DIRECT_SEGMENT,
    MOST_DIRECT_WINDOW,
    slide_by_blocks,
    slide_directly,
)
from lanewise.reduction.moving.statistics import Mean, Peak, Spread, Statistic, Window
from lanewise.runtime import Settings

_STATISTICS: dict[str, Callable[[DType], Statistic]] = {
    "sum": lambda _: Statistic(f64),
    "mean": lambda _: Mean(f64),
    "min": lambda dtype: Peak(float_type(dtype), greatest=False),
    "max": lambda dtype: Peak(float_type(dtype), greatest=True),
    "var": lambda _: Spread(f64, root=False),
    "std": lambda _: Spread(f64, root=True),
}
_MOST_COLUMNS = 256
_NANOSECONDS_PER_ELEMENT = 0.5


def _method(settings: Settings, a: Array, name: str, axis: int, window: int, skips_nan: bool) -> Method:
    check_real("a", a.dtype)
    result = float_result(a.dtype)
    # The counter beside an f32 has 32 bits.
    statistic = _STATISTICS[name](a.dtype if window < 2**31 else FLOAT64)
    subtracts_integers = isinstance(statistic, Spread) and a.dtype not in FLOATS and a.itemsize == 8
    rule = Window(statistic, skips_nan, stored_type(a.dtype) if subtracts_integers else statistic.type)

    def launch(extent: Extent) -> Launch:
        form, type = Form(a.dtype, result, extent.inner == 1), rule.statistic.type
        lanes, width = line_lanes(settings.isa, type, form.along), min(extent.inner, _MOST_COLUMNS)
        if form.along and window <= MOST_DIRECT_WINDOW:
            kernel, scratch_elements = slide_directly(settings.isa, form, rule), 2 * DIRECT_SEGMENT
            span = TASK_ELEMENTS
        else:
            kernel = slide_by_blocks(settings.isa, form, rule)
            scratch_elements = len(rule.identity()) * (window + lanes if form.along else window * lanes)
            span = -(-TASK_ELEMENTS // (width * window)) * window
        cut, threads = extent.cut(width, span), settings.threads_for(extent.size * _NANOSECONDS_PER_ELEMENT)
        return Launch(kernel.launch, threads, cut.tasks, 0, scratch_elements * type.bytes, cut.lines)

    return Method(axis, result, launch, in_place=False)


_slide = LineFunction(_method, "a")


def check_window(shape: tuple[int, ...], window: Any, min_count: Any, axis: Any) -> tuple[int, int, int]:
    """Returns them as integers, with their defaults filled in."""
    if axis is None:
        raise ValueError("axis is None, but a moving window needs one axis; flatten a first")
    axis, window = as_axis(axis, len(shape)), as_integer("window", window)
    if not 1 <= window <= shape[axis]:
        raise ValueError(
            f"window is {window}, but must be between 1 and {shape[axis]}, the length of axis {axis}"
        )
    min_count = window if min_count is None else as_integer("min_count", min_count)
    if not 1 <= min_count <= window:
        raise ValueError(f"min_count is {min_count}, but must be between 1 and the window, {window}")
    return window, min_count, axis


def _move(name: str, a: Any, window: Any, min_count: Any, axis: Any, out: Any, ddof: float = 0.0) -> Any:
    if type(a) is not np.ndarray and name in ("sum", "mean") and is_on_gpu(a):
        from lanewise.reduction.on_gpu import move

        return move(name, a, window, min_count, axis, out)
    a = real_values("a", a)
    window, min_count, axis = check_window(a.shape, window, min_count, axis)
    return _slide.run((name, axis, window, min_count < window), out, a, (), (window, min_count, ddof))


def move_sum(
    a: Any, window: int, min_count: int | None = None, axis: int = -1, *, out: Array | None = None
) -> Any:
    """The sum of the numbers among the last `window` elements; NaN if fewer than `min_count`."""
    return _move("sum", a, window, min_count, axis, out)


def move_mean(
    a: Any, window: int, min_count: int | None = None, axis: int = -1, *, out: Array | None = None
) -> Any:
    """The mean of the numbers among the last `window` elements; NaN if fewer than `min_count`."""
    return _move("mean", a, window, min_count, axis, out)


def move_min(
    a: Any, window: int, min_count: int | None = None, axis: int = -1, *, out: Array | None = None
) -> Any:
    """The least of the numbers among the last `window` elements; NaN if fewer than `min_count`."""
    return _move("min", a, window, min_count, axis, out)


def move_max(
    a: Any, window: int, min_count: int | None = None, axis: int = -1, *, out: Array | None = None
) -> Any:
    """The greatest of the numbers among the last `window` elements; NaN if fewer than `min_count`."""
    return _move("max", a, window, min_count, axis, out)


def move_var(
    a: Any,
    window: int,
    min_count: int | None = None,
    axis: int = -1,
    ddof: float = 0,
    *,
    out: Array | None = None,
) -> Any:
    """The variance of the numbers among the last `window` elements; NaN if fewer than `min_count`."""
    return _move("var", a, window, min_count, axis, out, as_finite("ddof", ddof))


def move_std(
    a: Any,
    window: int,
    min_count: int | None = None,
    axis: int = -1,
    ddof: float = 0,
    *,
    out: Array | None = None,
) -> Any:
    """The square root of `move_var`."""
    return _move("std", a, window, min_count, axis, out, as_finite("ddof", ddof))
