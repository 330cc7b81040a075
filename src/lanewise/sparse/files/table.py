"""Reads lines of numbers quickly, and says exactly what is wrong with one that is not."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import TextIO

import numpy as np

from lanewise.sparse.backend import Array

LONGEST_LINE = 1 << 20
_FORTRAN_EXPONENTS = str.maketrans("Dd", "EE")


class LineError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


@dataclass(frozen=True)
class Chunk:
    numbers: Array
    lines: Array
    """The line number of each row of `numbers`."""

    def refuse(self, bad: Array, cause: str) -> None:
        """Raise at the first bad row. `cause` may show that row's numbers as {0}, {1} and so on."""
        if bad.any():
            row = int(np.argmax(bad))
            raise LineError(int(self.lines[row]), cause.format(*(f"{n:.15g}" for n in self.numbers[row])))


def without_comment(line: str) -> str:
    return line.partition("%")[0].strip()


def _read_line(text: TextIO, number: int) -> str:
    line = text.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise LineError(number, f"longer than the limit of {LONGEST_LINE:,} characters")
    return line


def header_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. The file must have as many as are asked for."""
    for number in count(1):
        line = _read_line(text, number)
        if not line:
            raise LineError(
                number, "the file ends before its header does" if number > 1 else "the file is empty"
            )
        if "\0" in line:
            raise LineError(
                number, "this is not UTF-8 text; unpack an archive first, and save UTF-16 as UTF-8"
            )
        if line.strip():
            yield number, line.strip()


def read_chunks(text: TextIO, lines_read: int, fields: tuple[str, ...]) -> Iterator[Chunk]:
    """The rest of a file, which has one finite number a line for each field. % starts a comment."""
    while block := text.read(LONGEST_LINE):
        block += _read_line(text, lines_read + block.count("\n") + 1)
        lines = block.removesuffix("\n").translate(_FORTRAN_EXPONENTS).split("\n")
        numbers = _parse(lines, len(fields))
        if numbers is None:
            raise _diagnose(block.split("\n"), lines_read, fields)
        filled = np.arange(len(lines))
        if len(numbers) < len(lines):
            filled = np.flatnonzero([bool(without_comment(line)) for line in lines])
        if len(numbers):
            yield Chunk(numbers, filled + lines_read + 1)
        lines_read += len(lines)


def _parse(lines: list[str], width: int) -> Array | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # for lines without any data
        try:
            numbers = np.loadtxt(lines, comments="%", ndmin=2)
        except ValueError:
            return None
    return numbers if not len(numbers) or (numbers.shape[1] == width and np.isfinite(numbers).all()) else None


def _diagnose(lines: list[str], lines_read: int, fields: tuple[str, ...]) -> LineError:
    while len(lines) > 1:
        half = len(lines) // 2
        if _parse([line.translate(_FORTRAN_EXPONENTS) for line in lines[:half]], len(fields)) is None:
            lines = lines[:half]
        else:
            lines, lines_read = lines[half:], lines_read + half
    words = without_comment(lines[0]).split()
    expected = ", ".join(fields) + (", separated by spaces" if len(fields) > 1 else " alone")
    cause = f"expected {expected}, but found {' '.join(words)[:60]!r}"
    if len(words) == len(fields):
        word = next((w for w in words if _parse([w.translate(_FORTRAN_EXPONENTS)], 1) is None), words[0])[:40]
        if re.fullmatch(r"[-+]?[\d.]*,\d+([eEdD][-+]?\d+)?", word):
            cause = f"{word!r} has a decimal comma; write a point, and no separator of thousands"
        else:
            cause = f"{word!r} is not a finite number"
    return LineError(lines_read + 1, cause)
