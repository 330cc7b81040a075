"""Runs on each of two ranks: `python -m mpi4py -m support.gpu_ranks`."""

import sys
from unittest.mock import patch

import numpy as np
import pytest
from mpi4py import MPI
from support.gpu import ON_GPU, device, easy_matrix
from support.sparse_systems import random_values, true_residual

import lanewise.gpu
from lanewise import sparse

WORLD = MPI.COMM_WORLD


def check(A, parts, method):
    matrix, b = sparse.distribute(A, WORLD, parts), random_values(A.shape[0], A.dtype)
    local = matrix.scatter(b)
    ours, cpu = (sparse.solve(matrix, local, device=name, rtol=1e-3) for name in ("cuda", "cpu"))
    assert (ours.reason, ours.method, ours.iterations) == ("converged", method, cpu.iterations)
    np.testing.assert_allclose(ours.x, cpu.x, atol=1e-12)
    assert true_residual(A, WORLD.bcast(matrix.gather(ours.x)), b) <= 1.001e-3


def a_missing_gpu_on_one_rank_is_raised_on_all():
    matrix = sparse.distribute(easy_matrix(4), WORLD)
    missing = patch.dict(sys.modules, numba=None)
    with missing if WORLD.rank else lanewise.gpu.simulated(), pytest.raises(RuntimeError, match="numba-cuda"):
        sparse.solve(matrix, np.ones(2), device="cuda")


with device(32) as gpu:
    check(easy_matrix(64, hermitian=True), (np.arange(64) >= 31).astype(int), "cg")
    assert ON_GPU or "gather" in {trace.name for trace in gpu.traces}
with device(64):
    check(easy_matrix(22, complex), np.arange(22) % 2, "gmres")
    check(easy_matrix(5), np.ones(5, int), "gmres")  # rank 0 has no rows
a_missing_gpu_on_one_rank_is_raised_on_all()
if WORLD.rank == 0:
    print("passed")
