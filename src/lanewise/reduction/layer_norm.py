"""Layer normalisation, in three passes over each row while it is in cache."""

import math
from typing import Any

from lanewise.isa import Isa
from lanewise.jit import (
    Value,
    Var,
    clip,
    f32,
    f64,
    i64,
    maximum,
    multiply_add,
    repeat_while,
    sqrt,
    when,
    where,
)
from lanewise.operands.dtypes import Array, dtype_of
from lanewise.operands.intake import check_real
from lanewise.reduction.arguments import as_finite, float_result
from lanewise.reduction.elements import float_type
from lanewise.reduction.extremes import Extreme
from lanewise.reduction.line import Form, Line, Work
from lanewise.reduction.line_plan import Extent, Launch, LineFunction, Method
from lanewise.reduction.sums import Sum, Total
from lanewise.runtime import Settings, Task, kernel

_NANOSECONDS_PER_ELEMENT = 0.25
_TASK_ELEMENTS = 1 << 12


class _Moments:
    """Of a row times `scale`. Its mean is `centre + offset`, which hold more digits than one number."""

    def __init__(self, line: Line, length: Value, eps: Value) -> None:
        self._line, self._length, self._type = line, length, line.vector.element
        self.scale, self.centre, self.offset = (Var(start, self._type) for start in (1, 0, 0))
        self.spread = Var(0.0)
        """The variance plus eps."""
        passes_left, least = Var(2), 2.0**-100 if self._type == f32 else 2.0**-900
        for _ in repeat_while(lambda: passes_left > 0):
            self._measure(eps)
            passes_left.set((passes_left - 1) * (~((self.spread > least) & (self.spread < math.inf))).to(i64))
            with when(passes_left > 0):
                self.scale.set(self._scale_to_one())
        # Only a constant row is still this low. Its eps may have been scaled to nothing.
        self.spread.set(maximum(where(eps > 0, least, 0.0), self.spread))

    def deviation(self, at: Value, rest: Value | None) -> Value:
        return multiply_add(self._line.load(at, rest), self.scale, -self.centre)

    def _measure(self, eps: Value) -> None:
        line, type, share = self._line, self._type, 1 / self._length.to(f64)
        total, scale = Total(type), self.scale.to(f64)

        def moments(at: Value, rest: Value | None) -> list[Value]:
            line.prefetch_following(at, self._length)
            deviation = self.deviation(at, rest)
            return [deviation, deviation * deviation]

        self.centre.set(line.element(0)[0] * self.scale)
        [first] = line.reduce([Sum(type)], self._length, lambda at, rest: [self.deviation(at, rest)])
        self.centre.set(self.centre + (total.value(first) * share).to(type))
        offset, square = (total.value(s) * share for s in line.reduce([Sum(type)] * 2, self._length, moments))
        self.offset.set(offset.to(type))
        self.spread.set(maximum(0.0, square - offset * offset) + eps * scale * scale)

    def _scale_to_one(self) -> Value:
        """A power of two, for a row whose squares overflow or underflow."""
        line = self._line
        [[peak]] = line.reduce(
            [Extreme(self._type, True)], self._length, lambda at, rest: [abs(line.load(at, rest))]
        )
        limit = 126 if self._type == f32 else 1022
        exponent = clip(1023 - (peak.to(f64).view(i64) >> 52 & 0x7FF), -limit, limit)
        return (exponent + 1023 << 52).view(f64).to(self._type)


@kernel
def normalise_rows(task: Task, isa: Isa, form: Form, has_weight: bool, has_bias: bool) -> None:
    type = float_type(form.result)
    work = Work(task, isa, form, type)
    weight, bias, eps = task.pointer(type), task.pointer(type), task.real()
    length, lanes = work.lines.length, isa.lanes(type)
    for line in work.strips():
        moments = _Moments(line, length, eps)
        factor = (1 / sqrt(moments.spread)).to(type)
        shift = -moments.offset * factor
        for at, rest in line.pieces(length):
            y = multiply_add(moments.deviation(at, rest), factor, shift)
            if has_weight or has_bias:
                gain = weight.load(at, lanes, rest) if has_weight else 1
                y = multiply_add(y, gain, bias.load(at, lanes, rest) if has_bias else -0.0)
            line.store(at, y, rest)


def _method(settings: Settings, x: Array, weight: Array | None, bias: Array | None) -> Method:
    check_real("x", x.dtype)
    if x.ndim == 0:
        raise ValueError("x is a scalar, but layer_norm needs an axis to normalise")
    for name, row in (("weight", weight), ("bias", bias)):
        if row is not None:
            check_real(name, row.dtype)
            if row.shape != x.shape[-1:]:
                raise ValueError(f"{name} has shape {row.shape}, but the last axis of x needs {x.shape[-1:]}")
    result = float_result(x.dtype)

    def launch(extent: Extent) -> Launch:
        form = Form(x.dtype, result, along=True)
        rows = normalise_rows(settings.isa, form, weight is not None, bias is not None)
        cut = extent.cut(1, extent.length, _TASK_ELEMENTS)
        threads = settings.threads_for(extent.size * _NANOSECONDS_PER_ELEMENT)
        return Launch(rows.launch, threads, cut.tasks, 0, 0, cut.lines)

    return Method(x.ndim - 1, result, launch, row_dtype=dtype_of(float_type(result)))


_layer_norm = LineFunction(_method, "x", "weight", "bias")


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, out: Array | None = None
) -> Array:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with the mean and variance over the last axis."""
    if (type(eps) is not float or not 0 <= eps < math.inf) and (eps := as_finite("eps", eps)) < 0:
        raise ValueError(f"eps must be zero or more, not {eps}")
    return _layer_norm.run((), out, x, (weight, bias), (eps,))
