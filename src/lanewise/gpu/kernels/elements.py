"""Converts between an element as it is stored and the type that a kernel computes in."""

from typing import Any

import numpy as np

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.dialect import Function, decorators, factory
from lanewise.operands.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8, DType


def stored_dtype(dtype: DType) -> DType:
    """bfloat16 travels as its bits, because Numba's own links a C++ library into each kernel."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else UINT8 if dtype.kind == "b" else dtype


def own_working_dtype(dtype: DType) -> DType:
    """The narrowest that holds every element and has arithmetic."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else stored_dtype(dtype)


@factory
def decoder(cuda: Cuda, dtype: DType, working: DType) -> Function:
    _, device = decorators(cuda)
    convert = working.type

    def from_bfloat16(bits: Any) -> Any:
        word = cuda.local.array(1, np.uint32)
        word[0] = bits << 16
        return convert(word.view(np.float32)[0])

    if dtype == BFLOAT16:
        return device(from_bfloat16)
    return device((lambda x: convert(x != 0)) if dtype.kind == "b" else lambda x: convert(x))


@factory
def encoder(cuda: Cuda, dtype: DType) -> Function:
    """Floats round to nearest, and integers wrap."""
    _, device = decorators(cuda)
    convert = stored_dtype(dtype).type

    def to_bfloat16(x: Any) -> Any:
        single = cuda.local.array(1, np.float32)
        single[0] = x
        bits = np.int64(single.view(np.uint32)[0])
        return convert((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if x == x else 0x7FC0)

    if dtype == BFLOAT16:
        return device(to_bfloat16)
    if dtype.kind == "b":
        return device(lambda x: convert(bool(x)))
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return device(lambda x: convert(np.int64(x)))
    return device(lambda x: convert(x))
