"""Sets a solve up on a backend, chooses the method and runs it. All frontends come through here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.sparse import inputs, preconditioners
from lanewise.sparse.backend import Array
from lanewise.sparse.krylov import conjugate_gradients, paired_arnoldi, restarted_gmres, symmetry
from lanewise.sparse.krylov.rounds import Limits, Method, Progress, iterate
from lanewise.sparse.krylov.space import RHS, SCALE, SOLUTION, Space
from lanewise.sparse.solution import Solution
from lanewise.sparse.system import System

Watcher = Callable[[Progress], None]

LOPSIDED_PRECONDITIONER = "The preconditioner is not symmetric (Hermitian), as CG needs. GMRES does not."


@dataclass(frozen=True)
class Request:
    """The checked options, which must be the same on every rank."""

    method: str
    limits: Limits
    restart: int = 1
    device: str = "cpu"
    like_scipy: bool = False
    """Let CG try any matrix, take x0="Mb", and call the preconditioner M in messages."""


class Run:
    """One solve. Call it inside the team's `share_cores`."""

    def __init__(self, system: System, request: Request, b: Any, x0: Any, preconditioner: Any) -> None:
        self._system, self._request, self._choice = system, request, preconditioner
        self._users_own = False
        self._choice_name = "M" if request.like_scipy else "preconditioner"
        self._guess_from_rhs = request.like_scipy and isinstance(x0, str) and x0 == "Mb"
        team = system.team
        with team.together():
            preconditioners.check_name(preconditioner, system, self._choice_name)
            rhs = inputs.as_vector(b, system.rows, "b")
            guess = None if x0 is None or self._guess_from_rhs else inputs.as_vector(x0, system.rows, "x0")
        dtype = np.result_type(system.dtype, rhs.dtype)
        if guess is not None and guess.dtype.kind == "c":
            dtype = np.result_type(dtype, np.complex64)
        views = team.collect(((request, self._guess_from_rhs), dtype, guess is None or not guess.any()))
        if any(options != views[0][0] for options, _, _ in views):
            raise ValueError("the ranks passed different options; they must all make the same call")
        dtype = np.result_type(*(dtype for _, dtype, _ in views))
        self._from_zero = all(zero for _, _, zero in views) and not self._guess_from_rhs

        self._restart = max(1, int(min(request.restart, system.size, request.limits.steps)))
        slots = max(conjugate_gradients.SLOTS, restarted_gmres.slots_needed(self._restart))
        with team.together():
            self._space = Space(system.open(request.device, dtype, slots), dtype)
            self._space.backend.write(RHS, rhs)
            if guess is not None:
                self._space.backend.write(SOLUTION, guess)

    def is_hermitian(self) -> bool:
        system = self._system
        return symmetry.matrix_is_hermitian(self._space, system.rows, system.team.rank, system.diagonal)

    def preconditioner_is_lopsided(self) -> bool:
        """Whether a user's own is not Hermitian. The built-in ones are if A is."""
        system = self._system
        return self._users_own and not symmetry.preconditioner_is_hermitian(
            self._space, system.rows, system.team.rank, system.diagonal
        )

    def solve(self, on_step: Watcher | None = None, on_round: Watcher | None = None) -> Solution:
        progress = Progress(self._space)
        progress.on_step, progress.on_round = on_step, on_round
        asked, method = self._request.method, self._choose_method()
        self._install_preconditioner(positive=method == "cg")
        if asked == "auto" and method == "cg" and self.preconditioner_is_lopsided():
            method = "gmres"
        solution = self._iterate(method, progress, self._from_zero)
        if asked == "auto" and solution.reason == "indefinite":
            self._install_preconditioner(positive=False)
            solution = self._iterate("gmres", progress, from_zero=False)
        unexplained = solution.reason in ("maxiter", "stagnated") and not self._request.like_scipy
        if asked == "cg" and unexplained and self.preconditioner_is_lopsided():
            solution = replace(solution, _cause=LOPSIDED_PRECONDITIONER)
        with self._system.team.together():  # the last callback may have failed on one rank
            return solution

    def _choose_method(self) -> str:
        method, diagonal = self._request.method, self._system.diagonal
        if method == "auto":
            positive = diagonal is None or bool((diagonal.real > 0).all())
            return "cg" if all(self._system.team.collect(positive)) and self.is_hermitian() else "gmres"
        if method == "cg" and not self._request.like_scipy and not self.is_hermitian():
            raise ValueError("CG needs a symmetric (Hermitian) matrix, and A is not; use the method 'gmres'")
        return method

    def _iterate(self, name: str, progress: Progress, from_zero: bool) -> Solution:
        space, request = self._space, self._request
        if self._guess_from_rhs:
            space.precondition(RHS, SOLUTION)
        method: Method
        if name == "cg":
            method = conjugate_gradients.ConjugateGradients(space, any_sign=request.like_scipy)
        else:
            is_large = self._system.size * space.dtype.itemsize >= paired_arnoldi.LEAST_VECTOR_BYTES
            has_entries = self._system.entries is not None  # a user's function may count its calls
            in_pairs = is_large and has_entries and space.preconditioner is None and request.device == "cpu"
            method = restarted_gmres.RestartedGmres(space, self._restart, in_pairs=in_pairs)
        stop, residual = iterate(method, request.limits, progress, from_zero=from_zero)
        x, history = space.backend.read(SOLUTION).copy(), np.array(progress.history)
        return Solution(x, stop.reason, progress.steps, residual, history, name, stop.cause)

    def _install_preconditioner(self, *, positive: bool) -> None:
        system, space, choice = self._system, self._space, self._choice
        team = system.team
        inverse: Array | Callable[[Array], Array] | None
        with team.together():
            if choice is None:
                inverse = None
            elif not isinstance(choice, str):
                inverse = preconditioners.users_own(choice, system, space.dtype, self._choice_name)
            elif choice == "jacobi":
                inverse = preconditioners.inverse_diagonal(system, space.dtype)
            else:
                inverse = preconditioners.incomplete_factors(system, space.dtype, positive=positive)
        # The three kinds take different sums, so ranks that differ all use the most general one.
        kind = "function" if callable(inverse) else inverse is None
        kinds, own = zip(*team.collect((kind, choice is not None and not isinstance(choice, str))))
        self._users_own = any(own)
        if len(set(kinds)) > 1 and not callable(inverse):
            inverse = partial(np.multiply, 1 if inverse is None else inverse)
        if callable(inverse):
            space.preconditioner = lambda vector: team.attempt(partial(inverse, vector), vector)
        elif inverse is not None:
            space.backend.write(SCALE, inverse)
            space.scale = SCALE


def step_limits(system: System, rtol: Any, atol: Any, maxiter: Any, *, in_rounds: bool = False) -> Limits:
    if isinstance(maxiter, float) and maxiter.is_integer():
        maxiter = int(maxiter)  # people write 1e4
    most = 10 * system.size if maxiter is None else inputs.as_count(maxiter, "maxiter", 0)
    tolerances = inputs.as_tolerance(rtol, "rtol"), inputs.as_tolerance(atol, "atol")
    return Limits(*tolerances, steps=math.inf, rounds=most) if in_rounds else Limits(*tolerances, steps=most)


def check_callback(callback: Any) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback is {callback!r}; use a function or None")
