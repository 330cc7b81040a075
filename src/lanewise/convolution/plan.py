"""From a convolution's shapes, strides and dtypes to ready launches."""

import math
import sys
from collections.abc import Callable
from typing import Literal, NamedTuple

from lanewise.convolution.depthwise.plan import plan_depthwise
from lanewise.convolution.direct.plan import plan_direct
from lanewise.convolution.filters import Filter, Form
from lanewise.convolution.planar.plan import plan_planar
from lanewise.convolution.problem import Pass, Problem, split_transposed, with_long_lines
from lanewise.convolution.winograd.plan import plan_winograd
from lanewise.epilogue.arguments import Epilogue, Product
from lanewise.epilogue.recipe import Slot, Strided, needs_wide_sums, result_slots
from lanewise.operands.dtypes import Array, DType
from lanewise.operands.intake import broadcast_strides, check_out
from lanewise.operands.quantized import Quantized, parts, values_of
from lanewise.operands.windows import Geometry, Layout
from lanewise.runtime import Settings

Algorithm = Literal["auto", "direct"]


class Request(NamedTuple):
    settings: Settings
    geometry: Geometry
    transposed: bool
    algorithm: Algorithm
    product: Product
    natural: DType
    """The result's dtype if the operands are floats."""
    wide: bool
    """Whether integer sums must have 64 bits."""


class Plan(NamedTuple):
    passes: tuple[tuple[Callable[..., int], Form, str, object], ...]
    """Each `Pass`, with its form's name after the form: a name is quicker to look up."""
    shape: tuple[int, ...]
    dtype: DType
    groups: int
    layout: Layout
    channel_axis: int


def choose_method(settings: Settings, problem: Problem, algorithm: Algorithm) -> Pass:
    return (
        plan_depthwise(settings, problem)
        or (algorithm == "auto" and plan_winograd(settings, problem))
        or plan_planar(settings, problem)
        or plan_direct(settings, problem)
    )


def make_plan(
    request: Request, x: Array | Quantized, filter: Filter, epilogue: Epilogue, out: Array | None
) -> Plan:
    """The parameters of a quantised `x` vary along the batch at most."""
    settings, geometry, transposed, algorithm, product, natural, wide = request
    shape, dtype = geometry.result_shape, epilogue.result_dtype(product, natural)
    channel_axis = -1 if geometry.layout == "channels_last" else 1
    if math.prod(shape) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"the result would have shape {shape}, which no array can; check stride and padding")
    if out is not None:
        check_out(out, shape, dtype)
    slots = {
        slot: Strided(found.dtype, geometry.five_strides(found.strides))
        for slot, found in result_slots(epilogue, shape, dtype, out, channel_axis).items()
    }
    for slot, parameter in zip((Slot.LEFT_SCALE, Slot.LEFT_ZERO), parts(x)[1:]):
        if parameter is not None:
            slots[slot] = Strided(
                parameter.dtype, (broadcast_strides("x", parameter, x.shape)[0], 0, 0, 0, 0)
            )
    for slot, parameter in ((Slot.RIGHT_SCALE, filter.scale), (Slot.RIGHT_ZERO, filter.zero_point)):
        if parameter is not None:
            slots[slot] = Strided(parameter.dtype, (0, 0, 0, 0, parameter.itemsize * (parameter.size > 1)))
    problem = Problem(
        geometry.batch,
        geometry.groups,
        geometry.in_channels // geometry.groups,
        geometry.out_channels // geometry.groups,
        geometry.three_axes,
        geometry.layout,
        product,
        natural,
        Strided(x.dtype, geometry.five_strides(values_of(x).strides)),
        filter.values.dtype,
        epilogue,
        slots,
        wide or needs_wide_sums(epilogue, dtype),
        tuple(range(axis.taps) for axis in geometry.three_axes),
    )
    problems = [] if 0 in shape else split_transposed(problem) if transposed else [problem]
    passes = (choose_method(settings, with_long_lines(part), algorithm) for part in problems)
    named = tuple((launch, form, repr(form), records) for launch, form, records in passes)
    return Plan(named, shape, dtype, geometry.groups, geometry.layout, channel_axis)
