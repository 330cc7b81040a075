"""Arithmetic beyond the operators."""

from lanewise.jit.values import Int, Operand, Value, as_value, intrinsic, unify, where


def minimum(a: Operand, b: Operand) -> Value:
    """`a` if it is less than `b`, else `b`: so a NaN in `b` stays, and one in `a` is dropped."""
    a, b = unify(a, b)
    return where(a < b, a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """`a` if it is greater than `b`, else `b`: so a NaN in `b` stays, and one in `a` is dropped."""
    a, b = unify(a, b)
    return where(a > b, a, b)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    """NaN stays NaN."""
    return minimum(high, maximum(low, x))


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once where the target can, and twice elsewhere."""
    a, b, c = unify(a, b, c)
    return intrinsic(f"llvm.fmuladd.{a.type.suffix}", a.type, a, b, c) if a.type.is_float else a * b + c


def sqrt(x: Value) -> Value:
    return intrinsic(f"llvm.sqrt.{x.type.suffix}", x.type, x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    a, b = unify(magnitude, sign)
    return intrinsic(f"llvm.copysign.{a.type.suffix}", a.type, a, b)


def is_nan(x: Value) -> Value:
    return x != x


def ceil_div(count: Int, divisor: Int) -> Value:
    return (as_value(count) + divisor - 1) // divisor
