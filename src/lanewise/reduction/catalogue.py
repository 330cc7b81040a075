"""For each named reduction: the reducer and result dtype that an input dtype gets."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.jit import Type, f32, f64, i32, i64, u64
from lanewise.operands.dtypes import FLOAT64, FLOATS, DType, stored_type
from lanewise.reduction.arguments import float_result, sum_result
from lanewise.reduction.elements import float_type
from lanewise.reduction.extremes import ArgExtreme, Extreme, NanExtreme
from lanewise.reduction.products import IntegerProduct, Product
from lanewise.reduction.reducer import Reducer
from lanewise.reduction.sums import IntegerSum, Mean, NanMean, Sum
from lanewise.reduction.variance import Variance


class Reduction(NamedTuple):
    reducer: Callable[[DType, DType], Reducer]
    """From the input's and the result's dtypes."""
    result: Callable[[DType], DType]
    """The default, from the input's dtype."""
    of_nothing: float | None
    """None where reducing nothing is an error."""


def own_type(dtype: DType) -> Type:
    return float_type(dtype) if dtype in FLOATS else stored_type(dtype)


def _adding_type(dtype: DType, result: DType) -> Type:
    """A step's sum of small integers is exact in f32."""
    return f64 if dtype in FLOATS and result == FLOAT64 else float_type(dtype)


def _sum(dtype: DType, result: DType, skips_nan: bool = False) -> Reducer:
    if result in FLOATS:
        return Sum(_adding_type(dtype, result), skips_nan and dtype in FLOATS)
    return IntegerSum(i32 if dtype.itemsize <= 2 else i64)


def _product(dtype: DType, result: DType) -> Reducer:
    return Product(float_type(dtype)) if result in FLOATS else IntegerProduct(i64)


def _mean(dtype: DType, result: DType, skips_nan: bool = False) -> Reducer:
    return (NanMean if skips_nan and dtype in FLOATS else Mean)(_adding_type(dtype, result))


def _variance(dtype: DType, result: DType, root: bool) -> Reducer:
    if dtype not in FLOATS and dtype.itemsize == 8:
        return Variance(i64 if dtype.kind == "i" else u64, root)
    return Variance(f32 if float_type(dtype, result) == f32 else f64, root)


def _extreme(family: type[Extreme], greatest: bool) -> Reduction:
    def reducer(dtype: DType, result: DType) -> Reducer:
        return (Extreme if family is NanExtreme and dtype not in FLOATS else family)(
            own_type(dtype), greatest
        )

    return Reduction(reducer, lambda dtype: np.dtype(np.intp) if family.needs_index else dtype, None)


REDUCTIONS = {
    "sum": Reduction(_sum, sum_result, 0),
    "nansum": Reduction(partial(_sum, skips_nan=True), sum_result, 0),
    "prod": Reduction(_product, sum_result, 1),
    "mean": Reduction(_mean, float_result, math.nan),
    "nanmean": Reduction(partial(_mean, skips_nan=True), float_result, math.nan),
    "var": Reduction(partial(_variance, root=False), float_result, math.nan),
    "std": Reduction(partial(_variance, root=True), float_result, math.nan),
    "min": _extreme(Extreme, greatest=False),
    "max": _extreme(Extreme, greatest=True),
    "nanmin": _extreme(NanExtreme, greatest=False),
    "nanmax": _extreme(NanExtreme, greatest=True),
    "argmin": _extreme(ArgExtreme, greatest=False),
    "argmax": _extreme(ArgExtreme, greatest=True),
}
