"""Starts the checks of support/sparse_ranks.py under mpiexec."""

import pytest
from support.sparse_systems import run_ranks


def check(ranks, *arguments):
    result = run_ranks(ranks, "-m", "mpi4py", "-m", "support.sparse_ranks", *arguments)
    assert (result.returncode, result.stdout.strip()) == (0, "passed"), result.stderr


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_real_matrices_take_no_more_steps_than_in_scipy(shared_data, ranks):
    check(ranks, "real_matrices", shared_data / "matrices")


def test_a_rank_may_own_no_rows(shared_data):
    check(3, "real_matrices", shared_data / "matrices", 0)


def test_traffic_options_errors_and_memory():
    check(3, "behaviour")
