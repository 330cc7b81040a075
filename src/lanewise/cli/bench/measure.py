"""Finds the rows, and checks and times one."""

import importlib
import pkgutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.cli.bench import families
from lanewise.cli.bench.limits import share_of_limit
from lanewise.cli.bench.row import Row

_TURN_SECONDS = 0.2
_BLAS_SPIN_SECONDS = 0.15
"""NumPy's idle BLAS threads hold their cores for about this long."""


@dataclass(frozen=True)
class Measurement:
    name: str
    correct: bool
    seconds: float
    numpy_seconds: float
    share_of_limit: float | None


def all_rows() -> list[Row]:
    names = [module.name for module in pkgutil.iter_modules(families.__path__)]
    names.sort(key=lambda name: name != "matmul")
    return [row for name in names for row in importlib.import_module(f"{families.__name__}.{name}").rows()]


def measure(row: Row) -> Measurement:
    trial = row.build()
    time.sleep(_BLAS_SPIN_SECONDS)
    result, seconds = _take_turn(trial.ours)
    expected, numpy_seconds = _take_turn(trial.numpy)
    allowed = trial.tolerance * np.abs(expected).max()
    correct = result.shape == expected.shape and bool(np.abs(result - expected).max() <= allowed)
    share = share_of_limit(seconds, trial.float32_ops, trial.int8_ops, trial.bytes_moved)
    return Measurement(row.name, correct, seconds, numpy_seconds, share)


def _take_turn(call: Callable[[], Any]) -> tuple[np.typing.NDArray[np.float64], float]:
    """The result and the best time. The first call may compile, so a second always follows."""
    call()
    times: list[float] = []
    while sum(times) < _TURN_SECONDS:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return np.asarray(result).astype(np.float64), min(times)
