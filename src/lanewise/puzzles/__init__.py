"""GPU exercises that need no GPU. `CudaProblem` and `Coord` stand in for GPU-Puzzles' `lib`."""

from lanewise.puzzles.problem import Coord, CudaProblem
from lanewise.sim import numba

__all__ = ["Coord", "CudaProblem", "numba"]
