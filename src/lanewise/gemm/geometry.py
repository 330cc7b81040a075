"""A product's shapes as `np.matmul` reads them, reduced to batches of plain matrices and their strides."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lanewise.epilogue.recipe import Slot, Strided
from lanewise.gemm.driver import LEFT, RIGHT
from lanewise.operands.dtypes import Array
from lanewise.operands.intake import broadcast_strides
from lanewise.operands.quantized import Quantized, parts

LEFT_SLOTS = (LEFT, Slot.LEFT_SCALE, Slot.LEFT_ZERO)
RIGHT_SLOTS = (RIGHT, Slot.RIGHT_SCALE, Slot.RIGHT_ZERO)


def result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    for name, shape in (("a", a), ("b", b)):
        if not shape:
            raise ValueError(f"{name} is a scalar, but a matrix product needs at least one axis; use *")
    depth = b[-2] if len(b) > 1 else b[0]
    if a[-1] != depth:
        hint = "; b.T would fit" if len(b) == 2 and b[1] == a[-1] else ""
        raise ValueError(
            f"a has shape {a} and b has shape {b}: the summed lengths {a[-1]} and {depth} differ{hint}"
        )
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"a has shape {a} and b has shape {b}: their batch axes do not broadcast") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@dataclass(frozen=True)
class Geometry:
    """Each array has the batch strides, then two more: the left's along (M, K), the right's along (K, N), and
    the rest along (M, N). Axes of length one have stride zero."""

    batch: tuple[int, ...]
    rows: int
    columns: int
    depth: int
    arrays: dict[int, Strided]

    @classmethod
    def of(cls, a: Array | Quantized, b: Array | Quantized, result: dict[Slot, Strided]) -> Self:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        rows, columns = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
        arrays: dict[int, Strided] = {}
        for result_slot, (dtype, strides) in result.items():
            row_stride = strides[len(batch)] if a.ndim > 1 else 0
            arrays[result_slot] = Strided(
                dtype, (*strides[: len(batch)], row_stride, strides[-1] if b.ndim > 1 else 0)
            )
        for slot, array in zip(LEFT_SLOTS, parts(a)):
            if array is not None:
                arrays[slot] = Strided(
                    array.dtype, broadcast_strides("a", array, (*batch, rows, a.shape[-1]))
                )
        for slot, array in zip(RIGHT_SLOTS, parts(b)):
            if array is not None:
                matrix = array[:, None] if array.ndim == 1 else array
                arrays[slot] = Strided(
                    array.dtype, broadcast_strides("b", matrix, (*batch, a.shape[-1], columns))
                )
        return cls(batch, rows, columns, a.shape[-1], arrays)

    def varies_with_depth(self, slot: int) -> bool:
        return slot in self.arrays and self.arrays[slot].strides[-1 if slot in LEFT_SLOTS else -2] != 0

    def with_batches_as_rows(self) -> Self:
        """Fold the last batch axes into the rows, while they share the right operand and strides allow."""
        if not self.batch:
            return self
        size, folded = self.batch[-1], {}
        for slot, (dtype, (*outer, step, row_step, column_step)) in self.arrays.items():
            if size > 1 and (
                step != 0 if slot in RIGHT_SLOTS else self.rows > 1 and step != self.rows * row_step
            ):
                return self
            row_step = step if self.rows == 1 and slot not in RIGHT_SLOTS else row_step
            folded[slot] = Strided(dtype, (*outer, row_step, column_step))
        return replace(
            self, batch=self.batch[:-1], rows=self.rows * size, arrays=folded
        ).with_batches_as_rows()

    def transposed(self) -> Self:
        """The same product, as (bᵀ aᵀ)ᵀ."""
        other = dict(zip(LEFT_SLOTS + RIGHT_SLOTS, RIGHT_SLOTS + LEFT_SLOTS))
        arrays = {
            other.get(slot, slot): Strided(dtype, (*strides[:-2], strides[-1], strides[-2]))
            for slot, (dtype, strides) in self.arrays.items()
        }
        return replace(self, rows=self.columns, columns=self.rows, arrays=arrays)
