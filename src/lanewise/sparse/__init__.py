"""Sparse linear systems: CG and GMRES on threads and across MPI ranks."""

from lanewise.sparse.files.matrices import read_matrix
from lanewise.sparse.files.partitions import load_partition, save_partition
from lanewise.sparse.generator import generate_rows
from lanewise.sparse.matrix import Matrix
from lanewise.sparse.mpi.columns import compress_columns
from lanewise.sparse.mpi.distributed import DistributedMatrix, distribute
from lanewise.sparse.partitioning import communication_volume, partition
from lanewise.sparse.scipy_style import cg, gmres
from lanewise.sparse.solution import Solution
from lanewise.sparse.solver import solve

__all__ = [
    "DistributedMatrix",
    "Matrix",
    "Solution",
    "cg",
    "communication_volume",
    "compress_columns",
    "distribute",
    "generate_rows",
    "gmres",
    "load_partition",
    "partition",
    "read_matrix",
    "save_partition",
    "solve",
]
