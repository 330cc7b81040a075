"""Copying a strided 2-D block into rows, converting on the way."""

from collections.abc import Callable
from typing import NamedTuple

from lanewise.isa import Isa
from lanewise.jit import (
    Int,
    Pointer,
    Value,
    chunks,
    loop,
    minimum,
    otherwise,
    transpose,
    when,
)

_LARGEST_SQUARE = 16


class Block(NamedTuple):
    first: Pointer
    row_stride_bytes: Value
    column_stride_bytes: Value

    def at(self, row: Int, column: Int) -> Pointer:
        return self.first.offset_bytes(row * self.row_stride_bytes + column * self.column_stride_bytes)

    def shifted(self, row: Int, column: Int) -> "Block":
        return self._replace(first=self.at(row, column))


def copy_block(
    isa: Isa,
    source: Block,
    rows: Value,
    columns: Value,
    target: Pointer,
    target_stride: Int,
    convert: Callable[[Value], Value],
) -> None:
    """Traces `target[row * target_stride + column] = convert(source[row, column])`."""
    element_bytes = source.first.type.bytes
    lanes = isa.vector_bytes // max(element_bytes, target.type.bytes)
    side = min(lanes, _LARGEST_SQUARE)

    def write(row: Value, column: Value, stored: Value, count: Value | None) -> None:
        target.store(row * target_stride + column, convert(stored), count)

    with when(source.column_stride_bytes == element_bytes):
        for row in loop(rows):
            first = source.at(row, 0)
            for column, rest in chunks(columns, lanes):
                write(row, column, first.load(column, lanes, rest), rest)
    with otherwise():
        with when((source.row_stride_bytes == element_bytes) & (rows >= side) & (columns >= side)):
            # The last square of each direction overlaps the one before, so none is partial.
            for column_step in loop(0, columns, side):
                column = minimum(column_step, columns - side)
                for row_step in loop(0, rows, side):
                    row = minimum(row_step, rows - side)
                    square = [source.at(row, column + n).load(0, side) for n in range(side)]
                    for n, vector in enumerate(transpose([convert(line) for line in square])):
                        target.store((row + n) * target_stride + column, vector)
        with otherwise():
            for row in loop(rows):
                for column, rest in chunks(columns, side):
                    stored = source.at(row, column).load_strided(source.column_stride_bytes, side, rest)
                    write(row, column, stored, rest)
