"""The compute kernels that NumPy lacks."""

from lanewise.operands.quantized import Quantized
from lanewise.runtime import Context, info

__all__ = [
    "Context",
    "Quantized",
    "info",
]
