"""Chooses the backend for `solve(..., device=...)`."""

from lanewise.sparse.backend import DType, LocalRows, RankBackend
from lanewise.sparse.native.backends import MatrixBackend

DEVICES = ("cpu", "cuda")


def open_backend(
    device: str, rows: LocalRows, dtype: DType, slots: int, rank_on_host: int | None = None
) -> RankBackend:
    if device == "cuda":
        from lanewise.gpu.solver import GpuBackend

        return GpuBackend(rows, dtype, slots, rank_on_host)
    return MatrixBackend(rows, dtype, slots)
