"""Reducers that multiply."""

import operator
from dataclasses import dataclass

from lanewise.jit import Value, clip, constant, f32, f64, i64, where
from lanewise.reduction.reducer import Place, Reducer, State, add_up, pairwise
from lanewise.reduction.sums import is_finite

_EXPONENT_FIELD, _BIAS = 0x7FF << 52, 1023


def _split_exponent(x: Value) -> State:
    """A mantissa between 1 and 2, and its exponent, for a normal f64. Zero, infinity and NaN stay."""
    bits = x.view(i64)
    mantissa = (bits & ~_EXPONENT_FIELD | _BIAS << 52).view(f64)
    return [where(is_finite(x) & (x != 0), mantissa, x), (bits >> 52 & 0x7FF) - _BIAS]


@dataclass(frozen=True)
class IntegerProduct(Reducer):
    def identity(self) -> State:
        return [constant(self.type, 1)]

    def merge(self, a: State, b: State) -> State:
        return [a[0] * b[0]]


@dataclass(frozen=True)
class Product(Reducer):
    """The exponent is kept apart: else one lane of 2, ½, 2, ½, ... would overflow as the next underflows."""

    def identity(self) -> State:
        return [constant(f64, 1), constant(i64, 0)]

    def merge(self, a: State, b: State) -> State:
        mantissa, exponent = _split_exponent(a[0] * b[0])
        return [mantissa, a[1] + b[1] + exponent]

    def step(self, vectors: list[Value], place: Place) -> State:
        if self.type == f32:  # four of these cannot leave the range of an f64
            fours = ([x.to(f64) for x in vectors[start : start + 4]] for start in range(0, len(vectors), 4))
            parts = [_split_exponent(pairwise(four, operator.mul)) for four in fours]
        else:
            parts = [self._split_any(x) for x in vectors]
        return [pairwise([part[0] for part in parts], operator.mul), add_up([part[1] for part in parts])]

    @staticmethod
    def _split_any(x: Value) -> State:
        subnormal = abs(x) < 2.0**-1022
        mantissa, exponent = _split_exponent(where(subnormal, x * 2.0**64, x))
        return [mantissa, where(subnormal, exponent - 64, exponent)]

    def finish(self, state: State, count: Value, ddof: Value) -> Value:
        exponent = clip(state[1], -2000, 2000)
        first, second = (
            (half + _BIAS << 52).view(f64) for half in (exponent >> 1, exponent - (exponent >> 1))
        )
        return state[0] * first * second
