"""Packed operands, kept while their source lives; the least recently used go first."""

import itertools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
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


@dataclass
class _Entry:
    packed: Any
    owner: object
    """A weak reference, whose callback drops the entry."""
    last_use: int


class PackedStore:
    """It takes no lock, as a finaliser may run at any point: each step is one operation on a plain dict."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._entries: dict[Hashable, _Entry] = {}
        self._uses = itertools.count()

    @property
    def used_bytes(self) -> int:
        return sum(entry.packed.nbytes for entry in self._entries.copy().values())

    def clear(self) -> None:
        self._entries.clear()

    def get(self, source: NDArray[Any], form: Hashable, pack: Callable[[], Packed]) -> Packed:
        """What `pack` gave for this view of this memory and this `form`, packing it if need be."""
        owner = _owner(source)
        key = (id(owner), source.ctypes.data, source.shape, source.strides, source.dtype, form)
        if entry := self._entries.get(key):
            entry.last_use = next(self._uses)
            found: Packed = entry.packed
            return found
        packed = pack()
        if packed.nbytes <= self._capacity_bytes:
            store = weakref.ref(self)

            def forget(_: object) -> None:
                if alive := store():
                    alive._entries.pop(key, None)

            self._entries[key] = _Entry(packed, weakref.ref(owner, forget), next(self._uses))
            self._evict()
        return packed

    def _evict(self) -> None:
        kept_bytes = 0
        for key, entry in sorted(self._entries.copy().items(), key=lambda item: -item[1].last_use):
            kept_bytes += entry.packed.nbytes
            if kept_bytes > self._capacity_bytes:
                self._entries.pop(key, None)
