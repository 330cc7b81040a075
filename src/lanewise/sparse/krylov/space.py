"""The slots of a solve, and the vector steps that all methods share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lanewise.sparse.backend import Array, Backend, DType

RHS, SOLUTION, BEST, CORRECTION, SCALE, RESIDUAL, SPARE, FIRST_FREE = range(8)

_NO_WEIGHTS = np.zeros(0)


@dataclass(eq=False)
class Space:
    """A backend and its preconditioner: a diagonal in the slot `scale`, a host function, or neither."""

    backend: Backend
    dtype: DType
    scale: int | None = None
    preconditioner: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        limits = np.finfo(self.dtype)
        self.epsilon = float(limits.eps)
        self.least_square = float(limits.tiny) / self.epsilon
        self._leap = 2.0 ** (int(limits.maxexp) * 3 // 5)

    def add(self, target: int, keep: float, source: int, weight: float) -> float:
        """target = keep * target + weight * source. Returns its squared norm."""
        return self.backend.combine(target, keep, range(source, source + 1), np.array([weight]))

    def rescale(self, slot: int, factor: float) -> float:
        return self.backend.combine(slot, factor, range(0), _NO_WEIGHTS)

    def dot(self, left: int, right: int) -> complex:
        return complex(self.backend.dots(range(left, left + 1), right, right)[0, 0])

    def precondition(self, source: int, target: int) -> None:
        if self.preconditioner is not None:
            self.backend.write(target, self.preconditioner(self.backend.read(source)))
        elif self.scale is not None:
            self.backend.multiply(source, target, self.scale)
        else:
            self.add(target, 0.0, source, 1.0)

    def normalise(self, slot: int, square: float) -> tuple[float, float]:
        """Divide a vector, exactly, by a power of two near its norm. Returns that unit and the new norm.

        `square` is the squared norm as computed, which may have underflowed or overflowed.
        """
        unit = 1.0
        for _ in range(2):
            if self.least_square <= square < math.inf:
                break
            factor = self._leap if square < 1 else 1 / self._leap
            square = self.rescale(slot, factor)
            if square == 0:
                return 1.0, 0.0
            unit /= factor
        if not 0 < square < math.inf:
            return 1.0, math.nan
        factor = math.ldexp(1.0, -math.frexp(math.sqrt(square))[1] + 1)
        if factor != 1:
            self.rescale(slot, factor)
        return unit / factor, math.sqrt(square) * factor
