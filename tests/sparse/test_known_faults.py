"""Faults that other solvers have been reported to have."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.sparse_systems import tridiagonal, true_residual

from lanewise.sparse import cg, gmres, solve

both_methods = pytest.mark.parametrize(("method", "drop_in"), [("cg", cg), ("gmres", gmres)])


@both_methods
@pytest.mark.parametrize("rtol", [1e-8, 0])
def test_an_exact_guess_is_returned_at_once(method, drop_in, rtol):
    A, ones = tridiagonal(5), np.ones(5)
    solution = solve(A, A @ ones, x0=ones, rtol=rtol, method=method)
    assert (solution.converged, solution.iterations, solution.x.tolist()) == (True, 0, [1] * 5)
    x, info = drop_in(A, A @ ones, ones, rtol=rtol)
    assert (x.tolist(), info) == ([1] * 5, 0)


@both_methods
@pytest.mark.parametrize(
    ("dtype", "unit"),
    [
        (float, 1e-14),
        (float, 1e-170),
        (float, 1e170),
        (float, 1e-300),
        (np.float32, 1e-25),
        (np.float32, 1e25),
    ],
)
def test_units_change_nothing(method, drop_in, dtype, unit):
    A = tridiagonal(5, dtype)
    b = A @ np.ones(5, dtype)
    x, info = drop_in(A, b * unit)
    assert info == 0
    np.testing.assert_allclose(x / unit, 1, rtol=1e-4)
    for preconditioner in (None, "jacobi", "ilu"):
        options = {"method": method, "preconditioner": preconditioner, "rtol": 1e-5}
        steps = solve(A, b, **options).iterations
        for matrix, expected in ((A, unit), (A * unit, 1)):
            solution = solve(matrix, b * unit, **options)
            assert (solution.converged, solution.iterations) == (True, steps)
            np.testing.assert_allclose(solution.x / expected, 1, rtol=1e-4)


@pytest.mark.parametrize("method", ["gmres", "auto"])
def test_a_singular_matrix_gives_the_best_finite_iterate(method):
    A, b = np.diag([1.0, 2, 0]), np.ones(3)
    solution = solve(A, b, method=method, preconditioner=None)
    assert solution.reason == "breakdown" and "singular" in str(solution)
    assert solution.residual == pytest.approx(3**-0.5) and abs(solution.x).max() < 10
    x, info = gmres(A, b)
    assert info > 0 and abs(x).max() < 10


@pytest.mark.parametrize("method", ["cg", "gmres", "auto"])
def test_an_inconsistent_neumann_problem_ends_no_worse_than_it_began(method):
    A = tridiagonal(50).tolil()
    A[0, 0] = A[-1, -1] = 1
    b = np.arange(50.0)
    solution = solve(A, b, method=method)
    assert not solution.converged
    assert true_residual(A, solution.x, b) <= 1 + 1e-9


def test_the_cap_holds_in_mid_cycle_and_is_a_failure():
    solution = solve(tridiagonal(100), np.ones(100), method="gmres", restart=4, maxiter=6)
    assert (solution.reason, solution.iterations) == ("maxiter", 6)
    assert solution.residual == pytest.approx(0.9487, abs=1e-4)


@both_methods
def test_the_status_comes_from_the_residual_and_not_the_counter(method, drop_in):
    assert drop_in(sp.eye_array(4), np.ones(4), maxiter=1)[1] == 0
    assert drop_in(sp.eye_array(4), np.ones(4), maxiter=0)[1] > 0
    assert solve(sp.eye_array(4), np.ones(4), method=method, maxiter=1).converged


def test_maxiter_has_one_unit_and_watching_changes_nothing():
    A, b, seen = tridiagonal(100), np.ones(100), []
    options = {"method": "gmres", "restart": 4, "maxiter": 6}
    watched = solve(A, b, callback=lambda step, _: seen.append(step), **options)
    assert seen == [1, 2, 3, 4, 5, 6]
    assert np.array_equal(watched.x, solve(A, b, **options).x)
    for kind, steps in (("pr_norm", 24), ("legacy", 6)):
        seen.clear()
        assert gmres(A, b, restart=4, maxiter=6, callback=seen.append, callback_type=kind)[1] == 6
        assert len(seen) == steps
    assert np.array_equal(cg(A, b, callback=lambda x: x.fill(0))[0], cg(A, b)[0])


def test_cg_points_a_nonsymmetric_matrix_to_gmres():
    A, b = np.array([[2, 3], [0, 2]]), np.ones(2)
    with pytest.raises(ValueError, match=r"symmetric.*gmres"):
        solve(A, b, method="cg")
    with pytest.warns(RuntimeWarning, match=r"symmetric.*gmres"):
        assert cg(A, b)[1] > 0
    assert solve(A, b).converged


def test_the_preconditioned_norm_does_not_decide():
    A, b = tridiagonal(20), np.ones(20)
    M = sp.diags_array([1] * 10 + [1e-12] * 10)
    solution = solve(A, b, method="gmres", preconditioner=M)
    assert solution.converged and true_residual(A, solution.x, b) <= 1e-8
    x, info = gmres(A, b, M=M, rtol=1e-8)
    assert info == 0 and true_residual(A, x, b) <= 1e-8


def test_a_drifting_residual_is_not_believed():
    A, b = tridiagonal(2000), np.sin(np.arange(2000) / 500)
    solution = solve(A, b, method="cg", rtol=1e-12)
    assert solution.reason == "stagnated" and "out of reach" in str(solution)
    assert solution.residual == pytest.approx(true_residual(A, solution.x, b), rel=0.5)
    assert solution.residual < 2e-10
    assert cg(A, b, rtol=1e-12)[1] > 0


def test_cg_says_which_product_is_not_positive():
    signs, b = np.diag([1.0, -1]), np.ones(2)
    solution = solve(np.eye(2), b, method="cg", preconditioner=signs)
    assert solution.reason == "indefinite" and "The preconditioner is not positive" in str(solution)
    solution = solve(signs, b, method="cg", preconditioner=None)
    assert solution.reason == "indefinite" and "The matrix is not positive" in str(solution)
    with pytest.warns(RuntimeWarning, match="The preconditioner is not positive"):
        x, info = cg(np.eye(2), b, M=signs)
    assert info > 0 and np.isfinite(x).all()
