"""`solve`: the frontend that explains its result."""

from collections.abc import Callable
from typing import Any

from lanewise.sparse import inputs
from lanewise.sparse.devices import DEVICES
from lanewise.sparse.driver import Request, Run, check_callback, step_limits
from lanewise.sparse.krylov.rounds import Progress
from lanewise.sparse.solution import Solution
from lanewise.sparse.system import as_system


class _Default(str):
    """Tells the default apart from a request: an operator has no diagonal, which is no error by default."""


_JACOBI = _Default("jacobi")


def solve(
    A: Any,
    b: Any,
    *,
    method: str = "auto",
    preconditioner: Any = _JACOBI,
    x0: Any = None,
    rtol: float = 1e-8,
    atol: float = 0.0,
    maxiter: int | None = None,
    restart: int = 30,
    device: str | None = None,
    callback: Callable[[int, float], object] | None = None,
) -> Solution:
    """Solve A x = b until the recomputed ‖b − Ax‖ is at most max(atol, rtol ‖b‖).

    `method` is "cg", "gmres" or "auto", which takes CG if A and the preconditioner are Hermitian and A's
    diagonal is positive, and goes on with GMRES if either proves indefinite. `preconditioner` is None,
    "jacobi", "ilu", or a matrix, operator or function that approximates the inverse of A. `maxiter` counts
    steps, and defaults to ten per row. `callback(step, residual)` follows each step, with the running
    estimate of the relative residual.
    """
    system = as_system(A)
    team = system.team
    if preconditioner is _JACOBI and system.entries is None:
        preconditioner = None
    with team.together():
        if method not in ("auto", "cg", "gmres"):
            raise ValueError(f"method is {method!r}; use 'auto', 'cg' or 'gmres'")
        if device is not None and device not in DEVICES:
            raise ValueError(f"device is {device!r}; use None or one of {', '.join(map(repr, DEVICES))}")
        check_callback(callback)
        restart = inputs.as_count(restart, "restart", 1)
        limits = step_limits(system, rtol, atol, maxiter)
    request = Request(method, limits, 1 if method == "cg" else restart, device or "cpu")

    def report(progress: Progress) -> None:
        assert callback is not None
        team.attempt(lambda: callback(progress.steps, progress.history[-1]), None)

    with team.share_cores():
        return Run(system, request, b, x0, preconditioner).solve(None if callback is None else report)
