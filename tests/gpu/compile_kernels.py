"""Compiles every kernel for sm_90, from the real host code's own launches. `make gpu-compile` runs it."""

import ast
import re
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp
from numba import cuda
from support.driverless import driverless
from support.gpu import DTYPES, OPS, Foreign, values

import lanewise as lw
from lanewise.gpu import kernels
from lanewise.gpu.arrays import as_cuda_array
from lanewise.gpu.solver import GpuBackend
from lanewise.sparse.backend import LocalRows

pytestmark = pytest.mark.filterwarnings("error")


def float64_instructions(ptx):
    return re.findall(r"^\s*([a-z][\w.]*\.f64[\w.]*)\s", ptx, re.MULTILINE)


def compiled(work, *, doubles=False):
    """The names of the kernels that `work` launches."""
    with driverless() as launches:
        work()
    assert launches
    for name, ptx, arguments in launches:
        assert ".target sm_90" in ptx
        assert len(re.findall(r"\.param [^\n]*_param_\d+", ptx)) == len(arguments), name
        assert doubles or not float64_instructions(ptx), name
        # A call, a stack array or an atomic would cost speed or the repeatable bits.
        assert not re.findall(r"^\s*(?:call|atom|red|ld\.local|st\.local)\b.*", ptx, re.MULTILINE), name
    return {name for name, _, _ in launches}


def put(shape, dtype="f4"):
    """Numba cannot upload bfloat16."""
    x = values(shape, dtype)
    return Foreign(cuda, x) if dtype is ml_dtypes.bfloat16 else cuda.to_device(x)


def solver_passes(dtype):
    matrix, dtype = sp.csr_array(np.ones((40, 43), dtype)), np.dtype(dtype)
    backend = GpuBackend(LocalRows(matrix[:, :40], matrix[:, 40:], np.arange(2)), dtype, 4, 0)
    backend.write(1, np.arange(40))
    assert backend.read(1).tolist() == list(range(40))
    assert not backend.read(0).any()
    assert backend.outgoing(0).shape == (2,)
    backend.product(0, 1, None)
    backend.add_foreign(0, 1, 2)
    backend.multiply(0, 1, 2)
    assert backend.dots(range(3), 0, 1).shape == (2, 3)
    backend.combine(3, 0.5, range(2), np.ones(2))
    backend.update_residual(0, 1, 0.5, 2)
    backend.update_direction(0, 1, 2, 0.5, 0.5, None)


def every_kernel():
    assert lw.sum(put(40_000)).copy_to_host().shape == ()
    lw.mean(put((200, 40)), axis=0, out=Foreign(cuda, np.zeros(80, "f4")[::-2]))
    lw.max_pool(put((1, 4, 4, 3)), 2, return_indices=True)
    lw.move_mean(put(100), 9)
    lw.move_sum(put(2000), 1500)
    solver_passes("f4")


def test_every_kernel_in_float32():
    files = Path(kernels.__file__).parent.glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    written = {
        node.name for node in nodes if "kernel" in map(ast.unparse, getattr(node, "decorator_list", []))
    }
    assert compiled(every_kernel) == written


def test_float64_arithmetic_would_be_noticed():
    @cuda.jit
    def careless(x):
        x[0] = x[0] * 0.1

    with pytest.raises(AssertionError, match="careless"):
        compiled(lambda: careless[128, 1](put(1)))


WITHOUT_DOUBLES = [
    *[(function, 40, "f4") for function in (lw.prod, lw.argmin)],
    (lw.min, 40, "f2"),
    (lw.sum, 9, ml_dtypes.bfloat16),
    (lw.sum, 9, "c8"),
    (lw.sum, 9, "?"),
    (lw.prod, 9, "u1"),
    (lw.argmax, 40, "u8"),
    (lw.max, 40, "i1"),
    (partial(lw.sum, dtype="i2"), 9, "f4"),
    (partial(lw.sum, dtype="?"), 9, "f4"),
    (partial(lw.sum, axis=(1, 3)), (2, 2, 2, 2), "f4"),
    (partial(lw.avg_pool, window=2, layout="channels_first"), (1, 2, 4), "f2"),
    (partial(lw.rms_pool, window=2), (1, 2, 2, 2, 1), "f4"),
]
WITH_DOUBLES = [
    (lw.prod, 40, "f8"),
    (lw.mean, 9, "u8"),
    (partial(lw.move_sum, window=2), 9, "f8"),
    (partial(lw.avg_pool, window=300), (1, 300, 1), ml_dtypes.bfloat16),
]


@pytest.mark.parametrize(("function", "shape", "dtype"), WITHOUT_DOUBLES)
def test_other_rules_and_dtypes(function, shape, dtype):
    compiled(lambda: function(put(shape, dtype)).copy_to_host())


@pytest.mark.parametrize(("function", "shape", "dtype"), WITH_DOUBLES)
def test_rules_that_work_in_float64(function, shape, dtype):
    compiled(lambda: function(put(shape, dtype)).copy_to_host(), doubles=True)


@pytest.mark.parametrize("name", OPS)
def test_users_ops(name):
    dtype, identity, op = OPS[name]
    compiled(lambda: lw.reduce(op, put(9, dtype), identity=identity), doubles=dtype == "f8")


@pytest.mark.parametrize("dtype", ["c8", "f8"])
def test_the_solver_in_other_dtypes(dtype):
    compiled(partial(solver_passes, dtype), doubles=dtype == "f8")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_each_function_in_each_dtype(dtype):
    def work():
        for function in (lw.sum, lw.prod, lw.mean, lw.max, lw.argmin):
            function(put(40, dtype))
        lw.sum(put(9), dtype=dtype)
        lw.reduce(np.maximum, put(9, "i4"), identity=0, dtype=dtype)
        lw.max_pool(put((1, 2, 1), dtype), 2, return_indices=True)
        lw.move_sum(put(1100, dtype), 1100)

    compiled(work, doubles=True)


def test_an_array_of_numba_names_its_gpu():
    with driverless():
        assert as_cuda_array("x", put(8)[2:]).device == 0


def test_a_broadcast_array_of_numba_is_not_taken_for_a_dense_one():
    with driverless():
        rows = cuda.to_device(np.broadcast_to(values(3), (5, 3)))
        x = as_cuda_array("x", rows)
        assert (x.strides, len(x.span)) == ((0, 1), rows.alloc_size)
        with pytest.raises(ValueError, match="broadcast"):
            lw.move_sum(put((5, 3)), 2, out=rows)


def test_empty_arrays():
    compiled(lambda: [lw.sum(put((0, 3)), axis=axis).copy_to_host() for axis in (0, 1)])
