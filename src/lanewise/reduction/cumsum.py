"""Cumulative sums. A result is the sum within its segment, plus the totals of the segments before."""

from typing import Any

from numpy.typing import DTypeLike

from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Value,
    Var,
    choose,
    constant,
    f64,
    i64,
    leave,
    loop,
    minimum,
    otherwise,
    when,
)
from lanewise.operands.dtypes import FLOATS, Array, DType
from lanewise.operands.intake import check_out, check_real
from lanewise.reduction.arguments import (
    as_axis,
    as_integer,
    as_result_dtype,
    needs_cast,
    real_values,
    sum_result,
)
from lanewise.reduction.driver import complex_parts, join_parts
from lanewise.reduction.line import Form, Line, Work
from lanewise.reduction.line_plan import Extent, Launch, LineFunction, Method
from lanewise.reduction.reducer import padded
from lanewise.runtime import Settings, Task, kernel

_SEGMENT_ALONG, _SEGMENT_ACROSS = 4096, 16
_MOST_COLUMNS = 1024
_SPAN_ELEMENTS = 1 << 15
_LONGEST_TASK_ELEMENTS = 1 << 26
_NANOSECONDS_PER_ELEMENT = 0.3


def _scan_segment(line: Line, count: Value, base: Value | None) -> Value:
    """Returns the segment's total. With `base`, it writes the sums."""
    zero = constant(line.vector, -0.0 if line.vector.is_float else 0)
    carry = Var(zero)
    for at, rest in line.pieces(count):
        line.prefetch(at)
        scanned = line.scan(padded([line.load(at, rest)], rest, [zero]), lambda a, b: [a[0] + b[0]])
        if base is not None:
            line.store(at, base + (carry + scanned[0]), rest)
        carry.set(carry + line.total(scanned)[0])
    return carry.get()


@kernel
def cumsum_lines(task: Task, isa: Isa, form: Form) -> None:
    """With one span a line there is one phase. Otherwise phase 0 finds the total of each segment, phase 1
    adds those up, and phase 2 writes. The arithmetic is the same, so the thread count may choose.
    """
    type = f64 if form.result in FLOATS else i64
    work = Work(task, isa, form, type)
    lines, lanes = work.lines, work.lanes
    segment_length, zero = _SEGMENT_ALONG if form.along else _SEGMENT_ACROSS, -0.0 if type.is_float else 0
    segments, slots = (
        (lines.length + segment_length - 1) // segment_length,
        (lines.width + lanes - 1) & -lanes,
    )
    bases, alone = task.private.cast(type), lines.spans == 1

    def totals(unit: Value, segment: Value) -> Pointer:
        return task.shared.cast(type) + (unit * segments + segment) * slots

    with when(task.phase == 1):
        for column in loop(0, slots, lanes):
            base = Var(zero, type.vector(lanes))
            for segment in loop(segments):
                total = totals(task.index, segment).load(column, lanes)
                totals(task.index, segment).store(column, base)
                base.set(base + total)
        leave()

    for unit, first, width in work.units():
        for start in loop(work.start, work.stop, segment_length):
            count, own = minimum(segment_length, work.stop - start), totals(unit, start // segment_length)
            for strip_column, line in first.starting_at(start).strips(width):
                with when(alone | (task.phase == 2)):
                    base = Var(zero, type.vector(lanes))
                    with when(start > 0):
                        base.set(choose(alone, bases, own).load(strip_column, lanes))
                    bases.store(strip_column, base + _scan_segment(line, count, base.get()))
                with otherwise():
                    own.store(strip_column, _scan_segment(line, count, None))


def _method(settings: Settings, a: Array, axis: int, dtype: DType) -> Method:
    def launch(extent: Extent) -> Launch:
        form = Form(a.dtype, dtype, extent.inner == 1)
        threads = settings.threads_for(extent.size * _NANOSECONDS_PER_ELEMENT)
        width = min(extent.inner, _MOST_COLUMNS)
        slots_bytes = -(-width // 16) * 16 * 8
        cut, function = extent.cut(width, extent.length), cumsum_lines(settings.isa, form).launch
        segment = _SEGMENT_ALONG if form.along else _SEGMENT_ACROSS
        span = -(-_SPAN_ELEMENTS // (width * segment)) * segment
        enough_units = cut.units >= threads and width * extent.length <= _LONGEST_TASK_ELEMENTS
        if enough_units or extent.length < 4 * span:
            return Launch(function, threads, cut.tasks, 0, slots_bytes, cut.lines)
        cut, totals_bytes = extent.cut(width, span), cut.units * -(-extent.length // segment) * slots_bytes
        return Launch(
            function, threads, (cut.tasks, cut.units, cut.tasks), totals_bytes, slots_bytes, cut.lines
        )

    return Method(as_axis(axis, a.ndim), dtype, launch)


_cumsum = LineFunction(_method, "a")


def cumsum(
    a: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Array:
    """The running sum along `axis`, or of the flattened array. Floats add up in float64."""
    a = real_values("a", a)
    if a.dtype.kind == "c":
        part = complex_parts(a.dtype, dtype)
        joined = join_parts(cumsum(a.real, axis, part), cumsum(a.imag, axis, part))
        if out is not None:
            check_out(out, joined.shape, joined.dtype)[...] = joined
        return joined if out is None else out
    if axis is None or a.ndim == 0:
        a, axis = a if a.ndim == 1 else a.reshape(-1), 0 if axis is None else axis
    check_real("a", a.dtype)
    if dtype is None:
        result = sum_result(a.dtype)
    elif needs_cast(a.dtype, result := as_result_dtype(dtype)):
        a = a.astype(result)
    return _cumsum.run((as_integer("axis", axis), result), out, a)
