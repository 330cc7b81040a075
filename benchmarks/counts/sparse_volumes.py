"""python -m benchmarks.counts.sparse_volumes: prints the table of docs/mpi.md."""

import numpy as np

from benchmarks._sparse_systems import grid
from lanewise import sparse

SIDE = 48
COUNTS = (12, 64, 256, 1024)


def main():
    order = np.random.default_rng(0).permutation(SIDE**3)
    A = grid(SIDE, SIDE, SIDE)[order][:, order]
    print("| Parts | Whole vectors | Compressed blocks | Hypergraph | Blocks ÷ hypergraph |")
    print("|--:|--:|--:|--:|--:|")
    for count in COUNTS:
        blocks, cut = (
            sparse.communication_volume(A, sparse.partition(A, count, method))
            for method in ("blocks", "hypergraph")
        )
        whole = A.shape[0] * (count - 1)
        print(f"| {count:,} | {whole:,} | {blocks:,} | {cut:,} | {blocks / cut:.1f} |", flush=True)


if __name__ == "__main__":
    main()
