"""`cg` and `gmres` beside SciPy's own."""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from support.sparse_systems import dominant, laplacian, random_values, tridiagonal

from lanewise import sparse


def both(name, *arguments, **options):
    """Asserts that both libraries show their callbacks, and return, the same things."""
    outcomes = []
    for library in (sparse, sla):
        seen = []
        x, info = getattr(library, name)(
            *arguments, callback=lambda v, seen=seen: seen.append(np.copy(v)), **options
        )
        outcomes.append((x, info, np.array(seen)))
    for ours, theirs in zip(*outcomes):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)
    assert outcomes[0][0].dtype == outcomes[1][0].dtype


@pytest.mark.parametrize("name", ["cg", "gmres"])
def test_signatures(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (sparse, sla))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


OPTIONS = [{}, {"maxiter": 2}, {"rtol": 0, "atol": 1e-3}, {"x0": "Mb"}, {"x0": np.ones((80, 1))}]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("options", OPTIONS)
def test_cg_takes_the_same_steps(dtype, options):
    A, b = dominant(80, dtype, hermitian=True), random_values((80, 1), dtype)
    for M in (sp.diags_array(1 / A.diagonal()), sla.aslinearoperator(sp.diags_array(A.diagonal() ** -0.5))):
        both("cg", A, b, M=M, **options)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("kind", ["x", "pr_norm", "legacy"])
@pytest.mark.parametrize("options", OPTIONS)
def test_gmres_takes_the_same_steps(dtype, kind, options):
    A, b = dominant(80, dtype), 1000 * random_values(80, dtype)
    both("gmres", A, b, restart=4, M=sp.diags_array(1 / A.diagonal()), callback_type=kind, **options)


def test_the_default_restart_and_the_legacy_warning():
    both("gmres", laplacian(15, 2), np.arange(225), callback_type="pr_norm")
    with pytest.warns(DeprecationWarning, match="callback_type"):
        assert sparse.gmres(tridiagonal(50), np.ones(50), maxiter=3, callback=abs)[1] == 3
    with pytest.raises(ValueError, match="callback_type is 'y'"):
        sparse.gmres(tridiagonal(5), np.ones(5), callback_type="y")


def test_cg_solves_what_scipy_gets_away_with():
    b = np.arange(12.0)
    both("cg", -tridiagonal(12), b)
    both("cg", tridiagonal(12) - 0.5 * sp.eye_array(12), b)


def test_an_operator_can_carry_its_preconditioner():
    A = dominant(50, hermitian=True)
    operator = sla.LinearOperator(A.shape, A.dot)
    operator.psolve = lambda r: r / A.diagonal()
    both("cg", operator, np.ones(50))
