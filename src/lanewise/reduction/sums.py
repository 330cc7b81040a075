"""Reducers that add."""

import math
from dataclasses import dataclass, replace

from lanewise.jit import Type, Value, constant, f32, f64, i32, i64, is_nan, where
from lanewise.reduction.reducer import Place, Reducer, State, add_up, select


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


@dataclass(frozen=True)
class Total:
    """A running sum with more precision than its terms: an f64 for f32, and a pair of f64 for f64."""

    terms: Type

    @property
    def fields(self) -> int:
        return 1 if self.terms == f32 else 2

    def of(self, x: Value) -> State:
        # Adding minus zero changes nothing, so LLVM drops it.
        return [x.to(f64), constant(f64.vector(x.lanes), -0.0)][: self.fields]

    def zero(self) -> State:
        return [constant(f64, 0)] * self.fields

    def add(self, a: State, b: State) -> State:
        rounded = a[0] + b[0]
        if self.fields == 1:
            return [rounded]
        share_of_b = rounded - a[0]
        lost = (a[0] - (rounded - share_of_b)) + (b[0] - share_of_b)  # Knuth's two-sum
        return [rounded, a[1] + b[1] + lost]

    def value(self, total: State) -> Value:
        return total[0] if self.fields == 1 else where(is_finite(total[0]), total[0] + total[1], total[0])


@dataclass(frozen=True)
class IntegerSum(Reducer):
    def identity(self) -> State:
        return [constant(i64, 0)]

    def merge(self, a: State, b: State) -> State:
        return [a[0] + b[0]]

    def step(self, vectors: list[Value], place: Place) -> State:
        return [add_up(vectors).to(i64)]


@dataclass(frozen=True)
class Sum(Reducer):
    """One step adds in the elements' own type, which is the short cut: that may overflow."""

    skips_nan: bool = False

    def identity(self) -> State:
        return Total(self.type).zero()

    def merge(self, a: State, b: State) -> State:
        return Total(self.type).add(a, b)

    def step(self, vectors: list[Value], place: Place) -> State:
        return Total(self.type).of(add_up([where(is_nan(x), 0, x) if self.skips_nan else x for x in vectors]))

    def finish(self, state: State, count: Value, ddof: Value) -> Value:
        return Total(self.type).value(state) + 0.0  # never minus zero, whichever kernel ran

    def doubt(self, state: State, count: Value) -> Value | None:
        return ~is_finite(Total(self.type).value(state))

    def careful(self) -> Reducer:
        return Rescaled(f64, replace(self, type=f64), exponents=(-64,))


@dataclass(frozen=True)
class Mean(Sum):
    def finish(self, state: State, count: Value, ddof: Value) -> Value:
        return super().finish(state, count, ddof) / count


@dataclass(frozen=True)
class NanMean(Sum):
    """The last field counts."""

    skips_nan: bool = True

    def identity(self) -> State:
        return [*super().identity(), constant(f64, 0)]

    def merge(self, a: State, b: State) -> State:
        return [*super().merge(a, b), a[-1] + b[-1]]

    def step(self, vectors: list[Value], place: Place) -> State:
        return [*super().step(vectors, place), add_up([(~is_nan(x)).to(i32) for x in vectors]).to(f64)]

    def finish(self, state: State, count: Value, ddof: Value) -> Value:
        return super().finish(state, count, ddof) / state[-1]


@dataclass(frozen=True)
class Rescaled(Reducer):
    """Runs a reducer on the elements and on scaled copies, which stand in where it leaves the range."""

    inner: Reducer
    exponents: tuple[int, ...]
    """Each copy is scaled by two to this power."""
    degree: int = 1
    """The result grows as this power of the elements."""

    def _parts(self, state: State) -> list[State]:
        size = len(self.inner.identity())
        return [state[start : start + size] for start in range(0, len(state), size)]

    def identity(self) -> State:
        return self.inner.identity() * (1 + len(self.exponents))

    def merge(self, a: State, b: State) -> State:
        return [field for pair in zip(self._parts(a), self._parts(b)) for field in self.inner.merge(*pair)]

    def step(self, vectors: list[Value], place: Place) -> State:
        state = self.inner.step(vectors, place)
        for scale in (2.0**exponent for exponent in self.exponents):
            state += self.inner.step([x * scale for x in vectors], place._replace(pivot=place.pivot * scale))
        return state

    def finish(self, state: State, count: Value, ddof: Value) -> Value:
        plain, *copies = (self.inner.finish(part, count, ddof) for part in self._parts(state))
        result = [plain]
        for exponent, copy in zip(self.exponents, copies):
            tiny = (abs(plain) < 2.0 ** (-450 * self.degree)) & is_finite(copy)
            for _ in range(self.degree):
                copy = copy * 2.0**-exponent
            result = select(~is_finite(plain) if exponent < 0 else tiny, [copy], result)
        return result[0]
