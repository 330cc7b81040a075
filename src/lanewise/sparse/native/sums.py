"""Sums over a launch. Tasks fill their own slots, and a last phase adds them in order, as doubles."""

from lanewise.jit import Int, Pointer, Var, f64, leave, loop, when
from lanewise.runtime import Task

_SLACK = 32
"""Doubles between tasks' slots: they keep threads off each other's cache lines, and take unwanted sums."""


def scratch_bytes(tasks: int, count: int) -> int:
    return tasks * (count + _SLACK) * 8


def own_sums(task: Task, phase: int, tasks: Int, count: Int, results: Pointer) -> Pointer:
    """Where this task puts its `count` sums. In the phase `phase` it adds them all up instead, and leaves."""
    slots, stride = task.shared.cast(f64), count + _SLACK
    with when(task.phase == phase):
        for which in loop(count):
            total = Var(0.0)
            for other in loop(tasks):
                total.set(total + slots[other * stride + which])
            results[which] = total
        leave()
    return slots + task.index * stride
