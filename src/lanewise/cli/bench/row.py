"""What an operator family contributes to `lanewise bench`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Trial:
    """Two calls that give the same array. Keep each under half a second."""

    ours: Callable[[], Any]
    numpy: Callable[[], Any]
    tolerance: float = 1e-5
    """The error allowed, as a share of the largest value."""
    float32_ops: float = 0
    """The work of one call; a multiply-add counts as two. Leave at 0 the kinds that do not bind."""
    int8_ops: float = 0
    bytes_moved: float = 0


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[[], Trial]
    """Makes the data, when the row's turn comes."""
