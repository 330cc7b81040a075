"""From the number of an element to its place in memory."""

from collections.abc import Iterable
from typing import TypeAlias

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.dialect import Function, decorators, factory

Axes: TypeAlias = tuple[tuple[int, int], ...]
"""At least one size and stride in elements, innermost first."""


def joined(outermost_first: Iterable[tuple[int, int]]) -> Axes:
    """Axes that continue each other become one, since every further axis costs a division."""
    axes: list[tuple[int, int]] = []
    for size, stride in reversed([axis for axis in outermost_first if axis[0] != 1]):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        else:
            axes.append((size, stride))
    return tuple(axes) or ((1, 0),)


@factory
def locator(cuda: Cuda) -> Function:
    _, device = decorators(cuda)

    @device
    def locate(axes: Axes, number: int) -> int:
        offset = 0
        for axis in range(len(axes) - 1):
            size, stride = axes[axis]
            rest = number // size
            offset += (number - rest * size) * stride
            number = rest
        return offset + number * axes[-1][1]

    return locate
