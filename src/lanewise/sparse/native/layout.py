"""The sliced format, and the kernels that pack a CSR matrix into it.

Rows are taken in windows of 256. A window whose entries lie on a few diagonals stores just those, and needs
no column numbers. Any other is sliced ELLPACK: its rows are sorted by length and stored eight abreast, with
16-bit column offsets if they fit. Padding is zero. Rows over a length limit are left to an overflow.
"""

from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Record,
    Type,
    Value,
    Var,
    constant,
    fold_lanes,
    i32,
    i64,
    leave,
    loop,
    maximum,
    minimum,
    repeat_while,
    stack,
    switch,
    u8,
    u16,
    u32,
    when,
    where,
)
from lanewise.runtime import Task, kernel
from lanewise.sparse.native.numbers import Field, Numbers

WINDOW = 256
SLICE = 8
SLICES = WINDOW // SLICE
DIAGONAL, NARROW, WIDE = range(3)
OFFSET_TYPES = {NARROW: u16, WIDE: u32}

KIND, BASE, VALUES, OFFSET_BYTES = range(4)
"""The words that describe a window. BASE is its lowest column, or the row that has all its diagonals."""
WINDOW_WORDS = 4


def diagonal_height(field: Field) -> int:
    """How many rows of a diagonal window are stored abreast."""
    return 128 // field.real.bytes


class Window:
    """One window's description. VALUES and OFFSET_BYTES are sizes after the survey, and then starts."""

    def __init__(self, number: Value, rows: Value, words: Pointer, widths: Pointer, order: Pointer) -> None:
        self.first = number * WINDOW
        self.rows = minimum(WINDOW, rows - self.first)
        self.words = words.cast(i64) + number * WINDOW_WORDS
        self.widths = widths.cast(i32) + number * SLICES
        """The length of the longest row in each slice. A diagonal window has its one count first."""
        self.order = order.cast(u8) + self.first
        """The window's rows, longest first."""


class Sliced(Record):
    """What a product needs. The windows of task t run from bounds[t] to bounds[t + 1]."""

    rows: Value
    bounds: Pointer
    windows: Pointer
    widths: Pointer
    order: Pointer
    values: Pointer
    offsets: Pointer


class _Source:
    """The arguments that both kernels start with, and the rows of this task's window."""

    def __init__(self, task: Task, index: Type) -> None:
        starts, self._columns = task.pointer(index), task.pointer(index)
        self.size, self._limit = task.integer(), task.integer()
        self.window = Window(task.index, self.size, task.pointer(i64), task.pointer(i32), task.pointer(u8))
        self._starts = starts + self.window.first

    def start(self, row: Value) -> Value:
        return self._starts[minimum(row, self.window.rows)].to(i64)

    def length(self, row: Value) -> Value:
        """Zero past the last row, and for a row of the overflow."""
        length = self.start(row + 1) - self.start(row)
        return where(length > self._limit, 0, length)

    def column(self, entry: Value) -> Value:
        return self._columns[entry].to(i64)

    def seek_diagonal(self, cursor: Var, model: Value, count: Value, row: Value, entry: Value) -> Value:
        """Advance `cursor` among the model row's diagonals to an entry's. Returns whether it is there."""
        wanted, first = self.column(entry) - row + model, self.start(model)
        for _ in repeat_while(lambda: (cursor < count - 1) & (self.column(first + cursor) < wanted)):
            cursor.set(cursor + 1)
        return self.column(first + cursor) == wanted


