"""Stands in for `numba.types`: casts inside a kernel, and signatures for `cuda.jit`."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.sim.scalars import BY_DTYPE, derived


@dataclass(frozen=True)
class Signature:
    """None stands for whatever needs no conversion: an array, or no result."""

    return_type: "ScalarType | None"
    args: tuple["ScalarType | None", ...]


class OpaqueType:
    """`void`, or an array type such as `float32[:, ::1]`."""

    def __call__(self, *args: Any) -> Signature:
        return Signature(None, tuple(map(_scalar_or_none, args)))


class ScalarType:
    def __init__(self, dtype: Any) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.name: str = self.dtype.name
        self.type = self
        self._values = BY_DTYPE.get(self.dtype)

    def __call__(self, *args: Any) -> Any:
        if not args or isinstance(args[0], ScalarType | OpaqueType):
            return Signature(self, tuple(map(_scalar_or_none, args)))
        (value,) = args
        if self._values is None:
            return bool(value)
        return derived(self._values, value.item() if isinstance(value, np.generic) else value, value)

    def __getitem__(self, axes: Any) -> OpaqueType:
        return OpaqueType()

    def __repr__(self) -> str:
        return self.name


_BY_NAME = {dtype.name: ScalarType(dtype) for dtype in [*BY_DTYPE, np.dtype(bool)]}
_ALIASES = {"boolean": "bool", "bool_": "bool", "b1": "bool", "byte": "uint8", "double": "float64"}
_ALIASES |= {"int_": "int64", "intp": "int64", "uintp": "uint64", "intc": "int32", "uintc": "uint32"}
_ALIASES |= {dtype.str[1:]: dtype.name for dtype in BY_DTYPE if dtype.kind in "iufc"}
BY_NAME = _BY_NAME | {alias: _BY_NAME[name] for alias, name in _ALIASES.items()}

void = none = OpaqueType()


def __getattr__(name: str) -> ScalarType:
    if name not in BY_NAME:
        raise AttributeError(f"the simulator has no Numba type {name!r}")
    return BY_NAME[name]


def is_from_numba(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("numba", "numba_cuda")


def scalar_type(dtype: Any) -> ScalarType:
    """The type that a NumPy dtype, a Numba type or a name stands for."""
    if isinstance(dtype, ScalarType):
        return dtype
    name = str(dtype) if is_from_numba(dtype) else np.dtype(dtype).name
    if name not in BY_NAME:
        raise TypeError(
            f"dtype is {dtype}; the simulator takes booleans, integers, floats and complex numbers"
        )
    return BY_NAME[name]


def _scalar_or_none(kind: Any) -> ScalarType | None:
    return BY_NAME.get(str(kind).strip())


def parse_signature(signature: Any) -> Signature | None:
    """One signature in any of Numba's spellings. A list of several leaves the arguments as they are."""
    if isinstance(signature, list):
        return parse_signature(signature[0]) if len(signature) == 1 else None
    if signature is None or isinstance(signature, Signature):
        return signature
    if isinstance(signature, str):
        result, _, args = re.sub(r"\[[^]]*]", "[]", signature).rstrip(" ,)").rpartition("(")
        names = args.split(",") if args.strip() else []
        return Signature(_scalar_or_none(result), tuple(map(_scalar_or_none, names)))
    if isinstance(signature, tuple):
        return void(*signature)
    return Signature(_scalar_or_none(signature.return_type), tuple(map(_scalar_or_none, signature.args)))
