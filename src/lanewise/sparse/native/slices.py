"""The general format: sliced ELLPACK.

Rows are taken in windows of 256. A window's rows are sorted by length and stored eight abreast, padded with
zeros, with 16-bit column offsets if they fit. Rows over a length limit are left to an overflow.
"""

import numpy as np

from lanewise.isa import Isa
from lanewise.jit import (
    Int,
    Pointer,
    Record,
    Value,
    Var,
    fold_lanes,
    i32,
    i64,
    loop,
    maximum,
    minimum,
    stack,
    switch,
    u8,
    u16,
    u32,
    when,
    where,
)
from lanewise.runtime import Kernel, Task, current_settings, kernel
from lanewise.sparse.backend import Csr, DType
from lanewise.sparse.native.listed import ListedRows
from lanewise.sparse.native.memory import aligned_rows
from lanewise.sparse.native.numbers import FIELDS, Field, Numbers, Sum
from lanewise.sparse.native.products import Format, Product, add_entries, csr_arguments, task_bounds

WINDOW = 256
_SLICE = 8
_SLICES = WINDOW // _SLICE
_LONGEST_ROW = 4096
_OFFSET_TYPES = {2: u16, 4: u32}
_HINTS = 4 * _SLICES
_NEAR = 2 * WINDOW
_AHEAD_BYTES = 8192

# The words that describe a window. The last two are sizes after the survey, and from then on starts.
_OFFSET_BYTES, _LOWEST_COLUMN, _VALUES, _OFFSETS = range(4)


class _Layout(Record):
    """Task t takes the windows from bounds[t] to bounds[t + 1]."""

    rows: Value
    bounds: Pointer
    windows: Pointer
    widths: Pointer
    order: Pointer
    hints: Pointer
    values: Pointer
    offsets: Pointer


class _Window:
    def __init__(self, number: Value, rows: Value, words: Pointer, widths: Pointer, order: Pointer) -> None:
        self.first = number * WINDOW
        self.rows = minimum(WINDOW, rows - self.first)
        self.words = words.cast(i64) + number * 4
        self.widths = widths.cast(i32) + number * _SLICES
        """The length of the longest row in each slice."""
        self.order = order.cast(u8) + self.first
        """The window's rows, longest first."""


class Slices(Format):
    private_bytes = WINDOW * 16

    def kernel(self, isa: Isa) -> Kernel:
        return multiply_slices(isa, self.field)


