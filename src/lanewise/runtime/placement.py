"""Keeping a worker off its caller's core.

Linux, most of all in a virtual machine, may wake a worker on the core that woke it and leave it there, so
that two threads run at the speed of one. Elsewhere these functions do nothing.
"""

from lanewise.jit import Pointer, Value, Var, any_lane, call, i32, i64, intrinsic, loop, stack, when
from lanewise.runtime.interpreter import Interpreter

NO_CORE = -1
_MASK_WORDS = 16
_THIS_THREAD = 0


def current_core(python: Interpreter) -> Value:
    core = Var(NO_CORE)
    with when(python.sched_getcpu != 0):
        core.set(call(python.sched_getcpu, returns=i32).to(i64))
    return core.get()


def step_aside(python: Interpreter, core: Value, threads: Value) -> None:
    """Leave `core` if this thread is on it, and its affinity has a core for each of `threads`.

    Dropping the core from the affinity moves the thread at once, and putting it back does not move it again.
    """
    users, narrowed, found = (stack(i64, _MASK_WORDS) for _ in range(3))

    def affinity(function: Value, mask: Pointer) -> Value:
        return call(function, _THIS_THREAD, _MASK_WORDS * 8, mask, returns=i32) == 0

    with (
        when((core != NO_CORE) & (core == current_core(python))),
        when(affinity(python.sched_getaffinity, users)),
    ):
        allowed = Var(0)
        for n in loop(_MASK_WORDS):
            allowed.set(allowed + intrinsic("llvm.ctpop.i64", i64, users[n]))
            narrowed[n] = users[n]
        narrowed[core // 64] = users[core // 64] & ~(1 << core % 64)
        with (
            when(allowed >= threads),
            when(affinity(python.sched_setaffinity, narrowed)),
            when(affinity(python.sched_getaffinity, found)),
            # The move takes a moment, in which the user may have set another affinity.
            when(~any_lane(found.load(0, _MASK_WORDS) != narrowed.load(0, _MASK_WORDS))),
        ):
            affinity(python.sched_setaffinity, users)
