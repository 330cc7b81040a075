"""The reducer for a user's own `op`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from lanewise.jit import Type, Value, boolean, constant, sqrt, where
from lanewise.operands.expression import Expression
from lanewise.reduction.extremes import Extreme, NanExtreme
from lanewise.reduction.reducer import Reducer, State


def _floor_divide(a: Value, b: Value) -> Value:
    """As in NumPy, dividing by zero gives zero. That would trap, as would the least integer over -1."""
    minus_one = b == -1 if b.type.kind == "signed" else constant(boolean, False)
    divisor = where((b == 0) | minus_one, 1, b)
    quotient = a // divisor
    floored = quotient - ((quotient * divisor != a) & ((a ^ divisor) < 0)).to(a.type.element)
    return where(b == 0, 0, where(minus_one, -a, floored))


def _meanings(type: Type) -> dict[str, Callable[..., Value]]:
    def picker(reducer: Reducer) -> Callable[[Value, Value], Value]:
        return lambda a, b: reducer.merge([a], [b])[0]

    return {
        "constant": lambda number: constant(type, number),
        "number": lambda truth: truth.to(type.element),
        "truth": lambda number: number != 0,
        "where": where,
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "negative": operator.neg,
        "absolute": abs,
        "maximum": picker(Extreme(type, greatest=True)),
        "minimum": picker(Extreme(type, greatest=False)),
        "fmax": picker(NanExtreme(type, greatest=True)),
        "fmin": picker(NanExtreme(type, greatest=False)),
        "divide": operator.truediv,
        "sqrt": sqrt,
        "floor_divide": _floor_divide,
        "remainder": lambda a, b: where(b == 0, 0, a - _floor_divide(a, b) * b),
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "invert": operator.invert,
        "less": operator.lt,
        "less_equal": operator.le,
        "greater": operator.gt,
        "greater_equal": operator.ge,
        "equal": operator.eq,
        "not_equal": operator.ne,
        "logical_and": operator.and_,
        "logical_or": operator.or_,
        "logical_xor": operator.xor,
        "logical_not": operator.invert,
    }


@dataclass(frozen=True)
class Custom(Reducer):
    op: Expression
    start: Expression
    """The identity, as a constant."""

    def identity(self) -> State:
        nothing = constant(self.type, 0)
        return [self.start.evaluate(_meanings(self.type), nothing, nothing)]

    def merge(self, a: State, b: State) -> State:
        return [self.op.evaluate(_meanings(a[0].type), a[0], b[0])]

    def finish(self, state: State, count: Value, ddof: Value) -> Value:
        # So that the identity takes part whichever kernel runs, as NumPy's `initial` does.
        return self.merge([self.identity()[0].broadcast(state[0].lanes)], state)[0]
