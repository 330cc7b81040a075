"""Chooses the backend for `solve(..., device=...)`."""

from lanewise.sparse.backend import DType, LocalRows, RankBackend
from lanewise.sparse.native.backends import MatrixBackend

DEVICES = ("cpu",)


def open_backend(device: str, rows: LocalRows, dtype: DType, slots: int) -> RankBackend:
    return MatrixBackend(rows, dtype, slots)
