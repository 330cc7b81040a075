"""Finding a run of results, and what the epilogue reads for it, from the run's place in the output."""

from collections.abc import Collection, Sequence

import numpy as np

from lanewise.convolution.problem import Problem
from lanewise.epilogue.recipe import Recipe, Slot, Strided, Sums, plan_epilogue
from lanewise.jit import Int, Pointer, i64
from lanewise.operands.dtypes import Array

_TURNED = {
    Slot.LEFT_SCALE: Slot.RIGHT_SCALE,
    Slot.LEFT_ZERO: Slot.RIGHT_ZERO,
    Slot.RIGHT_SCALE: Slot.LEFT_SCALE,
    Slot.RIGHT_ZERO: Slot.LEFT_ZERO,
}
"""An epilogue's rows are pixels and its columns are channels. If it is turned, the operands swap too."""


def plan_slots(
    problem: Problem, sums: Sums, applied: Collection[Slot], turned: bool = False
) -> tuple[Recipe, Array, Array]:
    """The recipe, its constants, and the table for `place_slots`. The kernel has `applied` some slots."""
    table, slots = np.zeros((5, len(Slot)), np.int64), {}
    for slot, (dtype, strides) in problem.slots.items():
        table[:, slot] = problem.origins.get(slot, 0), *strides[:4]
        pair = (problem.pixel_stride(slot), strides[-1])
        if slot not in applied:
            slots[_TURNED.get(slot, slot) if turned else slot] = Strided(
                dtype, pair[::-1] if turned else pair
            )
    sums = sums._replace(shifts=sums.shifts[::-1]) if turned else sums
    return *plan_epilogue(problem.epilogue, sums, slots), table


def place_slots(
    bases: Pointer, arguments: Pointer, table: Pointer, position: Sequence[Int], turned: bool = False
) -> None:
    """Points `bases` at the first channel of a position along batch, depth, height and width."""
    arguments, table = arguments.cast(i64), table.cast(i64)
    for slot in Slot:
        offset = sum((at * table[n * len(Slot) + slot] for n, at in enumerate(position, 1)), table[slot])
        bases[_TURNED.get(slot, slot) if turned else slot] = arguments[slot] + offset


def finishes_whole_vectors(recipe: Recipe) -> bool:
    """Whether a kernel can hand the epilogue its registers, and no lane is then handled alone."""
    is_as_wide = (recipe.real or recipe.sums).bits == recipe.sums.bits
    return is_as_wide and all(field is None or field.columns != "strided" for field in recipe.fields)
