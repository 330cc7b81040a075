"""Generated code as a CPython built-in function, which costs far less to call than ctypes does."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from lanewise.jit import Parameters, Pointer, Value, i64

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def keep_forever(*objects: object) -> None:
    """Workers outlive the interpreter, so what they read must outlive its clean-up."""
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(objects)


@cache
def _definition(entry: int) -> _MethodDefinition:
    definition = _MethodDefinition(b"kernel", entry, _METH_FASTCALL, None)
    keep_forever(definition)
    return definition


def built_in(entry: int, words: object) -> Callable[..., Any]:
    """The routine at `entry` declares `built_in_parameters`. `words` is an array that each call receives."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = new_function(ctypes.addressof(_definition(entry)), words, None)
    return function


def built_in_parameters(parameters: Parameters, header_bytes: int) -> tuple[Pointer, Pointer, Value]:
    """The data of `words`, the Python arguments, and their count."""
    words = Pointer(parameters.pointer(i64).offset_bytes(header_bytes)[0])
    return words, parameters.pointer(i64), parameters.integer()
