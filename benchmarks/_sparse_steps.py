"""Times a solver's steps from its own callbacks, so that set-up and the first cycle's page faults stay out.

Each function returns the true relative residual and the seconds of one step. As a script it runs those that
need a process of their own, and so imports neither Lanewise nor PETSc until asked.
"""

import json
import sys
import time

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

RESTART = 30
STEPS = 2 * RESTART


class Clock:
    def __init__(self):
        self.times = []

    def tick(self, *_):
        self.times.append(time.perf_counter())

    def step_seconds(self):
        """Over the last 30 steps, which for GMRES include one restart."""
        assert len(self.times) >= STEPS
        return (self.times[-1] - self.times[-1 - RESTART]) / RESTART


def right_hand_side(rows):
    return np.random.default_rng(1).standard_normal(rows)


def relative_residual(A, x):
    b = right_hand_side(A.shape[0])
    return float(np.linalg.norm(b - A @ x) / np.linalg.norm(b))


def with_scipy(A, method):
    clock, b = Clock(), right_hand_side(A.shape[0])
    options = {"M": sp.diags_array(1 / A.diagonal()), "rtol": 0, "maxiter": STEPS, "callback": clock.tick}
    if method == "gmres":
        options |= {"restart": RESTART, "callback_type": "legacy"}
    x, _ = getattr(scipy.sparse.linalg, method)(A, b, **options)
    return relative_residual(A, x), clock.step_seconds()


def with_lanewise(matrix, method, b=None):
    from lanewise.sparse import solve

    clock, b = Clock(), right_hand_side(matrix.shape[0]) if b is None else b
    solution = solve(matrix, b, method=method, rtol=0, maxiter=STEPS, restart=RESTART, callback=clock.tick)
    return solution.residual, clock.step_seconds()


def with_ranks(path, method):
    from mpi4py import MPI

    from lanewise.sparse import distribute

    root = MPI.COMM_WORLD.rank == 0
    matrix = distribute(sp.load_npz(path) if root else None, MPI.COMM_WORLD)
    b = matrix.scatter(right_hand_side(matrix.shape[0]) if root else None)
    result = with_lanewise(matrix, method, b)
    return result if root else None


def with_petsc(path, method, storage):
    from petsc4py import PETSc

    A, clock = sp.load_npz(path), Clock()
    matrix = PETSc.Mat().createAIJ(A.shape, csr=(A.indptr, A.indices, A.data)).convert(storage)
    x, b = matrix.createVecs()
    b.array[:] = right_hand_side(A.shape[0])
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType(method)
    solver.getPC().setType("jacobi")
    solver.setGMRESRestart(RESTART)
    solver.setTolerances(rtol=0, atol=0, max_it=STEPS)
    if method == "cg":
        solver.setNormType(PETSc.KSP.NormType.NATURAL)  # its cheapest: no pass for a norm
    first_seen = {}  # a restart reports its step a second time
    solver.setMonitor(lambda _solver, step, _norm: first_seen.setdefault(step, time.perf_counter()))
    solver.solve(b, x)
    clock.times = list(first_seen.values())
    return relative_residual(A, x.array), clock.step_seconds()


if __name__ == "__main__":
    outcome = {"ranks": with_ranks, "petsc": with_petsc}[sys.argv[1]](*sys.argv[2:])
    if outcome:
        print(json.dumps(outcome))
