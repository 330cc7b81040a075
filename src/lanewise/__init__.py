"""The compute kernels that NumPy lacks."""

from lanewise.epilogue.requantize import FixedPoint, Requantize
from lanewise.gemm.frontend import matmul
from lanewise.gemm.packed import PackedMatrix, pack
from lanewise.operands.quantize import quantize
from lanewise.operands.quantized import Quantized
from lanewise.runtime import Context, info

__all__ = [
    "Context",
    "FixedPoint",
    "PackedMatrix",
    "Quantized",
    "Requantize",
    "info",
    "matmul",
    "pack",
    "quantize",
]
