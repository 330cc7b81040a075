"""Products of wide integers, bools and complex numbers, which give what `np.matmul` gives."""

import numpy as np

from lanewise.epilogue.arguments import Epilogue
from lanewise.gemm.geometry import result_shape
from lanewise.operands.dtypes import BFLOAT16, Array
from lanewise.operands.intake import broadcast_strides, check_out
from lanewise.operands.quantized import Quantized


def _real(name: str, operand: Array | Quantized) -> Array:
    if operand.dtype.kind not in "biufc" and operand.dtype != BFLOAT16:
        raise TypeError(f"{name} has dtype {operand.dtype}; use floats, integers, bools or complex numbers")
    return operand.dequantize() if isinstance(operand, Quantized) else operand


def matmul_by_numpy(a: Array | Quantized, b: Array | Quantized, epilogue: Epilogue, out: object) -> Array:
    left, right, shape = _real("a", a), _real("b", b), result_shape(a.shape, b.shape)
    for name in ("activation", "clamp", "requantize"):
        if getattr(epilogue, name) is not None:
            raise TypeError(f"{name} needs float, int8, uint8 or int16 operands, not {a.dtype} and {b.dtype}")
    terms = {
        name: _real(name, x) for name in ("bias", "residual") if (x := getattr(epilogue, name)) is not None
    }
    for name, term in terms.items():
        broadcast_strides(name, term, shape)
    result = np.matmul(left, right, dtype=epilogue.dtype)
    if "bias" in terms and terms["bias"].dtype.kind in "biu":
        result = result + terms.pop("bias")
    result = np.asarray(sum(terms.values(), result if epilogue.alpha == 1 else result * epilogue.alpha))
    if epilogue.dtype is not None:
        result = result.astype(epilogue.dtype, casting="same_kind", copy=False)
    if out is None:
        return result
    checked = check_out(out, shape, result.dtype)
    checked[...] = result
    return checked
