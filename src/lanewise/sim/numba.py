"""Stands in for the `numba` package, as far as a CUDA script uses it."""

from types import SimpleNamespace
from typing import Any

from lanewise.sim import cuda, types

__all__ = [
    "NumbaPerformanceWarning",
    "config",
    "cuda",
    "jit",
    "literal_unroll",
    "njit",
    "prange",
    "types",
    "void",
]
__all__ += [name for name in types.BY_NAME if name != "bool"]
__version__ = "0+simulated"


class config:
    """Settings can be assigned, and have no effect."""

    ENABLE_CUDASIM = False


class NumbaWarning(Warning):
    """Never raised, but scripts name it and its kinds to silence them."""


class NumbaPerformanceWarning(NumbaWarning): ...


class NumbaDeprecationWarning(NumbaWarning): ...


class NumbaPendingDeprecationWarning(NumbaWarning): ...


errors = SimpleNamespace(
    NumbaWarning=NumbaWarning, **{kind.__name__: kind for kind in NumbaWarning.__subclasses__()}
)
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
void = none = types.void
from_dtype = types.scalar_type


def __getattr__(name: str) -> Any:
    if name in types.BY_NAME:
        return getattr(types, name)
    raise AttributeError(f"the simulator has no numba.{name}")
