"""`matmul`: checks its arguments, finds the plan, and launches it."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.epilogue.arguments import Activation, Clamp, Epilogue
from lanewise.epilogue.recipe import NEEDS_WIDER_SUMS
from lanewise.epilogue.requantize import FixedPoint, Requantize
from lanewise.gemm.by_numpy import matmul_by_numpy
from lanewise.gemm.kept import KEPT_SIDES, kept_panels, kept_rows
from lanewise.gemm.packed import PackedMatrix
from lanewise.gemm.plan import Plan, Side, make_plan
from lanewise.operands.dtypes import Array
from lanewise.operands.intake import can_write_directly, check_out
from lanewise.operands.quantized import Quantized, as_operand, parts, signature
from lanewise.runtime import Plans, Settings, current_settings

Operand = Array | Quantized
_ONE = 1.0
_NO_EPILOGUE = Epilogue()
_plans: Plans[Plan | None] = Plans()
_bare_plans: Plans[Plan] = Plans()
"""For two plain arrays and no keywords, where the look-up itself is much of a small product's time."""


def matmul(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized | PackedMatrix,
    *,
    alpha: float = _ONE,
    bias: ArrayLike | Quantized | None = None,
    residual: ArrayLike | Quantized | None = None,
    activation: Activation = None,
    clamp: Clamp = None,
    dtype: DTypeLike | None = None,
    requantize: Requantize | FixedPoint | None = None,
    cache: Literal["a", "b", "both"] | None = None,
    out: Array | None = None,
) -> Any:
    """The matrix product, with `np.matmul`'s shapes. Integer sums are exact.

    The epilogue is fused, in this order: + an integer `bias`, × the operands' scales and `alpha`, + a float
    `bias`, + `residual`, `activation`, `clamp`, then conversion to `dtype` or by `requantize`.
    `cache` promises that an operand will not change, so that its packed form is kept in the `Context`.
    """
    settings = current_settings()
    no_steps = alpha is _ONE and bias is None and residual is None and activation is None and clamp is None
    if no_steps and dtype is None and requantize is None:
        if type(a) is type(b) is np.ndarray and cache is None and out is None:
            bare_key = (settings, a.dtype, a.shape, a.strides, b.dtype, b.shape, b.strides)
            if bare := _bare_plans.get(bare_key):
                result = np.empty(bare.shape, bare.dtype)
                bare.launch(
                    result, None, None, None, None, None, None, None, None, None, None, None, a, b, None
                )
                return result
            result = _multiply(settings, as_operand("a", a), b, _NO_EPILOGUE, (), None)
            _remember_if_bare(bare_key, settings, a, b)
            return result
        epilogue = _NO_EPILOGUE
    else:
        epilogue = Epilogue(alpha, bias, residual, activation, clamp, dtype, requantize)
    if cache is not None and not (isinstance(cache, str) and cache in KEPT_SIDES):
        raise ValueError(f"cache must be 'a', 'b', 'both' or None, not {cache!r}")
    return _multiply(settings, as_operand("a", a), b, epilogue, KEPT_SIDES[cache] if cache else (), out)


def _remember_if_bare(key: Any, settings: Settings, a: Array, b: Array) -> None:
    """Not integer sums in 64 bits, which may overflow the result and so need their status read."""
    if a.dtype.isnative and b.dtype.isnative:
        plan = _plans.get((settings, signature(a), signature(b), _NO_EPILOGUE.key, (), None, False))
        if plan and not plan.swapped and not plan.may_overflow:
            _bare_plans.remember(key, plan)


def _multiply(
    settings: Settings,
    a: Operand,
    given_b: Any,
    epilogue: Epilogue,
    kept: tuple[Side, ...],
    out: Any,
    wide: bool = False,
) -> Any:
    ahead: tuple[Side, ...]
    if type(given_b) is PackedMatrix:
        packed, b, b_key, ahead = given_b, given_b._outline, given_b._key, ("b",)
    else:
        packed, b = None, as_operand("b", given_b)
        b_key, ahead = signature(b), kept
    left, right = parts(a), parts(b)
    direct = isinstance(out, np.ndarray) and can_write_directly(out, left[0], right[0], *epilogue.arrays[:2])
    key = (settings, signature(a), b_key, epilogue.key, ahead, signature(out) if direct else None, wide)
    plan = _plans.get(key) or _plans.remember(
        key, make_plan(settings, a, b, epilogue, out if direct else None, ahead, wide)
    )
    if plan is None:
        return matmul_by_numpy(a, packed.unpack() if packed else b, epilogue, out)
    if out is not None:
        check_out(out, plan.shape, plan.dtype)
    if plan.swapped:
        left, right = right, left
    elif "a" in kept and (rows := kept_rows(a)) is not a:
        return _multiply(settings, rows, given_b, epilogue, kept, out, wide)
    values, totals = right[0], None
    if packed:
        if plan.panels is None:
            return _multiply(settings, a, packed.unpack(), epilogue, (), out, wide)
        values, totals = packed._panels(settings, plan.panels)
    elif plan.panels:
        values, totals = kept_panels(settings, a if plan.swapped else b, plan.swapped, plan.panels)
    result = out if direct else np.empty(plan.shape, plan.dtype)
    status = plan.launch(
        result, left[1], left[2], right[1], right[2], *epilogue.arrays, left[0], values, totals
    )
    if status & NEEDS_WIDER_SUMS:
        return _multiply(settings, a, given_b, epilogue, kept, out, wide=True)
    if status:
        advice = "; pass dtype=np.int64" if epilogue.requantize is None and plan.dtype == np.int32 else ""
        raise OverflowError(
            f"a sum of this product does not fit {'int64' if plan.dtype == np.int64 else 'int32'}{advice}"
        )
    if out is not None and not direct:
        out[...] = result
        result = out
    return result if epilogue.requantize is None else epilogue.wrap(result)
