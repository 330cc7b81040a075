"""Cutting the outputs into boxes, and the patch of input that one box reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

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


def box_pixels(cuts: Sequence[Cut]) -> int:
    return math.prod(cut.outputs for cut in cuts)


def patch_pixels(cuts: Sequence[Cut]) -> int:
    return math.prod(cut.positions for cut in cuts)


def box_count(cuts: Sequence[Cut]) -> int:
    return math.prod(cut.boxes for cut in cuts)


def halved(cuts: Sequence[Cut]) -> list[Cut]:
    """With twice the boxes, along the axis where that repeats the least input."""

    def along(n: int) -> list[Cut]:
        boxes = min(2 * cuts[n].boxes, cuts[n].axis.outputs)
        return [*cuts[:n], cuts[n]._replace(boxes=boxes), *cuts[n + 1 :]]

    def cost(n: int) -> tuple[bool, float]:
        shortens_lines = n == len(cuts) - 1 and cuts[n].outputs < 2 * _SHORTEST_CUT_LINE
        return shortens_lines, patch_pixels(along(n)) / box_pixels(along(n))

    return along(min((n for n, cut in enumerate(cuts) if cut.outputs > 1), key=cost))
