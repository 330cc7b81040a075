"""The kernels of y = scale * (A x), which also sum x·y. A null `scale` is the identity."""

from lanewise.isa import Isa
from lanewise.jit import Pointer, Record, Value, Var, f64, i32, i64, loop, switch, u8, when
from lanewise.runtime import Task, kernel
from lanewise.sparse.native.layout import (
    BASE,
    DIAGONAL,
    KIND,
    NARROW,
    OFFSET_BYTES,
    OFFSET_TYPES,
    SLICE,
    SLICES,
    VALUES,
    WIDE,
    WINDOW,
    Sliced,
    Window,
    diagonal_height,
)
from lanewise.sparse.native.numbers import Field, Number, Numbers, RealDot, Sum
from lanewise.sparse.native.sums import own_sums

AHEAD_BYTES = 2048


class Listed(Record):
    """Some rows of a matrix in CSR form. Task t takes those from bounds[t] to bounds[t + 1]."""

    bounds: Pointer
    numbers: Pointer
    starts: Pointer
    columns: Pointer
    values: Pointer


@kernel
def multiply_sliced(task: Task, isa: Isa, field: Field) -> None:
    """Needs a window of numbers as private scratch. Touches x and y within the matrix's rows only."""
    matrix = Sliced(task.pointer(i64))
    x, y, scale = (Numbers(task.pointer(u8), field) for _ in range(3))
    partial = own_sums(task, 1, task.integer(), 1, task.pointer(f64))
    sums, lanes = Numbers(task.private, field), isa.lanes(field.real)
    bounds, dot, last_dot = matrix.bounds.cast(i64), RealDot(field, lanes), RealDot(field, 1)
    for number in loop(bounds[task.index], bounds[task.index + 1]):
        window = Window(number, matrix.rows, matrix.windows, matrix.widths, matrix.order)
        values = Numbers(matrix.values, field) + window.words[VALUES]
        offsets = matrix.offsets + window.words[OFFSET_BYTES]
        for kind in switch(window.words[KIND], (DIAGONAL, NARROW, WIDE)):
            if kind == DIAGONAL:
                _sum_diagonals(window, values, offsets.cast(i32), x, sums)
            else:
                _sum_slices(window, values, offsets.cast(OFFSET_TYPES[kind]), x + window.words[BASE], sums)
        whole = window.rows & -lanes
        for start, stop, step, total in ((0, whole, lanes, dot), (whole, window.rows, 1, last_dot)):
            for row in loop(start, stop, step):
                result = _scaled(sums.load(row, step), scale, window.first + row)
                y.store(window.first + row, result)
                total.add(x.load(window.first + row, step), result)
    partial[0] = dot.result() + last_dot.result()


def _add_entries(total: Sum, entries: Number, x: Number) -> None:
    """Padding must not turn an infinity in x into a NaN."""
    total.add_product(entries, x.only_where(entries.is_nonzero()))


def _sum_diagonals(window: Window, values: Numbers, columns: Pointer, x: Numbers, sums: Numbers) -> None:
    count, height = window.widths[0].to(i64), diagonal_height(x.field)
    for row in loop(0, WINDOW, height):
        total = Sum(x.field, height)
        for k in loop(count):
            position = row * count + k * height
            values.prefetch(position, height, AHEAD_BYTES)
            _add_entries(total, values.load(position, height), x.load(columns[k].to(i64) + row, height))
        sums.store(row, total)


def _sum_slices(window: Window, values: Numbers, offsets: Pointer, x: Numbers, sums: Numbers) -> None:
    start = Var(0)
    for number in loop(SLICES):
        total, stop = Sum(x.field, SLICE), start + window.widths[number].to(i64) * SLICE
        for position in loop(start, stop, SLICE):
            values.prefetch(position, SLICE, AHEAD_BYTES)
            columns = [(offsets + position)[lane].to(i64) for lane in range(SLICE)]
            _add_entries(total, values.load(position, SLICE), x.pick(columns))
        start.set(stop)
        for lane in range(SLICE):
            sums[window.order[number * SLICE + lane].to(i64)] = Number(*(part[lane] for part in total.parts))


def _scaled(number: Number, scale: Numbers, row: Value) -> Number:
    lanes = number.parts[0].lanes
    result = Sum(scale.field, lanes)
    result.set(number)
    with when(~scale.pointer.is_null()):
        result.set(scale.load(row, lanes) * number)
    return result


@kernel
def add_listed(task: Task, isa: Isa, field: Field) -> None:
    """Adds the product of the listed rows with `operand`, which is x or the shared subvector."""
    matrix = Listed(task.pointer(i64))
    operand, x, y, scale = (Numbers(task.pointer(u8), field) for _ in range(4))
    partial = own_sums(task, 1, task.integer(), 1, task.pointer(f64))
    bounds, numbers, starts = (
        pointer.cast(i64) for pointer in (matrix.bounds, matrix.numbers, matrix.starts)
    )
    columns, values, dot = matrix.columns.cast(i32), Numbers(matrix.values, field), RealDot(field, 1)
    for listed in loop(bounds[task.index], bounds[task.index + 1]):
        start, stop, row = starts[listed], starts[listed + 1], numbers[listed]
        whole, total = start + ((stop - start) & -SLICE), Sum(field, 1)
        with when(whole > start):
            abreast = Sum(field, SLICE)
            for k in loop(start, whole, SLICE):
                picked = operand.pick([(columns + k)[lane].to(i64) for lane in range(SLICE)])
                _add_entries(abreast, values.load(k, SLICE), picked)
            total.set(abreast.lane_sum())
        for k in loop(whole, stop):
            _add_entries(total, values[k], operand[columns[k].to(i64)])
        added = _scaled(total, scale, row)
        y[row] = y[row] + added
        dot.add(x[row], added)
    partial[0] = dot.result()
