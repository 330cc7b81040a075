"""Scratch memory: each running call owns a buffer, and a few are kept for the next calls."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lanewise.jit import Pointer, Value, Var, boolean, call, i64, repeat_while, when
from lanewise.runtime.interpreter import Interpreter

ALIGNMENT_BYTES = 128
SHELF_WORDS = 8
_LARGEST_KEPT_BYTES = 64 << 20


def aligned_empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Like `np.empty`, starting on a cache line, so that no vector load straddles two."""
    size_bytes = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.empty(size_bytes + ALIGNMENT_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT_BYTES)


def new_buffer(size_bytes: int) -> NDArray[np.uint8]:
    """Its first word is its size; the room starts `ALIGNMENT_BYTES` in."""
    buffer = aligned_empty(size_bytes + ALIGNMENT_BYTES)
    buffer[:8].view(np.int64)[0] = size_bytes
    return buffer


class Shelf:
    """The idle buffers, as owned references. Its methods are traced, and run with the GIL held."""

    def __init__(self, python: Interpreter, slots: Pointer, new_buffer: Value) -> None:
        self._python, self._slots, self._new_buffer = python, slots.cast(i64), new_buffer

    def room(self, buffer: Value) -> Pointer:
        return self._header(buffer).offset_bytes(ALIGNMENT_BYTES)

    def take(self, size_bytes: Value) -> Value:
        """A buffer, or null with `MemoryError` set."""
        python, buffer, slot = self._python, Var(0), Var(0)
        for _ in repeat_while(lambda: (buffer == 0) & (slot < SHELF_WORDS)):
            buffer.set((self._slots + slot).atomic("xchg", 0))
            slot.set(slot + 1)
        with when(buffer != 0), when(self._header(buffer)[0] < size_bytes):
            call(python.Py_DecRef, buffer)
            buffer.set(0)
        with when(buffer == 0):
            size = call(python.PyLong_FromLongLong, size_bytes)
            with when(size != 0):
                buffer.set(call(python.PyObject_CallOneArg, self._new_buffer, size))
                call(python.Py_DecRef, size)
        return buffer.get()

    def give_back(self, buffer: Value) -> None:
        kept, slot = Var(False, boolean), Var(0)
        worth_keeping = self._header(buffer)[0] <= _LARGEST_KEPT_BYTES
        for _ in repeat_while(lambda: worth_keeping & ~kept & (slot < SHELF_WORDS)):
            kept.set((self._slots + slot).compare_and_swap(0, buffer))
            slot.set(slot + 1)
        with when(~kept):
            call(self._python.Py_DecRef, buffer)

    def _header(self, buffer: Value) -> Pointer:
        return Pointer(self._python.fields_of(buffer)[0], i64)
