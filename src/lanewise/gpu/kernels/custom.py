"""A user's traced `op` as a device function."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise.gpu.binding import Cuda
from lanewise.gpu.kernels.dialect import Decorator, Function, decorators
from lanewise.operands.dtypes import DType
from lanewise.operands.expression import Expression


def _operations(dtype: DType) -> dict[str, Callable[..., Any]]:
    """With NumPy's meanings."""
    element: Any = dtype.type
    zero, is_signed = element(0), dtype.kind == "i"

    def floor_divide(x: Any, y: Any) -> Any:
        if y == zero:
            return zero
        return element(-x) if is_signed and y == -1 else element(x // y)  # the least integer over -1 wraps

    def remainder(x: Any, y: Any) -> Any:
        return zero if y == zero or (is_signed and y == -1) else element(x % y)

    return {
        "number": lambda x: element(x),
        "truth": lambda x: x != zero,
        "where": lambda condition, x, y: x if condition else y,
        "add": lambda x, y: element(x + y),
        "subtract": lambda x, y: element(x - y),
        "multiply": lambda x, y: element(x * y),
        "negative": lambda x: element(-x),
        "absolute": lambda x: element(abs(x)),
        "maximum": lambda x, y: x if (x > y) | (x != x) else y,
        "minimum": lambda x, y: x if (x < y) | (x != x) else y,
        "fmax": lambda x, y: x if (x > y) | (y != y) else y,
        "fmin": lambda x, y: x if (x < y) | (y != y) else y,
        "divide": lambda x, y: x / y,
        "sqrt": lambda x: math.sqrt(x),
        "floor_divide": floor_divide,
        "remainder": remainder,
        "bitwise_and": lambda x, y: element(x & y),
        "bitwise_or": lambda x, y: element(x | y),
        "bitwise_xor": lambda x, y: element(x ^ y),
        "invert": lambda x: element(~x),
        "less": lambda x, y: x < y,
        "less_equal": lambda x, y: x <= y,
        "greater": lambda x, y: x > y,
        "greater_equal": lambda x, y: x >= y,
        "equal": lambda x, y: x == y,
        "not_equal": lambda x, y: x != y,
        "logical_and": lambda x, y: x & y,
        "logical_or": lambda x, y: x | y,
        "logical_xor": lambda x, y: x != y,
        "logical_not": lambda x: not x,
    }


def _compose(device: Decorator, operation: Function, *operands: Function) -> Function:
    if len(operands) == 1:
        (f,) = operands
        return device(lambda a, b: operation(f(a, b)))
    if len(operands) == 2:
        f, g = operands
        return device(lambda a, b: operation(f(a, b), g(a, b)))
    f, g, h = operands
    return device(lambda a, b: operation(f(a, b), g(a, b), h(a, b)))


def custom_function(cuda: Cuda, op: Expression, dtype: DType) -> Function:
    """Every node of the tree becomes a function of `a` and `b`."""
    _, device = decorators(cuda)

    def constant(number: float) -> Function:
        value = dtype.type(number)
        return device(lambda a, b: value)

    meanings = {name: partial(_compose, device, device(f)) for name, f in _operations(dtype).items()}
    return op.evaluate(meanings | {"constant": constant}, device(lambda a, b: a), device(lambda a, b: b))
