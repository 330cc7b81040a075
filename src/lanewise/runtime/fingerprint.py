"""The dtypes, shapes and strides of a call's arrays as one short key, read natively.

Gathering them in Python takes longer than a small kernel runs.
"""

from collections.abc import Callable
from functools import cache

from lanewise.isa import Isa, available
from lanewise.jit import (
    Parameters,
    Pointer,
    Value,
    Var,
    call,
    i32,
    i64,
    leave,
    loop,
    maximum,
    minimum,
    routine,
    stack,
    when,
)
from lanewise.runtime.built_in import built_in, built_in_parameters
from lanewise.runtime.interpreter import Interpreter

_MOST_WORDS = 256
_WRITEABLE = 0x400


class _Array:
    """NumPy 2's PyArrayObject, whose layout is part of its binary interface."""

    def __init__(self, python: Interpreter, array: Value) -> None:
        fields = python.fields_of(array)
        self.data, self.rank, self.flags = (
            fields[0],
            (fields + 1).cast(i32)[0].to(i64),
            (fields + 6).cast(i32)[0],
        )
        self.shape, self.strides = Pointer(fields[2], i64), Pointer(fields[3], i64)
        descriptor = python.fields_of(fields[5])
        self.dtype, self.item_bytes = descriptor[1], descriptor[3]
        """The dtype's word holds its kind, its byte order and its number."""

    def is_swapped(self) -> Value:
        return (self.dtype >> 16) & 0xFF == ord(">")

    def bounds(self) -> tuple[Value, Value]:
        low, high = Var(self.data), Var(self.data + self.item_bytes)
        for axis in loop(self.rank):
            reach = (self.shape[axis] - 1) * self.strides[axis]
            low.set(low + minimum(reach, 0))
            high.set(high + maximum(reach, 0))
        return low.get(), high.get()


@routine
def _fingerprint(parameters: Parameters, isa: Isa, header_bytes: int) -> None:
    addresses, objects, count = built_in_parameters(parameters, header_bytes)
    python, words, length = Interpreter(addresses), stack(i64, _MOST_WORDS), Var(1)
    present, out_low, out_high = Var(0), Var(0), Var(0)

    def give_up_if(condition: Value) -> None:
        with when(condition):
            leave(call(python.PyBytes_FromStringAndSize, words, 0))

    for n in loop(count):
        with when(objects[n] != python.none):
            give_up_if(python.fields_of(objects[n])[-1] != python.array_type)
            array = _Array(python, objects[n])
            give_up_if(array.is_swapped() | (length + 2 + 2 * array.rank > _MOST_WORDS))
            present.set(present | 1 << n)
            words[length], words[length + 1] = array.dtype, array.rank
            for axis in loop(array.rank):
                words[length + 2 + 2 * axis], words[length + 3 + 2 * axis] = (
                    array.shape[axis],
                    array.strides[axis],
                )
            length.set(length + 2 + 2 * array.rank)
            with when(present & 1 != 0):
                low, high = array.bounds()
                give_up_if((low < out_high) & (out_low < high))
                with when(n == 0):
                    give_up_if(array.flags & _WRITEABLE == 0)
                    out_low.set(low)
                    out_high.set(high)
    words[0] = present
    leave(call(python.PyBytes_FromStringAndSize, words, length * 8))


@cache
def fingerprinter() -> Callable[..., bytes]:
    """A function of `(out, *inputs)`, each an array or None, that is equal for equal layouts.

    It is empty unless all are plain arrays in native byte order, and `out` is writable and clear of the rest.
    """
    return built_in(
        _fingerprint(available()["portable"], object.__basicsize__).address, Interpreter.addresses()
    )
