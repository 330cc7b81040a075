"""Runs Numba CUDA kernels on the CPU, finds their faults and draws what each thread touches."""

from lanewise.sim import cuda, numba, types
from lanewise.sim.findings import Finding
from lanewise.sim.kernels import KernelWarning
from lanewise.sim.launching import launch
from lanewise.sim.recording import record
from lanewise.sim.scheduler import KernelError
from lanewise.sim.trace import Counts, Trace

__all__ = [
    "Counts",
    "Finding",
    "KernelError",
    "KernelWarning",
    "Trace",
    "cuda",
    "launch",
    "numba",
    "record",
    "types",
]
