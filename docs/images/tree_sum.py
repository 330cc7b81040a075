"""Draws the README's picture: python docs/images/tree_sum.py"""

from pathlib import Path

import numpy as np

from lanewise.sim import cuda, launch


def tree_sum(out, a):
    sums = cuda.shared.array(16, np.float32)
    t = cuda.threadIdx.x
    if t < a.size:  # the fault: the spare thread should store 0
        sums[t] = a[t]
    for half in (8, 4, 2, 1):
        cuda.syncthreads()
        if t < half:
            sums[t] += sums[t + half]
    if t == 0:
        out[0] = sums[0]


digits = np.float32([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9])
trace = launch(tree_sum, 1, 16, np.zeros(1), digits)
Path(__file__).with_suffix(".svg").write_text(trace.svg(), encoding="utf-8")
