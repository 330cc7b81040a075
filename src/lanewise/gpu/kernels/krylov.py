"""The sparse product and the fused vector passes of CG and GMRES.

`vectors` has a row for each slot. A kernel that sums leaves a pair for each block in `partials`.
"""

from typing import Any, NamedTuple

import numpy as np

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.blocks import block_reducer, shuffler
from lanewise.gpu.kernels.dialect import Function, decorators, factory
from lanewise.operands.dtypes import DType

NO_SLOT = -1


class Kernels(NamedTuple):
    product: Function
    dots: Function
    combine: Function
    update_residual: Function
    update_direction: Function
    multiply: Function
    gather: Function
    clear: Function


class _Arithmetic(NamedTuple):
    scaled: Function
    conjugate: Function
    real_dot: Function


@factory
def _arithmetic(cuda: Cuda, dtype: DType) -> _Arithmetic:
    _, device = decorators(cuda)
    scaled = device(lambda x, vectors, scale, i: x if scale == NO_SLOT else vectors[scale, i] * x)
    if dtype.kind == "c":
        real_dot = device(lambda x, y: x.real * y.real + x.imag * y.imag)
        return _Arithmetic(scaled, device(lambda x: complex(x.real, -x.imag)), real_dot)
    return _Arithmetic(scaled, device(lambda x: x), device(lambda x, y: x * y))


@factory
def _summer(cuda: Cuda, dtype: DType, warp_size: int, pairs: bool) -> Function:
    _, device = decorators(cuda)
    add = device(lambda a, b: (a[0] + b[0], a[1] + b[1]))
    reduce_block = block_reducer(cuda, (dtype.type(0), dtype.type(0)), add, warp_size, pairs=pairs)

    @device
    def leave_sums(partials: Any, first: Any, second: Any) -> None:
        sums = reduce_block((first, second))
        if cuda.threadIdx.x == 0:
            partials[cuda.blockIdx.x, 0], partials[cuda.blockIdx.x, 1] = sums

    return leave_sums


def _product(cuda: Cuda, dtype: DType, warp_size: int) -> Function:
    kernel, _ = decorators(cuda)
    real = np.finfo(dtype).dtype
    scaled, _, real_dot = _arithmetic(cuda, dtype)
    shuffle, leave_sum = shuffler(cuda, dtype), _summer(cuda, real, warp_size, pairs=False)
    zero, real_zero = dtype.type(0), real.type(0)

    @kernel
    def product(
        vectors: Any,
        starts: Any,
        columns: Any,
        values: Any,
        numbers: Any,
        lane_bits: int,
        operand: Any,
        source: int,
        target: int,
        scale: int,
        partials: Any,
    ) -> None:
        """`2 ** lane_bits` lanes share a row. With row `numbers`, the result adds to the target."""
        rows, lanes, dot = starts.size - 1, 1 << lane_bits, real_zero
        lane, row_in_block = cuda.threadIdx.x & (lanes - 1), cuda.threadIdx.x >> lane_bits
        rows_per_block = cuda.blockDim.x >> lane_bits
        # All threads of a block go round equally often, as the shuffles need.
        for first in range(cuda.blockIdx.x * rows_per_block, rows, cuda.gridDim.x * rows_per_block):
            row, total = first + row_in_block, zero
            if row < rows:
                entry, stop = starts[row] + lane, starts[row + 1]
                while entry < stop:
                    at = np.uint64(entry)
                    total += values[at] * operand[np.uint32(columns[at])]
                    entry += lanes
            for step in range(lane_bits):
                total += shuffle(total, 1 << step)
            if row < rows and lane == 0:
                i = numbers[row] if numbers.size else row
                total = scaled(total, vectors, scale, i)
                dot += real_dot(vectors[source, i], total)
                vectors[target, i] = vectors[target, i] + total if numbers.size else total
        leave_sum(partials, dot, real_zero)

    return product


