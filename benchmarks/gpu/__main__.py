"""python -m benchmarks.gpu: time the GPU kernels beside CuPy and PyTorch. It needs a GPU.

A time is that of a whole call from Python, up to the moment when the device has finished.
"""

import statistics
import time
from functools import partial

import cupy
import numpy as np
import scipy.sparse as sp
import torch
from cupyx.scipy import sparse as cupy_sparse
from cupyx.scipy.sparse.linalg import cg as cupy_cg
from torch.nn import functional

import lanewise as lw
from benchmarks.harness import close_to
from lanewise import sparse

ELEMENTS = 1 << 28
IMAGES = (64, 112, 112, 64)
GRID_SIDE = 160
WINDOW, ROUNDS, CG_STEPS = 64, 15, 100


def best_seconds(calls):
    """The contestants take turns. The first round, which compiles, is never the best."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            torch.cuda.synchronize()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def report(case, seconds, target=None):
    ratio = min(taken for name, taken in seconds.items() if name != "lanewise") / seconds["lanewise"]
    times = ", ".join(f"{name} {1e6 * taken:,.0f} µs" for name, taken in seconds.items())
    print(f"{case}: {times}; {ratio:.2f}× the best peer{verdict(ratio, target)}")


def verdict(figure, target):
    return "" if target is None else f" (target {target:.2f}: {'met' if figure >= target else 'missed'})"


def race(case, ours, target=None, **peers):
    expected = cupy.asarray(next(iter(peers.values()))()).get()
    close_to(expected, of_largest=1e-4)(ours().copy_to_host())
    seconds = best_seconds({"lanewise": ours} | peers)
    report(case, seconds, target)
    return seconds["lanewise"]


def reductions():
    x = cupy.random.default_rng(0).random(ELEMENTS, cupy.float32)
    tensor, copy = torch.as_tensor(x, device="cuda"), cupy.empty_like(x)
    seconds = race(f"sum of {x.nbytes:,} bytes", partial(lw.sum, x), 0.95, cupy=x.sum, torch=tensor.sum)
    copying = best_seconds({"copy": partial(cupy.copyto, copy, x)})["copy"]
    share = copying / 2 / seconds  # a copy moves each byte twice
    print(f"  {x.nbytes / seconds / 1e9:,.0f} GB/s, {share:.2f} of a copy's bandwidth{verdict(share, 0.9)}")
    race("argmax", partial(lw.argmax, x), torch=tensor.argmax, cupy=x.argmax)
    side = int(ELEMENTS**0.5)
    square, tensor = x.reshape(side, side), tensor.reshape(side, side)
    for axis in (0, 1):
        peers = {"cupy": partial(square.sum, axis), "torch": partial(tensor.sum, axis)}
        race(f"sum along axis {axis} of {square.shape}", partial(lw.sum, square, axis), **peers)


def windows():
    x = cupy.random.default_rng(0).random(IMAGES, cupy.float32)
    tensor = torch.as_tensor(x, device="cuda").permute(0, 3, 1, 2)

    def channels_last(pool, **options):
        return pool(tensor, 3, 2, 1, **options).permute(0, 2, 3, 1)

    for ours, theirs in (
        (lw.max_pool, partial(channels_last, functional.max_pool2d)),
        (lw.avg_pool, partial(channels_last, functional.avg_pool2d, count_include_pad=False)),
    ):
        race(f"3×3 {ours.__name__} of {IMAGES}", partial(ours, x, 3, stride=2, padding=1), torch=theirs)

    lines = x.reshape(len(x), -1)
    tensor = torch.as_tensor(lines, device="cuda")
    theirs = partial(functional.avg_pool1d, tensor, WINDOW, 1)
    ours = partial(lw.move_mean, lines, WINDOW)
    close_to(theirs().cpu().numpy(), of_largest=1e-4)(ours().copy_to_host()[:, WINDOW - 1 :])
    report(f"move_mean of {WINDOW} over {lines.shape}", best_seconds({"lanewise": ours, "torch": theirs}))


def step_seconds(solve):
    """Both solvers wait for the device in every step, to test the residual."""
    moments = []
    x = solve(maxiter=CG_STEPS, callback=lambda *_: moments.append(time.perf_counter()))
    return x, statistics.median(np.diff(moments))


def conjugate_gradients():
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(GRID_SIDE, GRID_SIDE))
    A = sp.csr_matrix(sp.kronsum(sp.kronsum(line, line), line))
    b = np.random.default_rng(0).random(A.shape[0])
    ours = partial(sparse.solve, sparse.Matrix(A), b, method="cg", preconditioner=None, device="cuda")
    theirs = partial(cupy_cg, cupy_sparse.csr_matrix(A), cupy.asarray(b))
    (solution, our_seconds), ((x, _), their_seconds) = step_seconds(ours), step_seconds(theirs)
    close_to(x.get(), of_largest=1e-4)(solution.x)
    report(f"CG step, {A.shape[0]:,} rows in float64", {"lanewise": our_seconds, "cupy": their_seconds}, 1.3)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    reductions()
    windows()
    conjugate_gradients()
