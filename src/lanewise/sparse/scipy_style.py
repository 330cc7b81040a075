"""`cg` and `gmres`, with the signatures and units of scipy.sparse.linalg."""

import warnings
from collections.abc import Callable
from typing import Any

from lanewise.sparse import inputs
from lanewise.sparse.backend import Array
from lanewise.sparse.driver import LOPSIDED_PRECONDITIONER, Request, Run, check_callback, step_limits
from lanewise.sparse.krylov.rounds import Limits, Progress
from lanewise.sparse.krylov.space import SOLUTION
from lanewise.sparse.solution import Solution
from lanewise.sparse.system import as_system


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, int]:
    """Conjugate gradients, as `scipy.sparse.linalg.cg`. `M` may also be "jacobi" or "ilu".

    Returns x and 0 if the recomputed residual passes, else x and maxiter. A failure that comes from a
    nonsymmetric or indefinite A or M is explained in a RuntimeWarning.
    """
    system = as_system(A)
    team = system.team
    with team.together():
        check_callback(callback)
        limits = step_limits(system, rtol, atol, maxiter)
    watched = any(team.collect(callback is not None))

    def report(progress: Progress) -> None:
        slot = progress.running_solution()  # on every rank, because it takes part in sums
        if callback is not None:
            team.attempt(lambda: callback(progress.space.backend.read(slot).copy()), None)

    with team.share_cores():
        run = Run(system, Request("cg", limits, like_scipy=True), b, x0, _preconditioner(A, M))
        solution = run.solve(report if watched else None)
        # Cutting CG short on an operator is routine, and must not cost two further products.
        routine = solution.reason == "maxiter" and maxiter is not None and system.entries is None
        if not solution.converged and solution.reason != "non-finite" and not routine:
            if not run.is_hermitian():
                message = "CG did not converge, and A is not symmetric (Hermitian) as it must be; use gmres"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            elif run.preconditioner_is_lopsided():
                warnings.warn(f"CG did not converge. {LOPSIDED_PRECONDITIONER}", RuntimeWarning, stacklevel=2)
            elif solution.reason == "indefinite":
                warnings.warn(str(solution), RuntimeWarning, stacklevel=2)
    return solution.x, _info(solution, limits)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: str | None = None,
) -> tuple[Array, int]:
    """Restarted GMRES, as `scipy.sparse.linalg.gmres`. `M` may also be "jacobi" or "ilu".

    `maxiter` counts cycles, or steps with a "legacy" callback. The callback gets x after each cycle ("x"),
    or the preconditioned residual norm over ‖b‖ after each step ("pr_norm" and "legacy"). Returns x and 0
    if the recomputed residual passes, else x and maxiter.
    """
    system = as_system(A)
    team = system.team
    with team.together():
        check_callback(callback)
        if callback_type not in (None, "x", "pr_norm", "legacy"):
            raise ValueError(f"callback_type is {callback_type!r}; use 'x', 'pr_norm' or 'legacy'")
        if callback is not None and callback_type is None:
            message = (
                "a callback without callback_type is 'legacy', and makes maxiter count steps, not cycles"
            )
            warnings.warn(message, DeprecationWarning, stacklevel=2)
        kind = None if callback is None else callback_type or "legacy"
        restart = 20 if restart is None else inputs.as_count(restart, "restart", 1)
        limits = step_limits(system, rtol, atol, maxiter, in_rounds=kind != "legacy")

    def report(progress: Progress) -> None:
        assert callback is not None
        value = progress.space.backend.read(SOLUTION).copy() if kind == "x" else progress.own_norm
        team.attempt(lambda: callback(value), None)

    with team.share_cores():
        run = Run(system, Request("gmres", limits, restart, like_scipy=True), b, x0, _preconditioner(A, M))
        solution = run.solve(
            report if kind in ("pr_norm", "legacy") else None, report if kind == "x" else None
        )
    return solution.x, _info(solution, limits)


def _preconditioner(matrix: Any, given: Any) -> Any:
    return getattr(matrix, "psolve", None) if given is None else given


def _info(solution: Solution, limits: Limits) -> int:
    return 0 if solution.converged else max(1, int(min(limits.steps, limits.rounds)))
