"""Collective operations that cannot leave a rank behind when another fails."""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from lanewise.runtime import usable_cores
from lanewise.sparse.backend import Array

T = TypeVar("T")

_SHARED_ERRORS = (Exception, SystemExit)
"""A rank that left through sys.exit alone would keep the others waiting."""
_LONGEST_NAP_SECONDS = 1e-3


@cache
def _attribute_key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, ranks: ranks.comm.Free())


def ranks_of(comm: Any) -> "Ranks":
    """The one `Ranks` of a user's communicator. MPI has few communicators to give, so matrices share it."""
    if not hasattr(comm, "Get_attr"):
        raise TypeError(f"comm is {comm!r}; use an mpi4py communicator, such as MPI.COMM_WORLD")
    ranks: Ranks | None = comm.Get_attr(_attribute_key())
    if ranks is None:
        ranks = Ranks(comm.Dup())  # a copy, so that our messages never meet the user's
        comm.Set_attr(_attribute_key(), ranks)
    return ranks


class Ranks:
    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self.comm = comm
        self.rank: int = comm.Get_rank()
        self.count: int = comm.Get_size()
        self._mpi = MPI
        self._error: BaseException | None = None

        cores = (
            os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        )
        host = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank_on_host: int = host.Get_rank()
        sharing = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        usable = usable_cores()
        if usable < len(cores):  # a container's quota, which all ranks of the host draw on
            sharing = host.Get_size()
        host.Free()
        self.own_cores = max(1, usable // sharing)
        self._crowded = any(comm.allgather(sharing > usable))

    def wait(self, requests: list[Any]) -> None:
        if not self._crowded:
            self._mpi.Request.Waitall(requests)
            return
        # MPI waits by spinning, which would keep the awaited rank off the core for a whole time slice.
        started = time.perf_counter()
        while not self._mpi.Request.Testall(requests):
            time.sleep(min((time.perf_counter() - started) / 2, _LONGEST_NAP_SECONDS))

    def sum(self, values: Any) -> Array:
        """Add a few numbers over the ranks. An error held by `attempt` rides along and is raised on all."""
        buffer = np.array((*values, float(self._error is not None)))
        if self._crowded:
            self.wait([self.comm.Iallreduce(self._mpi.IN_PLACE, buffer)])
        else:
            self.comm.Allreduce(self._mpi.IN_PLACE, buffer)
        if buffer[-1]:
            self._raise_everywhere()
        return buffer[:-1]

    def collect(self, value: T) -> list[T]:
        self.sum(())
        return list(self.comm.allgather(value))

    def attempt(self, action: Callable[[], T], otherwise: T) -> T:
        if self._error is None:
            try:
                return action()
            except _SHARED_ERRORS as error:
                self._error = error
        return otherwise

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except _SHARED_ERRORS as error:
            self._error = self._error or error
        self.sum(())

    def _raise_everywhere(self) -> None:
        own, self._error = self._error, None
        errors = self.comm.allgather(None if own is None else _portable(own))
        if own is not None:
            raise own
        rank, error = next((rank, error) for rank, error in enumerate(errors) if error is not None)
        error.add_note(f"Raised on rank {rank}.")
        raise error


def _portable(error: BaseException) -> BaseException:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
