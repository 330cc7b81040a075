"""Moves arrays, with their strides, to and from the simulator or a real device."""

import os
from contextlib import contextmanager, nullcontext

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.lib.array_utils import byte_bounds

import lanewise.gpu
from lanewise.gpu.binding import find_cuda

ON_GPU = os.environ.get("LANEWISE_TEST_ON_GPU") == "1"
DTYPES = ("f8", "f4", "f2", ml_dtypes.bfloat16, "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?")
LENGTHS = (0, 1, 31, 33, 1025)
needs_simulator = pytest.mark.skipif(ON_GPU, reason="it looks inside the simulator")

# The dtype, identity and op of reductions that between them use every operation.
OPS = {
    "hypot": ("f4", 0, lambda a, b: np.sqrt(a * a + b * b)),
    "parallel": ("f8", np.inf, lambda a, b: 1 / (1 / a + 1 / b)),
    "either": ("f2", 0, lambda a, b: np.where(abs(a) >= abs(b), a, b)),
    "fmin": ("f4", np.nan, lambda a, b: -np.fmax(-np.fmin(a, b), -b)),
    "chances": ("f8", 0, lambda a, b: a + b - a * b),
    "xor": ("u8", 0, lambda a, b: (a | b) & ~(a & b)),
    "wrapping": ("i1", 0, lambda a, b: np.where(a + b < 0, a + b, a + b ^ 0)),
    "modular": ("i4", 0, lambda a, b: (a % 7 + b - b // 7 * 7 + a // 0 + b % -1 + a // -1 + a) % 7),
    "unsigned": ("u8", 0, lambda a, b: (a % 7 + b - b // 7 * 7) % 7),
    "least": ("u4", np.inf, lambda a, b: np.where((a <= b) & ~(a > b) | (a == b), np.minimum(a, b), b)),
    "parity": ("?", 0, lambda a, b: (a ^ b) & (a != b)),
}


class Foreign:
    """Another library's array: nothing but the interface, over a copy of the memory under a host view."""

    def __init__(self, cuda, view, **interface):
        self._root = view
        while isinstance(self._root.base, np.ndarray):
            self._root = self._root.base
        low, high = byte_bounds(self._root)
        self._offset, self._strides = view.ctypes.data - low, view.strides
        self.shape, self.dtype = view.shape, view.dtype
        raw = (
            np.ndarray(high - low, np.uint8, self._root.ravel("K").view(np.uint8))
            if view.size
            else np.zeros(1)
        )
        self.memory = cuda.to_device(raw.copy())
        address = self.memory.__cuda_array_interface__["data"][0] + self._offset if view.size else 0
        self.__cuda_array_interface__ = {
            "shape": view.shape,
            "strides": None if view.flags.c_contiguous else view.strides,
            "typestr": view.dtype.str,
            "data": (address, False),
            "version": 3,
        } | interface

    def copy_to_host(self):
        return np.ndarray(self.shape, self.dtype, self.memory.copy_to_host(), self._offset, self._strides)


class Device:
    def __init__(self, cuda, traces):
        self.cuda, self.traces = cuda, traces

    def put(self, view, **interface):
        return Foreign(self.cuda, np.asarray(view), **interface)

    def run(self, function, x, *arguments, **options):
        """The function's result for `x` on the device, as NumPy arrays."""
        result = function(self.put(x), *arguments, **options)
        results = result if isinstance(result, tuple) else (result,)
        assert all(hasattr(each, "__cuda_array_interface__") for each in results)
        copies = tuple(each.copy_to_host() for each in results)
        return copies if isinstance(result, tuple) else copies[0]

    def assert_matches_cpu(self, function, x, *arguments, eps=0, **options):
        """`eps` is the error allowed, in roundings of the largest finite result."""
        actual, expected = self.run(function, x, *arguments, **options), function(x, *arguments, **options)
        for pair in zip(*(each if isinstance(each, tuple) else (each,) for each in (actual, expected))):
            assert_close(*pair, eps)


def assert_close(actual, expected, eps=0):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "iub":
        return np.testing.assert_array_equal(actual, expected)
    rounding = float(ml_dtypes.finfo(expected.dtype).eps) * (min(eps, 1) if expected.itemsize == 2 else eps)
    actual, expected = (
        each.astype(complex if each.dtype.kind == "c" else float) for each in (actual, expected)
    )
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rounding * largest)


@contextmanager
def device(warp_size=32):
    """On the simulator, any error or warning that it finds fails the test."""
    with nullcontext([]) if ON_GPU else lanewise.gpu.simulated(warp_size=warp_size) as traces:
        yield Device(find_cuda("LANEWISE_TEST_ON_GPU is 1"), traces)
    faults = [str(finding) for trace in traces for finding in trace.errors + trace.warnings]
    assert not faults, "\n".join(faults[:3])


def values(shape, dtype=np.float32, seed=0):
    """Integers use their whole range. Floats lie around 1, so that sums do not cancel."""
    dtype, generator = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return generator.random(shape) < 0.5
    if dtype.kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    real, imaginary = (np.exp(generator.normal(0, 0.2, shape)) for _ in range(2))
    return np.array(real + 1j * imaginary if dtype.kind == "c" else real, dtype)


def easy_matrix(size, dtype=float, hermitian=False):
    """Solved in a few steps, as the simulator is slow. Each row is tied to one far from it."""
    rows = np.arange(size)
    ties = sp.csr_array(
        (values(size, dtype) / 50, (rows, (rows + size // 2) % max(size, 1))), shape=(size, size)
    )
    diagonal = sp.csr_array((values(size, float, seed=1), (rows, rows)), shape=(size, size))
    return sp.csr_array(diagonal + ties + (ties.conj().T if hermitian else 0), dtype=dtype)
