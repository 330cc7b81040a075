"""The function being traced: its LLVM instructions, as text."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.jit.target import Target

ENTRY = "kernel"
# Without "no-builtins" LLVM turns copy loops into calls of memcpy.
_ATTRIBUTES = (
    'nounwind "no-builtins" "no-jump-tables"="true" "no-stack-arg-probe" '
    '"prefer-vector-width"="512" "min-legal-vector-width"="512"'
)


class Trace:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.parameters: list[str] = []
        self.declarations: set[str] = set()
        self.open_loops = 0
        self.last_condition: str | None = None
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def emit(self, statement: str) -> None:
        self._lines.append(statement)

    def assign(self, expression: str) -> str:
        result = "%" + self.name()
        self._lines.append(f"{result} = {expression}")
        return result

    def allocate(self, what: str) -> str:
        """A stack slot. It goes in the entry block, the only place where LLVM promotes it to a register."""
        result = "%" + self.name()
        self._allocations.append(f"{result} = alloca {what}")
        return result

    def start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def module(self) -> str:
        if self.open_loops:
            raise RuntimeError("a traced loop was left with `break` or `return`; use repeat_while or leave")
        tuning = f'"tune-cpu"="{self.target.tuned_for}"' if self.target.tuned_for else ""
        header = f"define i64 @{ENTRY}({', '.join(self.parameters)}) {_ATTRIBUTES} {tuning} {{"
        body = [*self._allocations, *self._lines, "ret i64 0"]
        return "\n".join([*sorted(self.declarations), header, *body, "}", "!0 = !{}", "!1 = !{i32 1}", ""])


_active = threading.local()


def current() -> Trace:
    trace: Trace | None = getattr(_active, "trace", None)
    if trace is None:
        raise RuntimeError("the kernel language works only inside a kernel or routine that is being traced")
    return trace


@contextmanager
def tracing(target: Target) -> Iterator[Trace]:
    outer = getattr(_active, "trace", None)
    _active.trace = Trace(target)
    try:
        yield _active.trace
    finally:
        _active.trace = outer
