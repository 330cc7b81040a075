"""The compute kernels that NumPy lacks."""

from lanewise.runtime import Context, info

__all__ = [
    "Context",
    "info",
]
