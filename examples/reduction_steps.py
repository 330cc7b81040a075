"""The ladder from a divergent tree sum to warp shuffles, run and drawn by the simulator. It needs no GPU.

    python examples/reduction_steps.py [FOLDER] [--warp-size 64]

It prints what each step costs, and writes each step's picture of one block to FOLDER. The order of the steps
follows the reduction tutorials for CUDA and HIP.
"""

import argparse
from pathlib import Path

import numpy as np

from lanewise.sim import cuda, launch

THREADS, ITEMS, LENGTH = 128, 4, 512
MOST_WARPS, WHOLE_WARP = THREADS // 32, -1
ZERO = np.float32(0)


def load(x, i):
    """The identity stands in for whatever lies past the end."""
    return x[i] if i < x.size else ZERO


def load_several(x, count):
    total, first = ZERO, cuda.blockIdx.x * THREADS * count + cuda.threadIdx.x
    for item in range(count):
        total += load(x, first + item * THREADS)
    return total


def halve(cells, until):
    thread, distance = cuda.threadIdx.x, THREADS // 2
    while distance >= until:
        cuda.syncthreads()
        if thread < distance:
            cells[thread] += cells[thread + distance]
        distance //= 2


def sum_warp(value):
    distance = cuda.warpsize // 2
    while distance:
        value += cuda.shfl_down_sync(WHOLE_WARP, value, distance)
        distance //= 2
    return value


def sum_block(value):
    partials = cuda.shared.array(MOST_WARPS, np.float32)
    warp, lane = cuda.threadIdx.x // cuda.warpsize, cuda.laneid
    value = sum_warp(value)
    if lane == 0:
        partials[warp] = value
    cuda.syncthreads()
    if warp == 0:
        value = sum_warp(partials[lane] if lane < THREADS // cuda.warpsize else ZERO)
    return value


def store(sums, value):
    if cuda.threadIdx.x == 0:
        sums[cuda.blockIdx.x] = value


def divergent_tree(x, sums):
    """Every second thread adds, then every fourth: all warps stay busy, with ever fewer lanes."""
    cells, thread = cuda.shared.array(THREADS, np.float32), cuda.threadIdx.x
    cells[thread] = load_several(x, 1)
    distance = 1
    while distance < THREADS:
        cuda.syncthreads()
        if thread % (2 * distance) == 0:
            cells[thread] += cells[thread + distance]
        distance *= 2
    if thread == 0:
        store(sums, cells[0])


def strided_tree(x, sums):
    """The lowest threads take the same pairs. Whole warps go idle, but lanes now collide on banks."""
    cells, thread = cuda.shared.array(THREADS, np.float32), cuda.threadIdx.x
    cells[thread] = load_several(x, 1)
    distance = 1
    while distance < THREADS:
        cuda.syncthreads()
        left = 2 * distance * thread
        if left < THREADS:
            cells[left] += cells[left + distance]
        distance *= 2
    if thread == 0:
        store(sums, cells[0])


def halving_tree(x, sums, count):
    """The upper half is added to the lower, so neighbouring lanes touch neighbouring cells."""
    cells, thread = cuda.shared.array(THREADS, np.float32), cuda.threadIdx.x
    cells[thread] = load_several(x, count)
    halve(cells, 1)
    if thread == 0:
        store(sums, cells[0])


def last_warp_shuffles(x, sums, count):
    """Once one warp is left, it needs neither barriers nor shared memory."""
    cells, thread = cuda.shared.array(THREADS, np.float32), cuda.threadIdx.x
    cells[thread] = load_several(x, count)
    halve(cells, cuda.warpsize)
    if thread < cuda.warpsize:
        store(sums, sum_warp(cells[thread]))


def all_warps_shuffle(x, sums, count):
    """Each warp shuffles and stages one partial; the first warp shuffles those."""
    store(sums, sum_block(load_several(x, count)))


# A name, the kernel, and its further argument: the items for each thread.
STEPS = [
    ("divergent tree", divergent_tree, ()),
    ("strided tree", strided_tree, ()),
    ("halving tree", halving_tree, (1,)),
    ("add while loading", halving_tree, (2,)),
    ("last warp shuffles", last_warp_shuffles, (2,)),
    ("all warps shuffle", all_warps_shuffle, (2,)),
    ("several items a thread", all_warps_shuffle, (ITEMS,)),
]


def run_step(kernel, items, x, warp_size):
    """Returns the trace of the first pass and the sum. Passes repeat until one number is left."""
    per_block, traces = THREADS * max(items, default=1), []
    while not traces or x.size > 1:
        sums = np.empty(-(-x.size // per_block), np.float32)
        traces.append(launch(kernel, sums.size, THREADS, x, sums, *items, warp_size=warp_size))
        x = sums
    if faults := [finding for trace in traces for finding in trace.errors + trace.warnings]:
        raise SystemExit(str(faults[0]))
    return traces[0], x[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/reduction_steps"))
    parser.add_argument("--warp-size", type=int, choices=[32, 64], default=32)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    x = np.arange(LENGTH, dtype=np.float32)

    print(f"{'step':26}{'blocks':>7}{'barriers':>10}{'bank conflicts':>16}{'sum':>9}")
    for number, (name, kernel, items) in enumerate(STEPS, 1):
        trace, total = run_step(kernel, items, x, arguments.warp_size)
        picture = arguments.folder / f"{number}-{name.replace(' ', '-')}.svg"
        picture.write_text(trace.svg(block=0), encoding="utf-8")
        blocks, barriers = trace.geometry.grid.size, trace.counts.barriers
        print(f"{number} {name:24}{blocks:7}{barriers:10}{trace.bank_conflicts:16}{total:9.0f}")
    print(f"NumPy's sum is {x.sum():.0f}. The pictures are in {arguments.folder}.")


if __name__ == "__main__":
    main()
