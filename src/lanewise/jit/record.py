"""Named sizes, strides and addresses that a plan fills in once and a kernel reads."""

import struct
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from lanewise.jit.memory import Pointer
from lanewise.jit.types import f64, i64
from lanewise.jit.values import Value


class Record:
    """Subclass it and annotate fields as `Value` (an i64), `Pointer` (an address) or `Record.Float`.

    `pack` lays the fields out on the Python side; an instance reads them inside a kernel.
    """

    class Float(Value):
        """Marks a field as an f64."""

    _fields: ClassVar[dict[str, tuple[int, type]]] = {}

    def __init_subclass__(cls) -> None:
        own = enumerate(cls.__annotations__.items(), len(cls._fields))
        cls._fields = cls._fields | {name: (index, kind) for index, (name, kind) in own}

    def __init__(self, words: Pointer) -> None:
        self.words = words.cast(i64)

    @classmethod
    def pack(cls, **fields: float) -> NDArray[np.int64]:
        if fields.keys() != cls._fields.keys():
            raise TypeError(f"{cls.__name__} fields differ: {sorted(fields.keys() ^ cls._fields.keys())}")
        layout = "".join("d" if kind is Record.Float else "q" for _, kind in cls._fields.values())
        return np.frombuffer(struct.pack(layout, *(fields[name] for name in cls._fields)), np.int64)

    if not TYPE_CHECKING:  # so that a misspelt field is a type error

        def __getattr__(self, name):
            index, kind = self._fields[name]
            word = self.words.load_constant(index)
            return Pointer(word) if kind is Pointer else word.view(f64) if kind is Record.Float else word
