"""Gives every library the same number of threads, and cores that the others have left."""

import os
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from threadpoolctl import ThreadpoolController

import lanewise as lw

THREADS_FOLDER = Path("/proc/self/task")
LONGEST_SETTLE_S = 0.25


@contextmanager
def limited_to(threads, isa):
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    with _pools(len(sys.modules)).limit(limits=threads), lw.Context(threads=threads, isa=isa):
        yield


@lru_cache(maxsize=1)
def _pools(modules_loaded):
    """Finding the BLAS and OpenMP libraries is slow, and only an import can bring another."""
    return ThreadpoolController()


def settle():
    """Waits until no other thread of this process runs: idle pools spin for some milliseconds."""
    deadline = time.perf_counter() + LONGEST_SETTLE_S
    while time.perf_counter() < deadline and (not THREADS_FOLDER.is_dir() or any(map(_runs, _workers()))):
        time.sleep(0.001)


@contextmanager
def own_core():
    """Keeps every pool's workers off the caller's core.

    Linux often wakes a worker there, and a library that then spins loses a whole time slice on each call.
    """
    cores = sorted(os.sched_getaffinity(0)) if THREADS_FOLDER.is_dir() else []
    if len(cores) < 2:
        yield
        return
    _place(caller=cores[:1], workers=cores[1:])
    try:
        yield
    finally:
        _place(caller=cores, workers=cores)


def _place(caller, workers):
    os.sched_setaffinity(0, caller)
    for worker in _workers():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(worker, workers)


def _workers():
    return {int(thread) for thread in os.listdir(THREADS_FOLDER)} - {threading.get_native_id()}


def _runs(worker):
    with suppress(OSError):  # it may have ended meanwhile
        return (THREADS_FOLDER / f"{worker}/stat").read_text().rpartition(")")[2].split()[0] == "R"
