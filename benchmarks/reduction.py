"""Reductions, cumsum, softmax, layer_norm and moving windows, against NumPy, PyTorch and Bottleneck.

Arrays are float32 unless a case says otherwise. The large ones hold 256 MiB. Bottleneck stands in with its
functions that skip NaN, and a peer whose float32 sum is off by more than 0.1% is left out.
"""

from functools import lru_cache, partial

import bottleneck
import numpy as np
import torch

import lanewise as lw
from benchmarks.harness import Case, Contest, Contestant, close_to

LARGE = 1 << 26
REDUCTIONS = ("sum", "min", "max", "argmax", "mean", "var")
MOVING = ("move_sum", "move_mean", "move_min", "move_max", "move_var", "move_std")
PEERS = ("numpy", "torch", "bottleneck")
TORCH = {"min": torch.amin, "max": torch.amax, "var": partial(torch.var, correction=0)}

# Each entry is a shape, an axis and a dtype.
SHAPES = {
    "first": {
        "large": [((LARGE,), None, "f4"), ((LARGE // 64, 64), 0, "f4"), ((LARGE // 1024, 1024), 1, "f4")],
        "in cache": [
            ((250_000, 4), 1, "f4"),
            ((20_000, 12), 1, "f4"),
            ((65_536,), None, "f4"),
            ((1024, 64), 0, "f4"),
            ((64, 1024), 1, "f4"),
            ((32_768,), None, "f8"),
        ],
        "tiny": ((100,), None, "f8"),
        "cumsum": [
            ((1 << 20,), 0, "f4"),
            ((1 << 20,), 0, "f8"),
            ((1000, 1000), 0, "f4"),
            ((1000, 1000), 1, "f4"),
        ],
        "softmax": [((12, 16, 16), -1, "f4"), ((12, 128, 128), -1, "f4"), ((64, 32_000), -1, "f4")],
        "layer_norm": [((16, 384), -1, "f4"), ((128, 384), -1, "f4"), ((2048, 1024), -1, "f4")],
        "moving": [((1_000_000,), 0, "f8")],
        "windows": (3, 100, 10_000),
    },
    "second": {
        "large": [((LARGE // 2,), None, "f8"), ((LARGE // 90, 90), 0, "f4"), ((LARGE // 555, 555), 1, "f4")],
        "in cache": [
            ((60_000, 6), 1, "f8"),
            ((9000, 27), 1, "f4"),
            ((30_000, 7), 0, "f4"),
            ((150, 600), 1, "f8"),
            ((20_000,), None, "f4"),
        ],
        "tiny": ((30,), None, "f4"),
        "cumsum": [((80_000,), 0, "f4"), ((400_000,), 0, "i8"), ((7000, 70), 0, "f8"), ((7000, 70), 1, "f4")],
        "softmax": [((12, 45, 45), -1, "f4"), ((5000, 7), -1, "f4"), ((3, 19, 5000), 1, "f4")],
        "layer_norm": [((5, 576), -1, "f4"), ((4000, 80), -1, "f4"), ((400, 3072), -1, "f4")],
        "moving": [((30, 25_000), 1, "f4")],
        "windows": (9, 40, 2000),
    },
}


def cases(settings):
    shapes = SHAPES[settings.shapes]
    for group in ("large", "in cache"):
        for array in shapes[group]:
            for name in REDUCTIONS:
                yield Case(f"{group} reductions", f"{name} {label(*array)}", partial(reduction, name, *array))
    for peer in PEERS:
        title = f"sum {label(*shapes['tiny'])}, against {peer}"
        yield Case("call overhead", title, partial(reduction, "sum", *shapes["tiny"], [peer]), threads=1)
    for build in (cumsum, softmax, layer_norm):
        for array in shapes[build.__name__]:
            yield Case(build.__name__, label(*array), partial(build, *array))
    for array in shapes["moving"]:
        for name in MOVING:
            for window in shapes["windows"]:
                title = f"{name} of {window}, {label(*array)}"
                yield Case("moving windows", title, partial(moving, name, window, *array))


def label(shape, axis, dtype):
    along = f" axis {axis}" if len(shape) > 1 and axis != -1 else ""
    return "×".join(map(str, shape)) + along + ("" if dtype == "f4" else f" {np.dtype(dtype)}")


@lru_cache(maxsize=1)
def sample(shape, dtype):
    rng = np.random.default_rng(0)
    return rng.integers(0, 100, shape, dtype) if dtype[0] == "i" else rng.random(shape, dtype)


def calling(name, function, *arguments, **options):
    return Contestant(name, lambda: partial(function, *arguments, **options))


def reduction(name, shape, axis, dtype, peers=PEERS):
    x = sample(shape, dtype)
    options = {"dtype": np.float64} if name in ("sum", "mean", "var") else {}
    expected = getattr(np, name)(x, axis, **options)
    near_enough = close_to(expected, of_largest=1e-3 if options else 0)
    axes = () if axis is None else (axis,)
    calls = {
        "numpy": partial(getattr(x, name), axis),
        "torch": partial(TORCH.get(name) or getattr(torch, name), torch.from_numpy(x), *axes),
        "bottleneck": partial(getattr(bottleneck, f"nan{name}"), x, axis),
    }
    return Contest(
        ours=[calling("lanewise", getattr(lw, name), x, axis)],
        peers=[Contestant(peer, partial(calls.get, peer), check=near_enough) for peer in peers],
        check=close_to(expected, of_largest=1e-6 if options else 0),
        bytes_moved=x.nbytes if x.size >= LARGE // 2 else 0,
    )


def cumsum(shape, axis, dtype):
    x = sample(shape, dtype)
    return Contest(
        ours=[calling("lanewise", lw.cumsum, x, axis)],
        peers=[calling("numpy", x.cumsum, axis), calling("torch", torch.cumsum, torch.from_numpy(x), axis)],
        check=close_to(x.cumsum(axis, np.float64), of_largest=1e-4),
    )


def softmax(shape, axis, dtype):
    x = 10 * sample(shape, dtype)
    powers = np.exp(x.astype(np.float64))
    return Contest(
        ours=[calling("lanewise", lw.softmax, x, axis)],
        peers=[calling("torch", torch.softmax, torch.from_numpy(x), axis)],
        check=close_to(powers / powers.sum(axis, keepdims=True), of_largest=1e-5),
    )


def layer_norm(shape, axis, dtype):
    x = sample(shape, dtype)
    weight, bias = np.random.default_rng(1).random((2, shape[axis]), dtype)
    centred = x - x.mean(axis, np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var(axis, keepdims=True) + 1e-5) * weight + bias
    tensor, *parameters = map(torch.from_numpy, (x, weight, bias))
    return Contest(
        ours=[calling("lanewise", lw.layer_norm, x, weight, bias)],
        peers=[calling("torch", torch.layer_norm, tensor, weight.shape, *parameters)],
        check=close_to(expected, of_largest=1e-5),
    )


def moving(name, window, shape, axis, dtype):
    x, peer = sample(shape, dtype), getattr(bottleneck, name)
    expected = peer(x.astype(np.float64), window, axis=axis)
    theirs = Contestant(
        "bottleneck", lambda: partial(peer, x, window, axis=axis), check=close_to(expected, of_largest=1e-2)
    )
    return Contest(
        ours=[calling("lanewise", getattr(lw, name), x, window, axis=axis)],
        peers=[theirs],
        check=close_to(expected, of_largest=1e-6),
    )
