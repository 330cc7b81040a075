"""Adds two basis vectors in the two passes that one costs, for systems whose basis outgrows the cache.

With B the preconditioned matrix and v the newest vector, w₁ = B v and w₂ = B w₁ are projected together. The
second Hessenberg column then follows from the earlier ones, and inherits their rounding errors. So a bound on
that error is kept, and a pair that would pass it, or that cancels heavily, gives way to single steps.
"""

import math
from typing import cast

import numpy as np

from lanewise.sparse.backend import PairBackend
from lanewise.sparse.krylov.arnoldi import BASIS, Arnoldi, Column
from lanewise.sparse.krylov.space import Space

LEAST_VECTOR_BYTES = 2**17
"""Below this, the bookkeeping costs more than the passes that it saves."""
_SINGLE_STEPS_FIRST = 2


class PairedArnoldi(Arnoldi):
    """For a diagonal preconditioner, or none."""

    def __init__(self, space: Space, size: int) -> None:
        super().__init__(space, size)
        self._backend, self._size = cast(PairBackend, space.backend), size
        self._hessenberg = np.zeros((size + 1, size), self._overlaps.dtype)
        self._errors = np.ones(size)
        """Of each column, in units of what one product's rounding causes."""
        self._most_error = space.epsilon**-0.2
        self._ready = 0
        """The number of the column that the last pair left waiting."""
        self._pause = self._next_pause = 0

    def start(self) -> float:
        self._ready = 0
        return super().start()

    def extend(self, count: int) -> Column:
        if count != self._ready and not (self._may_pair(count) and self._add_pair(count)):
            self._add_single(count)
        return self._hessenberg[:count, count - 1].tolist(), float(self._hessenberg[count, count - 1].real)

    def _may_pair(self, count: int) -> bool:
        self._pause -= 1
        ends_with_cycle = (self._size - count) % 2 == 1
        return self._pause <= 0 and count > _SINGLE_STEPS_FIRST and ends_with_cycle

    def _add_single(self, count: int) -> None:
        if count > 1 and count - 1 == self._ready:  # a single step measures only the newest vector's overlaps
            older = BASIS + count - 2
            self._note_overlaps(count - 2, self._backend.dots(range(BASIS, older), older, older)[0])
        column, below = super().extend(count)
        self._hessenberg[: count + 1, count - 1] = [*column, below]
        self._errors[count - 1] = 1

    def _add_pair(self, count: int) -> bool:
        with np.errstate(all="ignore"):
            added = self._try_pair(count)
        # A refused pair has cost a product and a pass, so refusals in a row lengthen the pause.
        self._pause = self._next_pause = 0 if added else 2 * self._next_pause + 2
        return added

    def _try_pair(self, count: int) -> bool:
        backend, space, new = self._backend, self._space, BASIS + count
        backend.product(new - 1, new, space.scale)
        backend.product(new, new + 1, space.scale)
        dots = backend.dots_with_last_four(range(BASIS, new + 2))
        squares = dots[2:, count:].diagonal().real
        if not all(space.least_square <= square < math.inf for square in squares):
            return False
        self._note_overlaps(count - 2, dots[0])
        self._note_overlaps(count - 1, dots[1])

        # From here on w₁ and w₂ count as divided by their norms.
        norms = np.sqrt(squares)
        first, second = (self._components(dots[2 + n, :count]) / norms[n] for n in range(2))
        first_square = 1 - np.vdot(first, first).real
        share = (dots[3, count] / norms[0] / norms[1] - np.vdot(first, second)) / first_square
        second_square = 1 - np.vdot(second, second).real - abs(share) ** 2 * first_square
        error = (1 + abs(first[:-1]) @ self._errors[: count - 1] + abs(first[-1])) / np.sqrt(first_square)
        if not (
            error < self._most_error and first_square * np.sqrt(second_square) > self._heavy_cancellation
        ):
            return False

        weights = np.zeros((2, count + 2), dots.dtype)
        weights[:, :count] = np.array([-first, share * first - second]) * self._inverse_norms[:count]
        weights[:, count:] = np.array([[1, 0], [-share, 1]]) / norms
        left = np.sqrt(backend.combine_last_two(range(BASIS, new + 2), weights))
        self._inverse_norms[count : count + 2] = 1 / left

        hessenberg = self._hessenberg[: count + 2]
        hessenberg[:-1, count - 1] = np.append(first, left[0]) * (norms[0] * self._inverse_norms[count - 1])
        product = np.append(second, [share * left[0], left[1]]) * (norms[1] / norms[0])
        hessenberg[:, count] = (product - hessenberg[:, :count] @ first) / left[0]
        self._errors[count - 1 : count + 1] = 1, error
        self._ready = count + 1
        return True
