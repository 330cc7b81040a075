"""`conv` and `conv_transpose`: they check their arguments, find the plan, and launch it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.convolution.filters import Filter, PackedFilter
from lanewise.convolution.plan import Algorithm, Plan, make_plan
from lanewise.epilogue.arguments import Activation, Clamp, Epilogue, Product
from lanewise.epilogue.recipe import NEEDS_WIDER_SUMS
from lanewise.epilogue.requantize import FixedPoint, Requantize
from lanewise.gemm.method import classify
from lanewise.operands.dtypes import Array
from lanewise.operands.intake import can_write_directly, check_out
from lanewise.operands.quantized import Quantized, as_operand, parts, signature
from lanewise.operands.windows import (
    Geometry,
    Layout,
    Padding,
    PerAxis,
    argument_key,
    conv_geometry,
    conv_transpose_geometry,
)
from lanewise.runtime import Plans, Settings, current_settings, fingerprinter

_plans: Plans[Plan] = Plans()
_shortcuts: Plans[Plan] = Plans()
"""The same plans, under the arguments as they were given, for calls that need no conversion or copy."""
_NOTHING = (None, None, None)


def conv(
    x: ArrayLike | Quantized,
    w: ArrayLike | Quantized | PackedFilter,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    layout: Layout | None = None,
    algorithm: Algorithm = "auto",
    alpha: float = 1.0,
    bias: ArrayLike | Quantized | None = None,
    residual: ArrayLike | Quantized | None = None,
    activation: Activation = None,
    clamp: Clamp = None,
    dtype: DTypeLike | None = None,
    requantize: Requantize | FixedPoint | None = None,
    out: Array | None = None,
) -> Any:
    """Convolution over 1, 2 or 3 spatial axes, as neural networks mean it: the kernel is not flipped.

    In `"channels_last"`, x is (N, *spatial, C) and w is (*kernel, C_in/groups, C_out). In `"channels_first"`
    they are (N, C, *spatial) and (C_out, C_in/groups, *kernel). `groups` and `layout` default to a packed
    filter's, else to 1 and `"channels_last"`. The dtypes and the keywords from `alpha` on are `matmul`'s.
    """
    return _convolve(
        False, x, w, (stride, padding, dilation, groups, layout, algorithm),
        alpha, bias, residual, activation, clamp, dtype, requantize, out,
    )  # fmt: skip


def conv_transpose(
    x: ArrayLike | Quantized,
    w: ArrayLike | Quantized | PackedFilter,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    layout: Layout | None = None,
    alpha: float = 1.0,
    bias: ArrayLike | Quantized | None = None,
    residual: ArrayLike | Quantized | None = None,
    activation: Activation = None,
    clamp: Clamp = None,
    dtype: DTypeLike | None = None,
    requantize: Requantize | FixedPoint | None = None,
    out: Array | None = None,
) -> Any:
    """The transpose of `conv`: each input adds the kernel, scaled, to the result.

    w is (*kernel, C_out/groups, C_in) in `"channels_last"`, and (C_in, C_out/groups, *kernel) in
    `"channels_first"`. `padding` is cut from the result, and `output_padding` is added at its end.
    """
    return _convolve(
        True, x, w, (stride, padding, dilation, groups, layout, output_padding),
        alpha, bias, residual, activation, clamp, dtype, requantize, out,
    )  # fmt: skip


def _convolve(
    transposed: bool,
    x: Any,
    w: Any,
    window: tuple[Any, ...],
    alpha: Any,
    bias: Any,
    residual: Any,
    activation: Any,
    clamp: Any,
    dtype: Any,
    requantize: Any,
    out: Any,
) -> Any:
    """A call like an earlier one goes straight to its kernels."""
    settings, packed = current_settings(), type(w) is PackedFilter
    values, scale, zero = x._parts if type(x) is Quantized else (x, None, None)
    weights = _NOTHING if packed else parts(w)
    added = residual._parts if type(residual) is Quantized else (residual, None, None)
    shortcut: Any = None
    plan = None
    if layouts := fingerprinter()(out, values, scale, zero, bias, *added, *weights):
        try:
            shortcut = (
                layouts, settings, transposed, packed and w._key, _window_key(window),
                alpha, activation, clamp, dtype, None if requantize is None else requantize._key,
            )  # fmt: skip
            plan = _shortcuts.get(shortcut)
        except (TypeError, AttributeError):  # a list, or something that the checks will name
            shortcut = None
    if plan:
        filter = w._filter if packed else Filter(w, plan.groups, plan.layout, transposed)
        codes = _NOTHING if requantize is None else requantize._arrays
        result, status = np.empty(plan.shape, plan.dtype) if out is None else out, 0
        for launch, form, _ in plan.passes:
            status |= launch(
                result, scale, zero, filter.scale, filter.zero_point, bias, *added, *codes,
                values, *filter.form(settings, form),
            )  # fmt: skip
        if not status:
            return result if requantize is None else requantize._wrap(result, plan.channel_axis)
    epilogue = Epilogue(alpha, bias, residual, activation, clamp, dtype, requantize)
    return _check_and_run(settings, transposed, as_operand("x", x), w, window, epilogue, out, shortcut)


def _window_key(window: tuple[Any, ...]) -> Hashable:
    return tuple(map(argument_key, window))


def _geometry(transposed: bool, x_shape: Any, w_shape: Any, window: tuple[Any, ...], packed: Any) -> Geometry:
    stride, padding, dilation, groups, layout, last = window
    if packed:
        if packed.transposed != transposed:
            name = "conv_transpose" if transposed else "conv"
            raise ValueError(f"w was packed with transposed={packed.transposed}, so {name} cannot use it")
        for name, given, own in (("groups", groups, packed.groups), ("layout", layout, packed.layout)):
            if given is not None and argument_key(given) != own:
                raise ValueError(f"{name} is {given!r}, but w was packed with {name}={own!r}")
        groups, layout = packed.groups, packed.layout
    options = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": 1 if groups is None else groups,
        "layout": "channels_last" if layout is None else layout,
    }
    if transposed:
        return conv_transpose_geometry(x_shape, w_shape, output_padding=last, **options)
    if not (isinstance(last, str) and last in ("auto", "direct")):
        raise ValueError(f"algorithm must be 'auto' or 'direct', not {last!r}")
    return conv_geometry(x_shape, w_shape, **options)


def _varies_within_images(x: Array | Quantized) -> bool:
    return any(p is not None and any(size > 1 for size in p.shape[1:]) for p in parts(x)[1:])


def _check_parameters(product: Product, x: Array | Quantized, filter: Filter, epilogue: Epilogue) -> None:
    for name, varies, allowed in (
        ("x", _varies_within_images(x), "image"),
        ("w", filter.varies_within_sums, "output channel"),
    ):
        if varies and (product == "quantized" or epilogue.has_integer_bias):
            reason = (
                "no integer sum gives the result" if product == "quantized" else "an integer bias has no unit"
            )
            raise ValueError(
                f"{name} has a scale or zero point that varies along a summed axis, so {reason}; "
                f"quantise it per tensor or per {allowed}, or dequantize it"
            )


def _check_and_run(
    settings: Settings,
    transposed: bool,
    x: Array | Quantized,
    given_w: Any,
    window: tuple[Any, ...],
    epilogue: Epilogue,
    out: Any,
    shortcut: Hashable,
) -> Any:
    packed = given_w if type(given_w) is PackedFilter else None
    w = packed._snapshot if packed else as_operand("w", given_w)
    geometry = _geometry(transposed, x.shape, w.shape, window, packed)
    product, natural = classify(x, w)
    if product is None:
        raise TypeError(
            f"x has dtype {x.dtype} and w has dtype {w.dtype}; one must be a float, "
            "or each of them int8, uint8 or int16"
        )
    filter = packed._filter if packed else Filter(w, geometry.groups, geometry.layout, transposed)
    _check_parameters(product, x, filter, epilogue)
    if isinstance(x, Quantized) and _varies_within_images(x):
        x, shortcut = x.dequantize(), None
    values, scale, zero = parts(x)
    direct = isinstance(out, np.ndarray) and can_write_directly(
        out, values, parts(w)[0], *epilogue.arrays[:2]
    )
    key = (settings, geometry, transposed, signature(x), signature(w), natural, epilogue.key)

    def run(wide: bool) -> tuple[Plan, Array]:
        target = out if direct else None
        variant = (key, signature(target), algorithm, wide)
        plan = _plans.get(variant) or _plans.remember(
            variant,
            make_plan(
                settings,
                geometry,
                transposed,
                x,
                filter,
                (product, natural),
                epilogue,
                target,
                algorithm,
                wide,
            ),
        )
        if out is not None:
            check_out(out, plan.shape, plan.dtype)
        result, status = out if direct else np.empty(plan.shape, plan.dtype), 0
        arrays = (result, scale, zero, filter.scale, filter.zero_point, *epilogue.arrays, values)
        for launch, form, _ in plan.passes:
            status |= launch(*arrays, *filter.form(settings, form))
        if status & NEEDS_WIDER_SUMS:
            return run(wide=True)
        if status:
            advice = "; pass dtype=np.int64" if epilogue.requantize is None and plan.dtype == np.int32 else ""
            fitting = "int64" if plan.dtype == np.int64 else "int32"
            raise OverflowError(f"a sum of this convolution does not fit {fitting}{advice}")
        if shortcut and (direct or out is None) and not wide:
            _shortcuts.remember(shortcut, plan)
        return plan, result

    algorithm: Algorithm = "direct" if transposed else window[-1]
    plan, result = run(wide=False)
    if out is not None and not direct:
        out[...] = result
        result = out
    return epilogue.wrap(result, plan.channel_axis)