def pack_slices(csr: Csr, dtype: DType) -> list[Format]:
    settings, rows = current_settings(), csr.shape[0]
    count = -(-rows // WINDOW)
    # With this limit, sorted slices pad a matrix of long rows by an eighth at most.
    limit = min(max(32, 4 * csr.nnz // max(rows, 1)), _LONGEST_ROW)
    starts, columns, data = csr_arguments(csr, dtype)
    windows = np.zeros((count + 1, 4), np.int64)
    widths, order = np.empty(count * _SLICES, np.int32), np.empty(count * WINDOW, np.uint8)
    launch = settings.threads_for(csr.nnz), count, 0, 0, starts, columns, rows, limit, windows, widths, order
    survey_windows(settings.isa).launch(*launch)

    sizes = windows[:, _VALUES:]
    np.subtract(sizes.cumsum(axis=0), sizes, out=sizes)
    values = aligned_rows(1, int(windows[-1, _VALUES]), dtype)
    offsets, hints = np.zeros(windows[-1, _OFFSETS], np.uint8), np.zeros((count + 1) * _HINTS, np.int32)
    fill_slices(settings.isa, FIELDS[dtype.char]).launch(*launch, data, values, offsets, hints)

    bounds = task_bounds(windows[:, _VALUES] + np.arange(count + 1) * WINDOW)
    arrays = {"bounds": bounds, "windows": windows, "widths": widths, "order": order}
    arrays |= {"hints": hints, "values": values, "offsets": offsets}
    parts: list[Format] = [Slices(dtype, len(bounds) - 1, values.size + rows, _Layout, arrays, rows=rows)]
    long_rows = np.flatnonzero(starts[1:] - starts[:-1] > limit)
    return [*parts, ListedRows(csr, long_rows, dtype)] if len(long_rows) else parts


class _Source:
    """The arguments that both packing kernels start with, and the rows of this task's window."""

    def __init__(self, task: Task) -> None:
        starts, self._columns = task.pointer(i64), task.pointer(i32)
        self.size, self._limit = task.integer(), task.integer()
        self.window = _Window(task.index, self.size, task.pointer(), task.pointer(), task.pointer())
        self._starts = starts + self.window.first

    def start(self, row: Int) -> Value:
        return self._starts[minimum(row, self.window.rows)]

    def length(self, row: Value) -> Value:
        """Zero past the last row, and for a row of the overflow."""
        length = self.start(row + 1) - self.start(row)
        return where(length > self._limit, 0, length)

    def column(self, entry: Value) -> Value:
        return self._columns[entry].to(i64)


@kernel
def survey_windows(task: Task, isa: Isa) -> None:
    """Sort each window's rows, and measure it."""
    source, keys = _Source(task), stack(i32, WINDOW)
    window, lowest, highest = source.window, Var(source.size - 1), Var(0)
    for row in loop(WINDOW):
        length = source.length(row)
        keys[row] = (length * WINDOW + (WINDOW - 1 - row)).to(i32)
        with when(length > 0):
            lowest.set(minimum(lowest, source.column(source.start(row))))
            highest.set(maximum(highest, source.column(source.start(row) + length - 1)))

    lanes = isa.lanes(i32)
    for row in loop(WINDOW):  # the keys are distinct, so a row's place is the number of greater ones
        greater = Var(isa.zeros(i32))
        for other in loop(0, WINDOW, lanes, unroll=4):
            greater.set(greater + (keys.load(other, lanes) > keys[row]).to(i32))
        window.order[fold_lanes(greater, lambda a, b: a + b)] = row.to(u8)

    values = Var(0)
    for number in loop(_SLICES):
        width = source.length(window.order[number * _SLICE].to(i64))
        window.widths[number] = width.to(i32)
        values.set(values + width * _SLICE)
    offset_bytes = where(highest - lowest <= u16.limits[1], 2, 4)
    window.words[_OFFSET_BYTES], window.words[_LOWEST_COLUMN] = offset_bytes, lowest
    window.words[_VALUES], window.words[_OFFSETS] = values, values * offset_bytes


@kernel
def fill_slices(task: Task, isa: Isa, field: Field) -> None:
    """Copy the entries into arrays of zeros. `hints` is a hash table of distant cache lines of x."""
    source, data = _Source(task), Numbers(task.pointer(), field)
    window, position = source.window, Var(0)
    values = Numbers(task.pointer(), field) + window.words[_VALUES]
    offsets, hints = task.pointer() + window.words[_OFFSETS], task.pointer(i32) + task.index * _HINTS
    lowest, offset_bytes = window.words[_LOWEST_COLUMN], window.words[_OFFSET_BYTES]
    for number in loop(_SLICES):
        for lane in loop(_SLICE):
            row = window.order[number * _SLICE + lane].to(i64)
            start = source.start(row)
            for k in loop(source.length(row)):
                place, column = position + k * _SLICE + lane, source.column(start + k)
                values[place] = data[start + k]
                for size in switch(offset_bytes, _OFFSET_TYPES):
                    offsets.cast(_OFFSET_TYPES[size])[place] = (column - lowest).to(_OFFSET_TYPES[size])
                with when(abs(column - window.first) > _NEAR):
                    hints[(column * field.bytes >> 6) & (_HINTS - 1)] = column.to(i32)
        position.set(position + window.widths[number].to(i64) * _SLICE)


@kernel
def multiply_slices(task: Task, isa: Isa, field: Field) -> None:
    lanes = isa.lanes(field.real)
    matrix, product = _Layout(task.pointer(i64)), Product(task, field, (lanes, 1))
    bounds, sums = matrix.bounds.cast(i64), Numbers(task.private, field)
    for number in loop(bounds[task.index], bounds[task.index + 1]):
        window = _Window(number, matrix.rows, matrix.windows, matrix.widths, matrix.order)
        values = Numbers(matrix.values, field) + window.words[_VALUES]
        offsets, next_hints = (
            matrix.offsets + window.words[_OFFSETS],
            matrix.hints.cast(i32) + (number + 1) * _HINTS,
        )
        for size in switch(window.words[_OFFSET_BYTES], _OFFSET_TYPES):
            _sum_window(window, values, offsets.cast(_OFFSET_TYPES[size]), next_hints, product, sums)
        whole = window.rows & -lanes
        for start, stop, step in ((0, whole, lanes), (whole, window.rows, 1)):
            for row in loop(start, stop, step):
                product.finish(window.first + row, sums.load(row, step))
    product.report()


def _sum_window(
    window: _Window, values: Numbers, offsets: Pointer, next_hints: Pointer, product: Product, sums: Numbers
) -> None:
    x, window_bytes = product.operand, WINDOW * values.field.bytes
    start, from_lowest = Var(0), x + window.words[_LOWEST_COLUMN]
    for number in loop(_SLICES):
        for k in range(0, _HINTS, _SLICES):  # no hardware prefetcher can guess these
            (x + next_hints[k + number].to(i64)).pointer.prefetch(level=2)
        x.prefetch(window.first + number * _SLICE, _SLICE, window_bytes + _NEAR * x.field.bytes, level=2)
        product.prefetch(window.first + number * _SLICE, _SLICE, window_bytes)
        total, stop = Sum(x.field, _SLICE), start + window.widths[number].to(i64) * _SLICE
        for position in loop(start, stop, _SLICE):
            values.prefetch(position, _SLICE, _AHEAD_BYTES, level=2)
            (offsets + position).offset_bytes(_AHEAD_BYTES // 4).prefetch(level=2)
            add_entries(total, values.load(position, _SLICE), from_lowest.pick(offsets + position, _SLICE))
        start.set(stop)
        for lane in range(_SLICE):
            sums[window.order[number * _SLICE + lane].to(i64)] = total.lane(lane)
