"""Preconditioned conjugate gradients: three passes over the vectors and two global sums a step."""

import math

from lanewise.sparse.krylov.rounds import NON_FINITE, Progress, Stop
from lanewise.sparse.krylov.space import CORRECTION, FIRST_FREE, RESIDUAL, Space

DIRECTION, PRODUCT = FIRST_FREE, FIRST_FREE + 1
SLOTS = FIRST_FREE + 2

_BAD_MATRIX = Stop(
    "indefinite", "The matrix is not positive definite: (p, Ap) was not positive. GMRES does not need that."
)
_BAD_PRECONDITIONER = Stop(
    "indefinite",
    "The preconditioner is not positive definite: (r, z) was not positive. GMRES does not need that.",
)


class ConjugateGradients:
    patience = 2
    advanced = False

    def __init__(self, space: Space, *, any_sign: bool) -> None:
        """With `any_sign` it goes on, as SciPy does, while (r, z) and (p, Ap) are merely not zero."""
        self._space = space
        self._any_sign = any_sign
        self._rounds = 0
        self.stagnation = Stop(
            "stagnated", f"Rounding errors in {space.dtype} put the tolerance out of reach; raise rtol."
        )

    def run(self, norm: float, goal: float, steps: float, progress: Progress) -> Stop | None:
        space = self._space
        backend, scale = space.backend, space.scale
        if self._rounds:
            goal /= 2  # the running residual has already proved too hopeful
        self._rounds += 1
        # A diagonal is applied inside the fused passes; any other z takes the place of the spent product.
        z = RESIDUAL if space.preconditioner is None else PRODUCT

        space.rescale(CORRECTION, 0.0)
        space.precondition(RESIDUAL, DIRECTION)
        rho = space.dot(RESIDUAL, DIRECTION).real
        while True:
            if not 0 < rho < math.inf and (stop := self._judge(rho, _BAD_PRECONDITIONER)):
                return stop
            curvature = backend.product(DIRECTION, PRODUCT, None)
            if not 0 < curvature < math.inf and (stop := self._judge(curvature, _BAD_MATRIX)):
                return stop
            alpha = rho / curvature
            square, next_rho = backend.update_residual(RESIDUAL, PRODUCT, alpha, scale)
            norm = math.sqrt(square)
            if not norm < math.inf:
                return NON_FINITE
            steps -= 1
            if norm <= goal or steps <= 0:
                space.add(CORRECTION, 1.0, DIRECTION, alpha)
                progress.step(norm, norm)
                return None
            if z != RESIDUAL:
                space.precondition(RESIDUAL, z)
                next_rho = space.dot(RESIDUAL, z).real
            backend.update_direction(CORRECTION, DIRECTION, z, alpha, next_rho / rho, scale)
            rho = next_rho
            progress.step(norm, norm)

    def _judge(self, value: float, indefinite: Stop) -> Stop | None:
        if not math.isfinite(value):
            return NON_FINITE
        return None if value and self._any_sign else indefinite
