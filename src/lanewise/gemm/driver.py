"""One task of a product: pack what the block needs, run its tiles, finish each while it is in cache.

The tile, packing and epilogue routines are called by address, so one driver serves every dtype.
"""

from lanewise.epilogue.recipe import Slot
from lanewise.isa import Isa
from lanewise.jit import (
    Pointer,
    Record,
    Type,
    Value,
    Var,
    call,
    choose,
    i64,
    leave,
    loop,
    maximum,
    minimum,
    null,
    when,
    where,
)
from lanewise.operands.batches import batch_bases, take_position
from lanewise.runtime import Task, kernel

LEFT, RIGHT, COLUMN_TOTALS, POINTERS = range(len(Slot), len(Slot) + 4)
"""The kernel's pointer arguments, after the epilogue's."""


class Schedule(Record):
    rows: Value
    columns: Value
    depth: Value
    strips: Value
    strip_rows: Value
    taller_strips: Value
    """The first so many strips have one row more."""
    block_strips: Value
    block_columns: Value
    block_depth: Value
    split_depth: Value
    row_blocks: Value
    column_blocks: Value
    splits: Value
    sweep_columns: Value
    tile_columns: Value
    task_blocks: Value
    blocks: Value
    panel_columns: Value
    lanes: Value
    batch_table: Pointer
    tile: Value
    finish: Value
    epilogue_constants: Pointer
    pack_left: Value
    pack_right: Value
    """Each is null if the operand is read where it lies."""
    left_source: Pointer
    right_source: Pointer
    left_bytes: Value
    left_stride_bytes: Value
    """From row to row, as the tile reads them."""
    right_bytes: Value
    right_column_bytes: Value
    """From column to column; for panels, averaged over a panel."""
    right_depth_bytes: Value
    """From row to row of an operand that is read in place."""
    right_is_in_panels: Value
    right_stride_bytes: Value
    zero_point_bytes: Value
    sums_stride: Value
    sums_spread: Value
    """1 if each tile has its own place among the sums; 0 if all use the same one."""
    result_bytes: Value
    result_stride_bytes: Value
    direct_stride: Value
    """In elements, if the sums are the result as they are, so that tiles write them there. If not, 0."""
    first_fetching_strip: Value
    right_fetch_step: Value
    right_fetch_bytes: Value
    left_fetch_step: Value
    left_fetch_column_bytes: Value
    """These five are a `Prefetch`."""
    packed_left_offset: Value
    packed_right_offset: Value
    row_totals_offset: Value
    column_totals_offset: Value
    """These four are in the thread's scratch, which starts with the sums."""

    def first_row(self, strip: Value) -> Value:
        return strip * self.strip_rows + minimum(strip, self.taller_strips)


