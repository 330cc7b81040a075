"""What every kernel factory uses."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

from lanewise.gpu.binding import Cuda

Function: TypeAlias = Any
"""A kernel or a device function."""
Decorator: TypeAlias = Callable[[Callable[..., Any]], Function]

THREADS = 256
"""The most in a block."""
WHOLE_WARP = -1
"""The mask that names every lane, at any warp size."""

# Numba keeps compiled code on the kernel object, so a factory must return the same one again.
factory = lru_cache(maxsize=512)


def decorators(cuda: Cuda) -> tuple[Decorator, Decorator]:
    """For a kernel, and for a device function."""
    return cuda.jit, cuda.jit(device=True, forceinline=True)
