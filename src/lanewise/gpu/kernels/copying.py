"""Copies a dense result to a view with any strides."""

from typing import Any

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.dialect import Function, decorators, factory
from lanewise.gpu.kernels.indexing import Axes, locator


@factory
def scatter(cuda: Cuda) -> Function:
    kernel, _ = decorators(cuda)
    locate = locator(cuda)

    @kernel
    def scatter(source: Any, target: Any, first: int, axes: Axes) -> None:
        i = cuda.grid(1)
        if i < source.size:
            target[first + locate(axes, i)] = source[i]

    return scatter
