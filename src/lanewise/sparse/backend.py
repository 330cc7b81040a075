"""What the Krylov methods ask of the device that holds a system.

A backend is opened for one solve, with a dtype and a number of *slots*. Each slot holds one vector with an
entry per local row, zero at first. The methods name vectors by slot number and never see their storage.

`scale` is a slot that holds a diagonal preconditioner, or None for the identity. `u·v` conjugates `u`.
Sums cover the local rows only, of which there may be none: under MPI a wrapper adds them over the ranks.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Csr: TypeAlias = "csr_array[Any, tuple[int, int]]"


@dataclass(eq=False)
class LocalRows:
    """One process's share of a matrix, checked, with sorted columns and no duplicates."""

    owned: Csr
    """The square block whose columns are this process's own rows."""
    foreign: "Csr | None" = None
    """Under MPI, the other columns in use; column k meets entry k of the shared subvector."""
    wanted: Array | None = None
    """Under MPI, the own entries that neighbours need, in sending order."""
    prepared: dict[object, Any] = field(default_factory=dict)
    """Where a backend keeps its form of the matrix between solves, under a key of its choice."""


class Backend(Protocol):
    def write(self, slot: int, values: Array) -> None:
        """Copy a 1-D host array into a slot, converting its dtype."""

    def read(self, slot: int) -> Array:
        """The slot as a host array, which may be a view that the next operation changes."""

    def product(self, source: int, target: int, scale: int | None) -> float:
        """target = scale * (owned @ source), for distinct slots. Returns the real part of source·target."""

    def multiply(self, source: int, target: int, scale: int) -> None:
        """target = scale * source."""

    def dots(self, block: range, first: int, second: int) -> Array:
        """Two rows of doubles, perhaps a view too: v·first and v·second for each slot v of the block."""

    def combine(self, target: int, keep: float, block: range, weights: Array) -> float:
        """target = keep * target + sum of weights[i] * block[i]. Returns target·target.

        The block may be empty and does not contain the target. If `keep` is 0 the old target is not read.
        """

    def update_residual(self, r: int, q: int, alpha: float, scale: int | None) -> tuple[float, float]:
        """r -= alpha * q. Returns r·r and the real part of r·(scale * r)."""

    def update_direction(self, x: int, p: int, z: int, alpha: float, beta: float, scale: int | None) -> None:
        """x += alpha * p, and then p = scale * z + beta * p."""


class PairBackend(Backend, Protocol):
    """The passes with which GMRES takes two steps at once. Only the CPU has them."""

    def dots_with_last_four(self, block: range) -> Array:
        """Like `dots`, with a row for each of the block's own last four slots."""

    def combine_last_two(self, block: range, weights: Array) -> Array:
        """The block's last two slots become `weights @ block`. Returns their squared norms."""


class RankBackend(Backend, Protocol):
    """The further steps of a product under MPI, in the order of their calls; `product` comes third."""

    def incoming(self, source: int) -> Array:
        """The contiguous host array in which MPI is to put the shared subvector of `source`."""

    def outgoing(self, source: int) -> Array:
        """source[wanted] as a contiguous host array."""

    def add_foreign(self, source: int, target: int, scale: int | None) -> float:
        """target += scale * (foreign @ shared subvector). Returns what that adds to `product`'s result."""