def _summing_passes(cuda: Cuda, dtype: DType, warp_size: int) -> tuple[Function, ...]:
    kernel, _ = decorators(cuda)
    real = np.finfo(dtype).dtype
    scaled, conjugate, real_dot = _arithmetic(cuda, dtype)
    leave_sums, leave_real_sums = (_summer(cuda, kind, warp_size, pairs=True) for kind in (dtype, real))
    leave_real_sum = _summer(cuda, real, warp_size, pairs=False)
    zero, real_zero = dtype.type(0), real.type(0)

    @kernel
    def dots(vectors: Any, rows: int, start: int, count: int, first: int, second: int, partials: Any) -> None:
        """Blocks that run together take the same rows of different slots, and find the two others cached."""
        part, slot = cuda.blockIdx.x // count, start + cuda.blockIdx.x % count
        with_first, with_second = zero, zero
        for i in range(part * cuda.blockDim.x + cuda.threadIdx.x, rows, cuda.gridsize(1) // count):
            x = conjugate(vectors[slot, i])
            with_first += x * vectors[first, i]
            with_second += x * vectors[second, i]
        leave_sums(partials, with_first, with_second)

    @kernel
    def combine(
        vectors: Any, rows: int, target: int, keep: Any, start: int, count: int, weights: Any, partials: Any
    ) -> None:
        square = real_zero
        for i in range(cuda.grid(1), rows, cuda.gridsize(1)):
            total = zero if keep == real_zero else keep * vectors[target, i]
            for k in range(count):
                total += weights[k] * vectors[start + k, i]
            vectors[target, i] = total
            square += real_dot(total, total)
        leave_real_sum(partials, square, real_zero)

    @kernel
    def update_residual(
        vectors: Any, rows: int, r: int, q: int, alpha: Any, scale: int, partials: Any
    ) -> None:
        square, rho = real_zero, real_zero
        for i in range(cuda.grid(1), rows, cuda.gridsize(1)):
            residual = vectors[r, i] - alpha * vectors[q, i]
            square += real_dot(residual, residual)
            rho += real_dot(residual, scaled(residual, vectors, scale, i))
            vectors[r, i] = residual
        leave_real_sums(partials, square, rho)

    return dots, combine, update_residual


def _plain_passes(cuda: Cuda, dtype: DType) -> tuple[Function, ...]:
    kernel, _ = decorators(cuda)
    scaled, zero = _arithmetic(cuda, dtype).scaled, dtype.type(0)

    @kernel
    def update_direction(
        vectors: Any, rows: int, x: int, p: int, z: int, alpha: Any, beta: Any, scale: int
    ) -> None:
        for i in range(cuda.grid(1), rows, cuda.gridsize(1)):
            direction, fresh = vectors[p, i], scaled(vectors[z, i], vectors, scale, i)
            vectors[x, i] += alpha * direction
            vectors[p, i] = fresh + beta * direction

    @kernel
    def multiply(vectors: Any, rows: int, source: int, target: int, scale: int) -> None:
        for i in range(cuda.grid(1), rows, cuda.gridsize(1)):
            vectors[target, i] = vectors[scale, i] * vectors[source, i]

    @kernel
    def gather(vectors: Any, source: int, wanted: Any, sent: Any) -> None:
        for i in range(cuda.grid(1), wanted.size, cuda.gridsize(1)):
            sent[i] = vectors[source, wanted[i]]

    @kernel
    def clear(vectors: Any, rows: int) -> None:
        for i in range(cuda.grid(1), rows, cuda.gridsize(1)):
            for slot in range(len(vectors)):
                vectors[slot, i] = zero

    return update_direction, multiply, gather, clear


@factory
def kernels(cuda: Cuda, dtype: DType, warp_size: int) -> Kernels:
    """Numba compiles each at its first launch."""
    passes = *_summing_passes(cuda, dtype, warp_size), *_plain_passes(cuda, dtype)
    return Kernels(_product(cuda, dtype, warp_size), *passes)
