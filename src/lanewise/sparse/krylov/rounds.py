"""The loop around every method: only a recomputed residual can end a solve well.

Each round solves A e = r for a residual scaled to a norm near 1, so the units of b never matter, and adds e
to x once, so that rounding in x does not build up.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from lanewise.sparse.krylov.space import BEST, CORRECTION, RESIDUAL, RHS, SOLUTION, SPARE, Space
from lanewise.sparse.solution import Reason


class Stop(NamedTuple):
    reason: Reason
    cause: str = ""


NON_FINITE = Stop("non-finite", "A product with the matrix or the preconditioner gave NaN or overflowed.")
SINGULAR = Stop(
    "breakdown",
    "The matrix or the preconditioner is singular to working precision, and b is out of its range.",
)
_OUT_OF_STEPS = Stop("maxiter", "Raise maxiter, or use a stronger preconditioner.")


@dataclass(frozen=True)
class Limits:
    rtol: float
    atol: float
    steps: float
    rounds: float = math.inf


class Progress:
    """Counts the steps and keeps the history. `on_step` and `on_round` may watch, and change nothing."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.history: list[float] = []
        self.on_step: Callable[[Progress], None] | None = None
        self.on_round: Callable[[Progress], None] | None = None
        self.unit = 1.0
        self.rhs_norm = 1.0
        self.own_norm = math.nan
        """The norm that the method itself reduces, over ‖b‖. For GMRES it is the preconditioned one."""

    @property
    def steps(self) -> int:
        return max(len(self.history) - 1, 0)

    def step(self, estimate: float, own_norm: float) -> None:
        """Record a step, with norms in the round's units."""
        relative = self.unit / self.rhs_norm
        self.history.append(estimate * relative)
        if self.on_step is not None:
            self.own_norm = own_norm * relative
            self.on_step(self)

    def running_solution(self) -> int:
        """The slot of x plus the correction so far, for methods that update it at every step."""
        self.space.add(SPARE, 0.0, SOLUTION, 1.0)
        self.space.add(SPARE, 1.0, CORRECTION, self.unit)
        return SPARE


class Method(Protocol):
    patience: int
    """How many rounds in a row may bring nothing."""
    stagnation: Stop
    """What to say after that."""
    advanced: bool
    """Whether the last round found progress in a norm of the method's own."""

    def run(self, norm: float, goal: float, steps: float, progress: Progress) -> Stop | None:
        """Fill CORRECTION from RESIDUAL, whose norm is to fall to `goal`. A Stop ends the solve."""


def iterate(method: Method, limits: Limits, progress: Progress, *, from_zero: bool) -> tuple[Stop, float]:
    """Improve SOLUTION until it passes or cannot. Returns why that ended, and its relative residual."""
    space, history = progress.space, progress.history
    unit, norm = space.normalise(RESIDUAL, space.add(RESIDUAL, 0.0, RHS, 1.0))
    rhs_norm = progress.rhs_norm = unit * norm
    if rhs_norm == 0:
        space.rescale(SOLUTION, 0.0)
        history[:] = [0.0]
        return Stop("converged"), 0.0
    if not rhs_norm < math.inf:
        raise ValueError("the norm of b overflows; divide b by a constant")
    if not from_zero:
        unit, norm = _true_residual(space)
    tolerance = max(limits.atol, limits.rtol * rhs_norm)

    stop, best, idle, rounds = None, math.inf, 0, 0
    while True:
        residual = unit * norm
        history[-1:] = [residual / rhs_norm]
        if residual <= tolerance:
            return Stop("converged"), history[-1]
        if residual < best * (1 - 100 * space.epsilon):
            best, idle = residual, 0
            space.add(BEST, 0.0, SOLUTION, 1.0)
        else:
            idle = 0 if method.advanced else idle + 1

        if not residual < math.inf:
            stop = stop or NON_FINITE
        elif stop is None and (progress.steps >= limits.steps or rounds >= limits.rounds):
            # A cut-off iterate is wanted as it is: CG lowers the error even while the residual rises,
            # which it can do by the root of the condition number at most.
            if residual * math.sqrt(space.epsilon) <= best:
                return _OUT_OF_STEPS, history[-1]
            stop = SINGULAR
        elif idle >= method.patience:
            stop = stop or method.stagnation
        if stop is not None:
            if best < math.inf:
                space.add(SOLUTION, 0.0, BEST, 1.0)
                history[-1] = best / rhs_norm
            return stop, history[-1]

        # Below the rounding error of b - Ax a running residual means nothing.
        floor = min(space.epsilon / 8 * max(residual, rhs_norm), residual / 2)
        progress.unit = unit
        stop = method.run(norm, max(tolerance, floor) / unit, limits.steps - progress.steps, progress)
        space.add(SOLUTION, 1.0, CORRECTION, unit)
        rounds += 1
        if progress.on_round is not None:
            progress.on_round(progress)
        unit, norm = _true_residual(space)


def _true_residual(space: Space) -> tuple[float, float]:
    space.backend.product(SOLUTION, RESIDUAL, None)
    return space.normalise(RESIDUAL, space.add(RESIDUAL, -1.0, RHS, 1.0))
