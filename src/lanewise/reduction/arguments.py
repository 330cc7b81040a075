"""Checks that the functions of this family share."""

import numbers
import operator
from typing import Any

import numpy as np

from lanewise.operands.dtypes import FLOAT64, FLOATS, Array, DType, is_real
from lanewise.operands.intake import as_array
from lanewise.operands.quantized import Quantized


def real_values(name: str, given: object) -> Array:
    return given.dequantize() if isinstance(given, Quantized) else as_array(name, given)


def as_integer(name: str, given: Any) -> int:
    try:
        if not isinstance(given, bool):
            return operator.index(given)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, not {given!r}")


def as_finite(name: str, given: Any) -> float:
    if not isinstance(given, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {given!r}")
    if not -1e308 < given < 1e308:  # type: ignore[operator]
        raise ValueError(f"{name} must be finite, not {given}")
    return float(given)


def as_axis(axis: object, rank: int) -> int:
    number = as_integer("axis", axis)
    if not -rank <= number < rank:
        raise np.exceptions.AxisError(number, rank)
    return number % rank


def as_axes(axis: object, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    if not isinstance(axis, tuple):
        number = as_axis(axis, max(rank, 1))  # NumPy lets a scalar have an axis 0
        return (number,) if rank else ()
    axes = sorted(as_axis(each, rank) for each in axis)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}, which names an axis twice")
    return tuple(axes)


def as_numpy_dtype(given: Any) -> DType:
    try:
        dtype: DType = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"dtype must be a NumPy dtype, not {given!r}") from None
    return dtype


def as_result_dtype(given: Any) -> DType:
    dtype = as_numpy_dtype(given)
    if not is_real(dtype) or not dtype.isnative:
        raise TypeError(f"dtype is {dtype}; use float64, float32, float16, bfloat16, an integer or bool")
    return dtype


def float_result(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else FLOAT64


def sum_result(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else np.dtype(np.uint if dtype.kind == "u" else np.int_)


def needs_cast(dtype: DType, result: DType) -> bool:
    """Whether a sum in `result` differs from a wide sum converted at the end: NumPy casts each element."""
    return result not in FLOATS and dtype != result and (dtype in FLOATS or result.kind == "b")
