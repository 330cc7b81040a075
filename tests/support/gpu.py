"""Moves arrays, with their strides, to and from the simulator or a real device."""

import os
from contextlib import contextmanager, nullcontext

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import lanewise.gpu
from lanewise.gpu.binding import find_cuda

ON_GPU = os.environ.get("LANEWISE_TEST_ON_GPU") == "1"
LENGTHS = (0, 1, 31, 33, 1025)
needs_simulator = pytest.mark.skipif(ON_GPU, reason="it looks inside the simulator")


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
