"""A thread for each window of a pool, in the order of the result's memory."""

from typing import Any

import numpy as np

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.dialect import Function, decorators, factory
from lanewise.gpu.kernels.indexing import Axes, locator
from lanewise.gpu.kernels.reducers import NO_INDEX, Reducer, State, element_reader, rules_of
from lanewise.operands.windows import Axis, Shape


@factory
def _placer(cuda: Cuda) -> Function:
    _, device = decorators(cuda)

    @device
    def place(axis: Axis, number: int, counts_padding: int) -> tuple[int, int, int, int]:
        """Returns the number without this axis, the inputs' start and stop, and the taps that count."""
        rest = number // axis.outputs
        origin = (number - rest * axis.outputs) * axis.stride - axis.before
        start = origin if origin >= 0 else origin % axis.dilation
        end = origin + (axis.taps - 1) * axis.dilation + 1
        stop = min(end, axis.inputs)
        counted = min(end, axis.inputs + axis.after) - origin if counts_padding else stop - start
        return rest, start, stop, max(counted + axis.dilation - 1, 0) // axis.dilation

    return place


@factory
def pool_windows(cuda: Cuda, reducer: Reducer) -> Function:
    """`channels` is the size and stride of an axis inside the spatial ones, and `images` those outside."""
    kernel, device = decorators(cuda)
    identity, lift, merge, finish = rules_of(cuda, reducer)
    locate, place, decode = locator(cuda), _placer(cuda), element_reader(cuda, reducer)

    def write_value(targets: Any, i: int, state: State, count: int) -> None:
        targets[0][i] = finish(state, count)

    def write_value_and_index(targets: Any, i: int, state: State, count: int) -> None:
        targets[0][i] = finish(state, count)
        targets[1][i] = -1 if state[1] == NO_INDEX else state[1]

    write = device(write_value_and_index if reducer.needs_index else write_value)

    @kernel
    def pool_windows(
        source: Any,
        first: int,
        images: Axes,
        channels: Shape,
        axes: tuple[Axis, Axis, Axis],
        strides: Shape,
        counts_padding: int,
        targets: Any,
    ) -> None:
        i = cuda.grid(1)
        if i < targets[0].size:
            depth, height, width = axes
            pixel = i // channels[0]
            row, left, right, columns = place(width, pixel, counts_padding)
            plane, top, bottom, rows = place(height, row, counts_padding)
            image, front, back, planes = place(depth, plane, counts_padding)
            origin = first + locate(images, image) + (i - pixel * channels[0]) * channels[1]
            # A `range` with a step would divide to find its length.
            state, z = identity, front
            while z < back:
                y = top
                while y < bottom:
                    x = left
                    while x < right:
                        at = np.uint64(origin + z * strides[0] + y * strides[1] + x * strides[2])
                        index = (z * height.inputs + y) * width.inputs + x
                        state = merge(state, lift(decode(source[at]), index))
                        x += width.dilation
                    y += height.dilation
                z += depth.dilation
            write(targets, i, state, max(planes * rows * columns, 1))

    return pool_windows
