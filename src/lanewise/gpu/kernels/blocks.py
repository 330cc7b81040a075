"""Merges one state from each thread of a block."""

from typing import Any

import numpy as np

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.dialect import THREADS, WHOLE_WARP, Function, decorators, factory
from lanewise.gpu.kernels.reducers import State
from lanewise.operands.dtypes import DType


@factory
def shuffler(cuda: Cuda, dtype: DType) -> Function:
    """`shfl_down_sync` for any dtype. By itself it takes only signed integers and floats of 4 or 8 bytes."""
    _, device = decorators(cuda)
    element: Any = dtype.type
    carrier: Any = element if dtype.kind == "f" else np.int64 if dtype.itemsize == 8 else np.int32

    def shuffle_parts(x: Any, distance: int) -> Any:
        real = cuda.shfl_down_sync(WHOLE_WARP, x.real, distance)
        return complex(real, cuda.shfl_down_sync(WHOLE_WARP, x.imag, distance))

    if dtype.kind == "c":
        return device(shuffle_parts)
    return device(lambda x, distance: element(cuda.shfl_down_sync(WHOLE_WARP, carrier(x), distance)))


def block_reducer(cuda: Cuda, identity: State, merge: Function, warp_size: int, *, pairs: bool) -> Function:
    """Thread 0 gets the total. The block is a whole number of warps, and calls it once.

    Without `pairs`, the second field of a state is unused.
    """
    _, device = decorators(cuda)
    first_type, second_type = map(type, identity)
    shuffle_first, shuffle_second = (shuffler(cuda, field.dtype) for field in identity)
    if not pairs:
        shuffle_second = device(lambda x, distance: x)
    most_warps = THREADS // warp_size
    halvings, last_halvings = warp_size.bit_length() - 1, most_warps.bit_length() - 1

    @device
    def reduce_lanes(state: State, halvings: int) -> State:
        for step in range(halvings):
            distance = 1 << (halvings - 1 - step)
            state = merge(state, (shuffle_first(state[0], distance), shuffle_second(state[1], distance)))
        return state

    @device
    def reduce_block(state: Any) -> Any:
        firsts = cuda.shared.array(most_warps, first_type)
        seconds = cuda.shared.array(most_warps, second_type)
        state = reduce_lanes(state, halvings)
        warps = cuda.blockDim.x // warp_size
        if warps > 1:
            warp, lane = cuda.threadIdx.x // warp_size, cuda.threadIdx.x % warp_size
            if lane == 0:
                firsts[warp], seconds[warp] = state
            cuda.syncthreads()
            if warp == 0:
                staged = (firsts[lane], seconds[lane]) if lane < warps else identity
                state = reduce_lanes(staged, last_halvings)
        return state

    return reduce_block
