"""Stands in for the `numba` package, as far as a CUDA script uses it."""

from types import SimpleNamespace
from typing import Any

from lanewise.sim import cuda, types

__all__ = ["NumbaPerformanceWarning", "config", "cuda", "jit", "literal_unroll", "njit", "prange", "types"]


class config:
    """Settings can be assigned, and have no effect."""

    ENABLE_CUDASIM = False


class NumbaPerformanceWarning(Warning):
    """Never raised, but scripts name it to silence it."""


errors = SimpleNamespace(NumbaPerformanceWarning=NumbaPerformanceWarning)
core = SimpleNamespace(config=config, errors=errors, types=types)


def jit(function: Any = None, *args: Any, **options: Any) -> Any:
    """Host functions run as plain Python."""
    return function if callable(function) else lambda target: target


def literal_unroll(items: Any) -> Any:
    return items


def vectorize(*args: Any, **options: Any) -> Any:
    """Scripts often import it and never use it."""
    raise NotImplementedError("the simulator runs cuda.jit kernels, not vectorize or guvectorize")


guvectorize = vectorize
njit = jit
prange = range


def __getattr__(name: str) -> Any:
    if name in types.BY_NAME or name in ("void", "none"):
        return getattr(types, name)
    raise AttributeError(f"the simulator has no numba.{name}")
