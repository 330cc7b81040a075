"""Reductions and moving windows. NumPy gets the usual formula where it has no function."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise.cli.bench.row import Row, Trial


def rows() -> Iterator[Row]:
    yield Row("sum 65536×1024, along rows", lambda: _reduction("sum", 65_536, 1024, from_memory=True))
    yield Row("argmax 1000000×4, along rows", lambda: _reduction("argmax", 1_000_000, 4))
    yield Row("var 4096×1024, along rows", lambda: _reduction("var", 4096, 1024))
    yield Row("softmax 12×128×128", lambda: _softmax(12, 128, 128))
    yield Row("move_mean of 100 over 1000000", lambda: _move_mean(100, 1_000_000))


def _uniform(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).random(shape, np.float32)


def _reduction(name: str, count: int, length: int, from_memory: bool = False) -> Trial:
    x, ours, theirs = _uniform(count, length), getattr(lw, name), getattr(np, name)
    return Trial(lambda: ours(x, 1), lambda: theirs(x, 1), bytes_moved=x.nbytes if from_memory else 0)


def _softmax(*shape: int) -> Trial:
    x = _uniform(*shape)

    def by_numpy() -> NDArray[np.float32]:
        powers: NDArray[np.float32] = np.exp(x - x.max(-1, keepdims=True))
        powers /= powers.sum(-1, keepdims=True)
        return powers

    return Trial(lambda: lw.softmax(x), by_numpy)


def _move_mean(window: int, count: int) -> Trial:
    x = _uniform(count).astype(np.float64)

    def by_numpy() -> NDArray[np.float64]:
        totals = np.cumulative_sum(x, include_initial=True)
        return (totals[window:] - totals[:-window]) / window

    return Trial(lambda: lw.move_mean(x, window)[window - 1 :], by_numpy)
