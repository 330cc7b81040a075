"""Variables, loops and branches. Python's own loops unroll; these exist when the kernel runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from lanewise.jit.trace import current
from lanewise.jit.types import Type, boolean, i64
from lanewise.jit.values import Int, Operand, Value, as_value


class Var(Value):
    """A value that can change, and so carry a result out of a loop or branch. Each use reads it anew."""

    def __init__(self, initial: Operand, type: Type | None = None) -> None:
        initial = as_value(initial, type)
        super().__init__(initial.type, current().allocate(initial.type.ir))
        self.set(initial)

    @property
    def ref(self) -> str:
        return current().assign(f"load {self.type.ir}, ptr {self._ref}")

    def get(self) -> Value:
        """What it holds now, unaffected by a later `set`."""
        return Value(self.type, self.ref)

    def set(self, value: Operand) -> None:
        current().emit(f"store {as_value(value, self.type).typed}, ptr {self._ref}")


def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    """`for _ in repeat_while(lambda: ...):` is a while loop."""
    trace = current()
    test, body, done = trace.name(), trace.name(), trace.name()
    trace.emit(f"br label %{test}")
    trace.start_block(test)
    trace.emit(f"br {as_value(condition(), boolean).typed}, label %{body}, label %{done}")
    trace.start_block(body)
    trace.open_loops += 1
    yield
    trace.open_loops -= 1
    trace.emit(f"br label %{test}")
    trace.start_block(done)


def loop(start: Int, stop: Int | None = None, step: Int = 1, *, unroll: int = 1) -> Iterator[Value]:
    """Like `range`, over i64. A traced step is positive. With `unroll` the body is traced several times."""
    index = Var(0 if stop is None else start, i64)
    end = Value(i64, as_value(start if stop is None else stop, i64).ref)
    downward = isinstance(step, int) and step < 0

    def passes(copies: int) -> Iterator[Value]:
        limit = end - (copies - 1) * step
        for _ in repeat_while(lambda: index > limit if downward else index < limit):
            first = index.get()
            for copy in range(copies):
                yield first + copy * step if copy else first
            index.set(first + copies * step)

    if unroll > 1:
        yield from passes(unroll)
    yield from passes(1)


def chunks(count: Int, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """Cover `count` elements by vectors: (offset, None) for the whole ones, then (offset, rest) if any."""
    rest = as_value(count) % lanes
    whole = count - rest
    for offset in loop(0, whole, lanes):
        yield offset, None
    with when(rest != 0):
        yield whole, rest


@contextmanager
def when(condition: Value) -> Iterator[None]:
    trace = current()
    test, body, done = as_value(condition, boolean).ref, trace.name(), trace.name()
    trace.emit(f"br i1 {test}, label %{body}, label %{done}")
    trace.start_block(body)
    yield
    trace.emit(f"br label %{done}")
    trace.start_block(done)
    trace.last_condition = test


@contextmanager
def otherwise() -> Iterator[None]:
    """The else of the `when` just before."""
    test = current().last_condition
    if test is None:
        raise RuntimeError("otherwise() follows a when()")
    with when(~Value(boolean, test)):
        yield


def switch(selector: Value, cases: Iterable[int]) -> Iterator[int]:
    """`for case in switch(...)` traces the body once a case; the one that equals `selector` runs."""
    trace = current()
    labels, done = {case: trace.name() for case in cases}, trace.name()
    table = " ".join(f"{selector.type.ir} {case}, label %{label}" for case, label in labels.items())
    trace.emit(f"switch {selector.typed}, label %{done} [{table}]")
    trace.open_loops += 1
    for case, label in labels.items():
        trace.start_block(label)
        yield case
        trace.emit(f"br label %{done}")
    trace.open_loops -= 1
    trace.start_block(done)


def leave(status: Int = 0) -> None:
    """Return from the kernel or routine."""
    trace = current()
    trace.emit(f"ret {as_value(status, i64).typed}")
    trace.start_block(trace.name())