@kernel
def survey(task: Task, isa: Isa, index: Type) -> None:
    """Choose each window's kind, sort its rows, and measure it."""
    source = _Source(task, index)
    window = source.window
    keys = stack(i32, WINDOW)
    lowest, highest, entries, top_key = Var(source.size), Var(0), Var(0), Var(0)
    for row in loop(WINDOW):
        length = source.length(row)
        key = length * WINDOW + (WINDOW - 1 - row)
        keys[row] = key.to(i32)
        top_key.set(maximum(top_key, key))
        entries.set(entries + length)
        with when(length > 0):
            lowest.set(minimum(lowest, source.column(source.start(row))))
            highest.set(maximum(highest, source.column(source.start(row) + length - 1)))

    longest, model = top_key // WINDOW, WINDOW - 1 - top_key % WINDOW
    with when(_lies_on_diagonals(source, model, longest, entries)):
        window.words[KIND], window.words[BASE] = DIAGONAL, model
        window.words[VALUES], window.words[OFFSET_BYTES] = longest * WINDOW, longest * 4
        window.widths[0] = longest.to(i32)
        leave()

    _sort_rows(isa, keys, window.order)
    values = Var(0)
    for number in loop(SLICES):
        width = source.length(window.order[number * SLICE].to(i64))
        window.widths[number] = width.to(i32)
        values.set(values + width * SLICE)
    narrow = highest - lowest <= u16.limits[1]
    window.words[KIND], window.words[BASE] = where(narrow, NARROW, WIDE), lowest
    window.words[VALUES], window.words[OFFSET_BYTES] = values, values * where(narrow, 2, 4)


def _lies_on_diagonals(source: _Source, model: Value, count: Value, entries: Value) -> Value:
    """Whether the longest row's diagonals hold every entry, are mostly full, and stay inside the matrix."""
    window = source.window
    fits = Var((window.rows == WINDOW) & (count > 0) & (count * WINDOW * 3 <= entries * 4))
    with when(fits):
        left, right = (source.column(source.start(model) + k) - model for k in (0, count - 1))
        fits.set((left >= 0) & (right + WINDOW <= source.size))
    row = Var(0)
    for _ in repeat_while(lambda: fits & (row < WINDOW)):
        cursor = Var(0)
        for k in loop(source.length(row)):
            fits.set(fits & source.seek_diagonal(cursor, model, count, row, source.start(row) + k))
        row.set(row + 1)
    return fits


def _sort_rows(isa: Isa, keys: Pointer, order: Pointer) -> None:
    """The keys are distinct, so a row's place is the number of greater ones."""
    lanes = isa.lanes(i32)
    for row in loop(WINDOW):
        greater = Var(isa.zeros(i32))
        for other in loop(0, WINDOW, lanes, unroll=4):
            greater.set(greater + (keys.load(other, lanes) > keys[row]).to(i32))
        order[fold_lanes(greater, lambda a, b: a + b)] = row.to(u8)


@kernel
def fill(task: Task, isa: Isa, index: Type, field: Field) -> None:
    """Copy the entries into arrays of zeros."""
    source = _Source(task, index)
    window = source.window
    data = Numbers(task.pointer(u8), field)
    values = Numbers(task.pointer(u8), field) + window.words[VALUES]
    offsets, base = task.pointer(u8) + window.words[OFFSET_BYTES], window.words[BASE]
    for kind in switch(window.words[KIND], (DIAGONAL, NARROW, WIDE)):
        if kind == DIAGONAL:
            _fill_diagonals(source, data, values, offsets.cast(i32), base)
        else:
            _fill_slices(source, data, values, offsets.cast(OFFSET_TYPES[kind]), base)


def _fill_diagonals(source: _Source, data: Numbers, values: Numbers, columns: Pointer, model: Value) -> None:
    """Each diagonal is named by its column in the window's first row."""
    count, height = source.window.widths[0].to(i64), diagonal_height(data.field)
    for k in loop(count):
        columns[k] = (source.column(source.start(model) + k) - model).to(i32)
    for row in loop(WINDOW):
        cursor, start = Var(0), source.start(row)
        lane = row & (height - 1)
        for k in loop(source.length(row)):
            source.seek_diagonal(cursor, model, count, row, start + k)
            values[(row - lane) * count + cursor * height + lane] = data[start + k]


def _fill_slices(source: _Source, data: Numbers, values: Numbers, offsets: Pointer, base: Value) -> None:
    window, position = source.window, Var(constant(i64, 0))
    for number in loop(SLICES):
        for lane in loop(SLICE):
            row = window.order[number * SLICE + lane].to(i64)
            start = source.start(row)
            for k in loop(source.length(row)):
                values[position + k * SLICE + lane] = data[start + k]
                offsets[position + k * SLICE + lane] = (source.column(start + k) - base).to(offsets.type)
        position.set(position + window.widths[number].to(i64) * SLICE)
