"""A user's `op(a, b)` as a tree that says what it computes, so that any back end can compile it."""

import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

Result = TypeVar("Result")

ARITHMETIC = ("add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum", "fmax", "fmin")
ON_FLOATS = ("divide", "sqrt")
ON_INTEGERS = ("floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor", "invert")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
LOGIC = ("logical_and", "logical_or", "logical_xor", "logical_not")
_BITWISE_AS_LOGIC = dict(zip(ON_INTEGERS[2:], LOGIC))
_ARITHMETIC_AS_LOGIC = {
    **dict.fromkeys(("add", "maximum", "fmax"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin"), "logical_and"),
}
_POWERS = {2: "square", 0.5: "sqrt"}
_MOST_NODES = 500
_ADVICE = "op may use arithmetic, comparisons, &, |, ^, ~, abs, np.maximum, np.minimum and np.where"


@dataclass(frozen=True)
class Expression:
    """A node is a number of the elements' type, or a truth value; `number` and `truth` convert between them.

    `operation` is one of those two, `a`, `b`, `constant`, `where`, or a ufunc from the lists above, with
    NumPy's meaning. Comparisons take numbers; logic and the condition of `where` take truth values.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    literal: str = ""
    """A constant's value. As text, NaN equals itself and the two zeros differ."""

    @property
    def is_truth(self) -> bool:
        return self.operation in (*COMPARISONS, *LOGIC, "truth")

    def evaluate(self, meanings: Mapping[str, Callable[..., Result]], a: Result, b: Result) -> Result:
        """`meanings` has a function for each operation; that of `constant` takes a Python number."""
        if self.operation == "constant":
            is_whole = self.literal.lstrip("-").isdecimal()
            return meanings["constant"](int(self.literal) if is_whole else float(self.literal))
        if not self.operands:
            return a if self.operation == "a" else b
        return meanings[self.operation](*(operand.evaluate(meanings, a, b) for operand in self.operands))

    def __repr__(self) -> str:
        arguments = f"({', '.join(map(repr, self.operands))})" if self.operands else ""
        return self.literal or self.operation + arguments


def as_element(name: str, given: object, dtype: np.dtype[Any]) -> int | float:
    """A number that `dtype` holds: any for a float, and exactly for an integer."""
    if np.ndim(given) or not isinstance(number := np.asarray(given).item(), numbers.Real):  # type: ignore[arg-type]
        raise TypeError(f"{name} must be a real number, not {given!r}")
    if dtype.kind not in "iub":
        if isinstance(number, int) and abs(number) > sys.float_info.max:
            raise ValueError(f"{name} is too large for a float; pass an infinity")
        return float(number)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= number <= high or number % 1:  # type: ignore[operator]
        raise ValueError(f"{name} is {given!r}, which {dtype} cannot hold; pass another, or a wider dtype")
    return int(number)  # type: ignore[call-overload,no-any-return]


class _Symbol(NDArrayOperatorsMixin):
    """Stands for an element while `op` runs."""

    def __init__(self, dtype: np.dtype[Any], expression: Expression, nodes: int = 1) -> None:
        if nodes > _MOST_NODES:
            raise ValueError(f"op takes more than {_MOST_NODES} operations; use a simpler one")
        self._dtype, self.expression, self.nodes = dtype, expression, nodes

    def _apply(self, operation: str, *operands: "_Symbol") -> "_Symbol":
        expression = Expression(operation, tuple(operand.expression for operand in operands))
        return _Symbol(self._dtype, expression, 1 + sum(operand.nodes for operand in operands))

    def number(self, given: object) -> "_Symbol":
        if not isinstance(given, _Symbol):
            literal = repr(as_element("a constant in op", given, self._dtype))
            return _Symbol(self._dtype, Expression("constant", literal=literal))
        return self._apply("number", given) if given.expression.is_truth else given

    def _truth(self, given: object) -> "_Symbol":
        is_truth = isinstance(given, _Symbol) and given.expression.is_truth
        return given if is_truth else self._apply("truth", self.number(given))  # type: ignore[return-value]

    def _is_truth(self, given: object) -> bool:
        if isinstance(given, _Symbol):
            return given.expression.is_truth or self._dtype.kind == "b"
        return isinstance(given, bool | np.bool_)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "_Symbol":
        name, is_integer = ufunc.__name__, self._dtype.kind in "iu"
        if method != "__call__" or options:
            raise TypeError(f"op calls np.{name} with options or by a method; {_ADVICE}")
        if all(map(self._is_truth, inputs)):
            if name == "absolute":
                return self
            name = _BITWISE_AS_LOGIC.get(name) or _ARITHMETIC_AS_LOGIC.get(name, name)
        if name == "isnan":
            name, inputs = "not_equal", inputs * 2
        elif name == "power" and isinstance(inputs[1], int | float) and inputs[1] in _POWERS:
            name, inputs = _POWERS[inputs[1]], inputs[:1]
        if name == "square":
            name, inputs = "multiply", inputs * 2
        if name in LOGIC:
            return self._apply(name, *map(self._truth, inputs))
        known = () if self._dtype.kind == "b" else (*ARITHMETIC, *(ON_INTEGERS if is_integer else ON_FLOATS))
        if name not in (*known, *COMPARISONS):
            raise TypeError(f"op uses np.{name}, which is not available on {self._dtype}; {_ADVICE}")
        return self._apply(name, *map(self.number, inputs))

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: object) -> "_Symbol":
        if function is not np.where or len(args) != 3:
            raise TypeError(f"op uses np.{function.__name__}; {_ADVICE}")
        chosen = self._apply("where", self._truth(args[0]), self.number(args[1]), self.number(args[2]))
        return self._truth(chosen) if all(map(self._is_truth, args[1:])) else chosen

    def _rebind(self, other: object) -> Any:
        """Like a number, a symbol never changes: Python then makes `a += b` into `a = a + b`."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _rebind
    __iand__ = __ior__ = __ixor__ = _rebind

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"op runs on many elements at once, so if, and, or, min and max do not work; {_ADVICE}"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(f"op runs on many elements at once, so it cannot make a Python number; {_ADVICE}")

    __index__ = __float__


def trace(op: Callable[[Any, Any], Any], dtype: np.dtype[Any]) -> Expression:
    """What `op` computes, as a number, on two elements of `dtype`."""
    if not callable(op):
        raise TypeError(f"op must be a function of two arguments, not {op!r}")
    a, b = _Symbol(dtype, Expression("a")), _Symbol(dtype, Expression("b"))
    result = op(a, b)
    if not isinstance(result, _Symbol):
        raise TypeError(f"op must return a value computed from its two arguments, not {result!r}")
    return a.number(result).expression
