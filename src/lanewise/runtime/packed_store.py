"""Packed operands, kept while their source lives; the least recently used go first."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Packed = TypeVar("Packed", bound=Sized)


def _owner(array: NDArray[Any]) -> object:
    """What keeps the memory alive: the last array that this one is a view of."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class PackedStore:
    """It takes no lock, as a finaliser may run at any point: each step is one dictionary operation."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, object]] = OrderedDict()

    @property
    def used_bytes(self) -> int:
        return sum(packed.nbytes for packed, _ in self._entries.copy().values())

    def clear(self) -> None:
        self._entries.clear()

    def get(self, source: NDArray[Any], form: Hashable, pack: Callable[[], Packed]) -> Packed:
        """What `pack` gave for this view of this memory and this `form`, packing it if need be."""
        owner = _owner(source)
        key = (id(owner), source.ctypes.data, source.shape, source.strides, source.dtype, form)
        with suppress(KeyError):
            self._entries.move_to_end(key)
            found: Packed = self._entries[key][0]
            return found
        packed = pack()
        if packed.nbytes <= self._capacity_bytes:
            store = weakref.ref(self)

            def forget(_: object) -> None:
                if alive := store():
                    alive._entries.pop(key, None)

            self._entries[key] = packed, weakref.ref(owner, forget)
            excess = self.used_bytes - self._capacity_bytes
            with suppress(KeyError):
                while excess > 0:
                    excess -= self._entries.popitem(last=False)[1][0].nbytes
        return packed
