"""Reductions, pools, moving windows and solver passes on a CUDA device, or on the simulator."""

from lanewise.gpu.binding import simulated

__all__ = ["simulated"]