class _Block:
    def __init__(self, task: Task, schedule: Schedule, arguments: Pointer, sums: Type, number: Value) -> None:
        self.task, self.schedule, self.status = task, schedule, Var(0)
        s, index = schedule, Var(number)
        row_block, column_block, split = (
            take_position(index, n) for n in (s.row_blocks, s.column_blocks, s.splits)
        )
        self.bases = batch_bases(s.batch_table, index.get(), arguments, POINTERS)
        self.first_strip = row_block * s.block_strips
        self.end_strip = minimum(self.first_strip + s.block_strips, s.strips)
        self.row = s.first_row(self.first_strip)
        self.rows = s.first_row(self.end_strip) - self.row
        self.column = column_block * s.block_columns
        self.columns = minimum(s.block_columns, s.columns - self.column)
        self.start, self.end = split * s.split_depth, minimum((split + 1) * s.split_depth, s.depth)
        partial = task.shared.cast(sums) + (
            ((index * s.splits + split) * s.rows + self.row) * s.sums_stride + self.column
        )
        self.sums = choose(s.splits > 1, partial, task.private.cast(sums))
        self.row_totals = (task.private + s.row_totals_offset).cast(i64)
        packed_totals = (task.private + s.column_totals_offset).cast(i64)
        self.column_totals = choose(
            s.pack_right != 0, packed_totals, self.base(COLUMN_TOTALS).cast(i64) + self.column
        )
        self.matrix = index * s.splits + split

    def base(self, slot: int) -> Pointer:
        return Pointer(self.bases[slot])

    def _is_new(self, memo_word: int, place: Value) -> Value:
        """Whether this thread's scratch holds something else. With several depth blocks it always does."""
        s = self.schedule
        identity = self.matrix * (s.rows + s.columns) + place + 1
        is_new = (self.task.memo[memo_word] != identity) | (self.end - self.start > s.block_depth)
        self.task.memo[memo_word] = identity
        return is_new

    def left(self, k: Value, depth: Value) -> Pointer:
        s = self.schedule
        packed = self.task.private + s.packed_left_offset
        with when(s.pack_left != 0), when(self._is_new(0, self.row)):
            source = (s.left_source, self.base(LEFT), self.base(Slot.LEFT_SCALE), self.base(Slot.LEFT_ZERO))
            adds, stride = (k != self.start).to(i64), s.left_stride_bytes // s.left_bytes
            call(s.pack_left, *source, self.row, k, self.rows, depth, packed, self.row_totals, adds, stride)
        return choose(
            s.pack_left != 0, packed, self.base(LEFT) + (self.row * s.left_stride_bytes + k * s.left_bytes)
        )

    def right(self, k: Value, depth: Value) -> Pointer:
        s = self.schedule
        packed = self.task.private + s.packed_right_offset
        with when(s.pack_right != 0), when(self._is_new(1, self.column)):
            source = (
                s.right_source,
                self.base(RIGHT),
                self.base(Slot.RIGHT_SCALE),
                self.base(Slot.RIGHT_ZERO),
            )
            adds, stride = (k != self.start).to(i64), s.right_column_bytes // s.right_bytes * s.panel_columns
            call(
                s.pack_right,
                *source,
                k,
                self.column,
                depth,
                self.columns,
                packed,
                self.column_totals,
                adds,
                stride,
            )
        return choose(s.pack_right != 0, packed, self.base(RIGHT) + self.column * s.right_column_bytes)

    def multiply(self, k: Value) -> None:
        s = self.schedule
        depth = minimum(s.block_depth, self.end - k)
        left, right = self.left(k, depth), self.right(k, depth)
        for first in loop(0, self.columns, s.sweep_columns):
            end = minimum(first + s.sweep_columns, self.columns)
            for strip in loop(self.first_strip, self.end_strip):
                for column in loop(first, end, s.tile_columns):
                    self._tile(left, right, k, depth, strip, column)

    def _tile(
        self, left: Pointer, right: Pointer, k: Value, depth: Value, strip: Value, column: Value
    ) -> None:
        s = self.schedule
        row, rows = s.first_row(strip) - self.row, s.strip_rows + (strip < s.taller_strips).to(i64)
        columns = minimum(s.tile_columns, self.columns - column)
        whole_columns = (columns + s.lanes - 1) & -s.lanes
        depth_bytes = where(s.right_is_in_panels != 0, whole_columns * s.right_bytes, s.right_depth_bytes)
        strip_start = left + row * s.left_stride_bytes
        panel = right + (column * s.right_column_bytes + where(s.pack_right != 0, 0, k) * depth_bytes)
        is_last = k + depth == self.end

        # The last strips each fetch a part of the next panels; the others fetch the next strip.
        turn = strip - s.first_fetching_strip
        next_panel = where(
            is_last, s.sweep_columns * s.right_column_bytes - k * depth_bytes, depth * depth_bytes
        )
        next_strip = strip_start + (rows * s.left_stride_bytes + column * s.left_fetch_column_bytes)
        ahead = choose(turn >= 0, panel + (next_panel + turn * s.right_fetch_bytes), next_strip)
        ahead_step = where(turn >= 0, s.right_fetch_step, s.left_fetch_step)

        result = self.base(Slot.OUT) + (
            (self.row + row) * s.result_stride_bytes + (self.column + column) * s.result_bytes
        )
        is_direct = (s.direct_stride != 0) & (columns == whole_columns)
        sums = self.sums + (row * s.sums_stride + column) * s.sums_spread
        call(
            s.tile, strip_start, s.left_stride_bytes, panel, s.right_stride_bytes, depth, rows, columns,
            choose(is_direct, result.cast(sums.type), sums), where(is_direct, s.direct_stride, s.sums_stride),
            (k != self.start).to(i64),
            self.base(Slot.RIGHT_ZERO) + (self.column + column) * s.zero_point_bytes, ahead, ahead_step,
        )  # fmt: skip
        with when(is_last & (s.splits == 1) & ~is_direct):
            status = call(
                s.finish, s.epilogue_constants, self.bases, sums, s.sums_stride, self.row + row,
                self.column + column, rows, columns, self.row_totals + row, self.column_totals + column,
            )  # fmt: skip
            self.status.set(self.status | status)


def _add_splits(task: Task, isa: Isa, s: Schedule, arguments: Pointer, type: Type) -> Value:
    """The second phase: one row's partial sums, added in order, then finished."""
    batch, row, lanes = task.index // s.rows, task.index % s.rows, isa.lanes(type)
    sums = task.shared.cast(type) + (batch * s.splits * s.rows + row) * s.sums_stride
    for split in loop(1, s.splits):
        for column in loop(0, s.columns, lanes):
            sums.store(
                column, sums.load(column, lanes) + sums.load(split * s.rows * s.sums_stride + column, lanes)
            )
    bases = batch_bases(s.batch_table, batch, arguments, POINTERS)
    return call(s.finish, s.epilogue_constants, bases, sums, 0, row, 0, 1, s.columns, null(), null())


@kernel
def multiply_blocks(task: Task, isa: Isa, sums: Type) -> None:
    schedule, arguments = task.record(Schedule), task.pointers(POINTERS)
    if sums.is_float:
        with when(task.phase == 1):
            leave(_add_splits(task, isa, schedule, arguments, sums))
    first, status = task.index * schedule.task_blocks, Var(0)
    for number in loop(first, minimum(first + schedule.task_blocks, schedule.blocks)):
        block = _Block(task, schedule, arguments, sums, number)
        # An empty sum still takes one pass, to write its zeros.
        for k in loop(block.start, maximum(block.end, 1), schedule.block_depth):
            block.multiply(k)
        status.set(status | block.status)
    leave(status)
