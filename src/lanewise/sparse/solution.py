"""The result of a solve."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from lanewise.sparse.backend import Array

Reason: TypeAlias = Literal["converged", "maxiter", "stagnated", "breakdown", "indefinite", "non-finite"]


@dataclass(frozen=True, eq=False)
class Solution:
    x: Array = field(repr=False)
    reason: Reason
    iterations: int
    residual: float
    """‖b − Ax‖ / ‖b‖, recomputed from `x`."""
    history: Array = field(repr=False)
    """The relative residual before the first step and after each; between restarts, the method's estimate."""
    method: str
    _cause: str = field(default="", repr=False)

    @property
    def converged(self) -> bool:
        return self.reason == "converged"

    def __str__(self) -> str:
        steps = f"{self.iterations} step{'' if self.iterations == 1 else 's'}"
        if self.converged:
            return (
                f"{self.method.upper()} converged in {steps}, to a relative residual of {self.residual:.2e}."
            )
        return (
            f"{self.method.upper()} did not converge ({self.reason}): after {steps} the relative residual "
            f"is {self.residual:.2e}. {self._cause}"
        )
