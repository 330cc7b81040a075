"""Cutting the outputs into boxes, and the patch of input that one box reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.convolution.problem import Problem
from lanewise.operands.dtypes import Array
from lanewise.operands.windows import Axis

_SHORTEST_CUT_LINE = 96
"""Tiles cannot span the ends of cut lines, so shorter ones are cut last."""


class Cut(NamedTuple):
    """One axis of the outputs, in `boxes` nearly equal parts.

    A patch holds one band of evenly spaced inputs. If that would be mostly gaps, each tap has its own.
    """

    axis: Axis
    boxes: int = 1

    @property
    def outputs(self) -> int:
        """Of the largest box."""
        return -(-self.axis.outputs // self.boxes)

    @property
    def bands(self) -> int:
        axis = self.axis
        one_band = ((self.outputs - 1) * axis.stride + axis.span - 1) // math.gcd(
            axis.stride, axis.dilation
        ) + 1
        return 1 if one_band <= axis.taps * self.outputs else axis.taps

    @property
    def spacing(self) -> int:
        """The inputs from one position of a band to the next."""
        axis = self.axis
        return axis.stride if self.bands == axis.taps else math.gcd(axis.stride, axis.dilation)

    @property
    def positions_per_output(self) -> int:
        return self.axis.stride // self.spacing

    @property
    def band_length(self) -> int:
        halo = 0 if self.bands > 1 else (self.axis.span - 1) // self.spacing
        return (self.outputs - 1) * self.positions_per_output + halo + 1

    @property
    def positions_per_tap(self) -> int:
        return self.band_length if self.bands > 1 else self.axis.dilation // self.spacing

    @property
    def positions(self) -> int:
        return self.bands * self.band_length

    def tap_positions(self) -> Array:
        return np.arange(self.axis.taps) * self.positions_per_tap


def whole_cuts(problem: Problem) -> list[Cut]:
    """Along batch, depth, height and width."""
    return [
        Cut(axis._replace(taps=axis.taps or 1))
        for axis in (Axis(problem.batch, problem.batch), *problem.axes)
    ]


def joined_axes(problem: Problem, cuts: Sequence[Cut]) -> int:
    """So many axes outward of the width continue a box's lines, in every array of the epilogue."""
    pixels = 1
    for n in (2, 1, 0):
        pixels *= cuts[n + 1].axis.outputs
        is_even = all(
            strides[n] == pixels * problem.pixel_stride(slot) for slot, (_, strides) in problem.slots.items()
        )
        if cuts[n + 1].boxes > 1 or not (is_even or cuts[n].axis.outputs == 1):
            return 2 - n
    return 3


def box_pixels(cuts: Sequence[Cut]) -> int:
    return math.prod(cut.outputs for cut in cuts)


def patch_pixels(cuts: Sequence[Cut]) -> int:
    return math.prod(cut.positions for cut in cuts)


def box_count(cuts: Sequence[Cut]) -> int:
    return math.prod(cut.boxes for cut in cuts)


def halved(cuts: Sequence[Cut], shortest_line: int = 1) -> list[Cut]:
    """With twice the boxes, along the axis where that repeats the least input; or the same cuts."""

    def along(n: int) -> list[Cut]:
        boxes = min(2 * cuts[n].boxes, cuts[n].axis.outputs)
        return [*cuts[:n], cuts[n]._replace(boxes=boxes), *cuts[n + 1 :]]

    def cost(n: int) -> tuple[bool, float]:
        shortens_lines = n == 3 and cuts[n].outputs < 2 * _SHORTEST_CUT_LINE
        return shortens_lines, patch_pixels(along(n)) / box_pixels(along(n))

    possible = [n for n, cut in enumerate(cuts) if cut.outputs > 1]
    possible = [n for n in possible if n < 3 or cuts[n].axis.outputs // along(n)[n].boxes >= shortest_line]
    return along(min(possible, key=cost)) if possible else list(cuts)
