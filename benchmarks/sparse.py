"""Solvers in float64 with the Jacobi preconditioner. A step is the mean of steps 31 to 60, so GMRES(30) pays
for one restart. PETSc runs on one core, in the faster of its AIJ and SELL formats, if `LANEWISE_PETSC_PYTHON`
names a Python that has petsc4py. Two MPI ranks on one machine meet Lanewise's own two threads. Whole solves
of small SuiteSparse matrices include all set-up. A CG step is charged for each non-zero once, with a 16-bit
column if the matrix is unstructured, and for ten reads or writes of a vector."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from benchmarks import _sparse_steps as steps
from benchmarks._sparse_systems import grid, point_cloud
from benchmarks.harness import Case, Contest, Contestant, close_to
from lanewise import sparse

MATRICES = Path(__file__).resolve().parents[2] / "shared" / "data" / "matrices"
SMALL = {
    "cg": ("1138_bus", "bcsstk18", "gr_30_30", "mhd1280b"),
    "gmres": ("cage9", "jpwh_991", "sherman5", "young1c"),
}
METHODS = {"cg": "CG", "gmres": "GMRES(30)"}
# The product reads p and writes q; the updates read q and the diagonal, and read and write x, r and p.
CG_VECTOR_PASSES = 10


def generated(pattern):
    return sparse.generate_rows(sparse.read_matrix(MATRICES / "1138_bus.mtx.gz"), 10**6, pattern=pattern)


# How to make each matrix, and the bytes of a non-zero.
LARGE = {
    "first": {
        "100³ Laplacian": (partial(grid, 100, 100, 100), 8),
        "unstructured 3-D, 10⁶ rows": (partial(point_cloud, 10**6, 3, 8), 10),
    },
    "second": {
        "1500×900 Laplacian": (partial(grid, 1500, 900), 8),
        "unstructured 2-D, 1.5×10⁶ rows": (partial(point_cloud, 1_500_000, 2, 5), 10),
        "banded 1138_bus, 10⁶ rows": (partial(generated, "banded"), 10),
        "five-band 1138_bus, 10⁶ rows": (partial(generated, "five-band"), 10),
    },
}


def cases(settings):
    petsc = os.environ.get("LANEWISE_PETSC_PYTHON")
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, (make, entry_bytes) in LARGE[settings.shapes].items():
        if make.func is generated and not MATRICES.is_dir():
            continue
        for method, title in METHODS.items():
            yield Case(f"{title} step", name, partial(against_scipy, make, method, entry_bytes))
            if petsc and not settings.isa:
                yield Case(
                    f"{title} step, PETSc", name, partial(against_petsc, make, method, petsc), threads=1
                )
            if mpiexec and not settings.isa:
                yield Case(
                    f"{title} step, 2 ranks", name, partial(on_ranks, make, method, mpiexec), threads=2
                )
    if settings.shapes == "first" and MATRICES.is_dir():
        for method, names in SMALL.items():
            for name in names:
                yield Case("whole solve", f"{name}, {METHODS[method]}", partial(whole_solve, name, method))


class Large:
    def __init__(self, make):
        self.A = make()
        self._folder = tempfile.TemporaryDirectory()
        self.path = str(Path(self._folder.name) / "A.npz")
        sp.save_npz(self.path, self.A, compressed=False)
        self.matrix = sparse.Matrix(self.A)
        self.scipy_residual = cache(lambda method: steps.with_scipy(self.A, method)[0])

    def on_threads(self, method, name="lanewise"):
        return Contestant(name, lambda: partial(steps.with_lanewise, self.matrix, method))

    def in_process(self, name, launcher, kind, *arguments):
        command = [*launcher, steps.__file__, kind, self.path, *arguments]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # Without the script's folder on its path, where other suites would hide standard modules.
        environment["PYTHONSAFEPATH"] = "1"
        return Contestant(name, lambda: lambda: json.loads(subprocess.check_output(command, env=environment)))

    def contest(self, method, ours, peers, bytes_moved=0):
        check = close_to(self.scipy_residual(method), of_largest=1e-4)
        return Contest([ours], peers, check, bytes_moved=bytes_moved, self_timed=True)


large = lru_cache(maxsize=1)(Large)


def against_scipy(make, method, entry_bytes):
    system = large(make)
    A = system.A
    moved = A.nnz * entry_bytes + CG_VECTOR_PASSES * 8 * A.shape[0] if method == "cg" else 0
    peer = Contestant("scipy", lambda: partial(steps.with_scipy, A, method))
    return system.contest(method, system.on_threads(method), [peer], moved)


def against_petsc(make, method, python):
    system = large(make)
    peers = [system.in_process(f"petsc {kind}", [python], "petsc", method, kind) for kind in ("aij", "sell")]
    return system.contest(method, system.on_threads(method), peers)


def on_ranks(make, method, mpiexec):
    system = large(make)
    ranks = system.in_process("lanewise", [mpiexec, "-n", "2", sys.executable], "ranks", method)
    return system.contest(method, ranks, [system.on_threads(method, "lanewise on 2 threads")])


def whole_solve(name, method):
    A = sparse.read_matrix(MATRICES / f"{name}.mtx.gz")
    b = A @ np.ones(A.shape[0])
    options = {"restart": steps.RESTART} if method == "gmres" else {}

    def with_scipy():
        inverse = sp.diags_array(1 / A.diagonal())
        return getattr(scipy.sparse.linalg, method)(A, b, rtol=1e-8, M=inverse, **options)[0]

    def check(x):
        assert np.linalg.norm(b - A @ x) <= 1.001e-8 * np.linalg.norm(b), "the residual is too large"

    ours = Contestant("lanewise", lambda: lambda: sparse.solve(A, b).x)
    return Contest([ours], [Contestant("scipy", lambda: with_scipy)], check)
