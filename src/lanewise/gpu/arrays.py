"""Arrays in a GPU's memory, as the CUDA Array Interface describes them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.operands.dtypes import BFLOAT16, DType
from lanewise.operands.windows import Shape

_DLPACK_CUDA_DEVICES = (2, 13)  # device memory, and managed memory
_LEGACY_STREAM = 1


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class CudaArray:
    name: str
    owner: Any
    address: int
    shape: Shape
    strides: Shape
    """In elements."""
    dtype: DType
    read_only: bool
    stream: int
    """Where work on the array may be pending. Numba names none for its default stream."""
    names_stream: bool
    """Before version 3 of the interface, which PyTorch does not speak, that may be any stream."""
    device: int | None
    """None if the array does not say, which stands for the current GPU."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> int:
        """How many elements above the array's lowest address its first one lies."""
        return sum(-stride * (size - 1) for size, stride in zip(self.shape, self.strides) if stride < 0)

    @property
    def span(self) -> range:
        """The addresses from the array's lowest byte to its highest."""
        if not self.size:
            return range(0)
        start = self.address - self.first * self.dtype.itemsize
        elements = 1 + sum(abs(stride) * (size - 1) for size, stride in zip(self.shape, self.strides))
        return range(start, start + elements * self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense_strides(self.shape)))

    def overlaps(self, other: "CudaArray") -> bool:
        return max(self.span.start, other.span.start) < min(self.span.stop, other.span.stop)


def as_cuda_array(name: str, given: Any) -> CudaArray:
    device = _device_number(name, given)
    try:
        interface = given.__cuda_array_interface__
    except (AttributeError, KeyError, RuntimeError) as error:
        raise TypeError(
            f"{name}, a {type(given).__name__}, cannot be read as a CUDA array: {error}"
        ) from None
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; fill it first")
    if hasattr(given, "is_neg") and (given.is_neg() or given.is_conj()):
        raise TypeError(f"{name} is negated or conjugated lazily; pass {name}.resolve_neg().resolve_conj()")
    # The interface has no name for bfloat16.
    is_bfloat16 = str(getattr(given, "dtype", "")).endswith("bfloat16")
    dtype = BFLOAT16 if is_bfloat16 else np.dtype(interface["typestr"])
    shape = tuple(map(int, interface["shape"]))
    address, read_only = int(interface["data"][0]), bool(interface["data"][1])
    # Numba's interface calls a broadcast array dense.
    stated = given.strides if _is_numbas(given) else interface.get("strides")
    strides_bytes = stated or [n * dtype.itemsize for n in dense_strides(shape)]
    strides_bytes = [0 if size <= 1 else int(stride) for size, stride in zip(shape, strides_bytes)]
    if not dtype.isnative or any(offset % dtype.itemsize for offset in (address, *strides_bytes)):
        raise ValueError(f"{name} is byte-swapped or unaligned, which a GPU cannot load; pass a plain copy")
    strides = tuple(stride // dtype.itemsize for stride in strides_bytes)
    stream, names_stream = int(interface.get("stream") or _LEGACY_STREAM), interface["version"] >= 3
    return CudaArray(name, given, address, shape, strides, dtype, read_only, stream, names_stream, device)


def _is_numbas(given: Any) -> bool:
    return hasattr(given, "__cuda_ndarray__")


def _device_number(name: str, given: Any) -> int | None:
    if _is_numbas(given):  # Numba's arrays, and so our results, speak no DLPack
        return int(given.gpu_data.context.device.id)
    if not hasattr(given, "__dlpack_device__"):
        return None
    kind, number = given.__dlpack_device__()
    if kind not in _DLPACK_CUDA_DEVICES:
        raise TypeError(f"{name} is not on an NVIDIA GPU: its DLPack device type is {int(kind)}")
    return int(number)


def as_cuda_out(out: Any, x: CudaArray, shape: Shape, dtype: DType) -> CudaArray | None:
    if out is None:
        return None
    if isinstance(out, np.ndarray):
        raise TypeError(f"{x.name} is on a GPU, so out must be a CUDA array too, not a NumPy array")
    target = as_cuda_array("out", out)
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    if target.dtype != dtype:
        raise TypeError(f"out has dtype {target.dtype}, but the result has dtype {dtype}")
    if target.read_only or (target.size and any(n > 1 and not s for n, s in zip(shape, target.strides))):
        raise ValueError("out is read-only or broadcast; pass a writable array")
    if None not in (x.device, target.device) and x.device != target.device:
        raise ValueError(f"out is on GPU {target.device}, but {x.name} is on GPU {x.device}; use one GPU")
    return target
