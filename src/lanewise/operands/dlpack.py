"""DLPack import. NumPy does the work, except that it refuses bfloat16."""

import ctypes
from typing import Any

import numpy as np

from lanewise.operands.dtypes import BFLOAT16, Array

_TYPE_CODE_OFFSET = 20  # in a DLTensor: after the data pointer, the device and the rank
_UNSIGNED, _BFLOAT = 1, 4


class _Exported:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def from_dlpack(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (RuntimeError, BufferError):
        capsule = tensor.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        header = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        code = ctypes.c_uint8.from_address(header + _TYPE_CODE_OFFSET)
        if code.value != _BFLOAT:
            raise
        code.value = _UNSIGNED
        return np.from_dlpack(_Exported(capsule)).view(BFLOAT16)  # type: ignore[arg-type,unused-ignore]
