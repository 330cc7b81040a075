"""Memory that a task will need soon, fetched a line at a time while the products run."""

from lanewise.convolution.winograd.schedule import Block, Schedule, Window
from lanewise.convolution.winograd.transforms import PATCH, TILE
from lanewise.epilogue.recipe import Slot
from lanewise.isa import Isa
from lanewise.jit import Pointer, Value, Var, f32, i64, loop, maximum, minimum, when

LINE_BYTES = 64
STEPS_PER_LINE = 2
"""The products fetch one line in this many depth steps, and one piece in a vector of channels."""
WISHES_BYTES = 32 << 10


class Wishes:
    """A stack of the addresses of pieces. Word 0 holds its height, and word 1 a piece that costs nothing."""

    def __init__(self, isa: Isa, s: Schedule, scratch: Pointer) -> None:
        self._words = (scratch + s.wishes_offset).cast(i64)
        self._piece_bytes = isa.lanes(f32) // STEPS_PER_LINE * LINE_BYTES

    def clear(self) -> None:
        self._words[0], self._words[1] = 1, self._words.as_integer()

    def add(self, start: Pointer, size_bytes: Value) -> None:
        first, top = start.as_integer(), Var(self._words[0])
        for piece in loop(first & -LINE_BYTES, first + size_bytes, self._piece_bytes):
            top.set(minimum(top + 1, WISHES_BYTES // i64.bytes - 1))
            self._words[top] = piece
        self._words[0] = top

    def take(self) -> Pointer:
        top = self._words[0]
        self._words[0] = maximum(top - 1, 1)
        return Pointer(self._words[top])


def wish_inputs(s: Schedule, block: Block, x: Pointer, wishes: Wishes) -> None:
    for run in block.runs():
        for plane in loop(block.input_planes):
            window = Window(s, x, run, block.first_plane + plane)
            for line in loop(PATCH):
                with when(window.has_line(line)):
                    wishes.add(window.at(line, 0), (window.stop - window.start) * s.x_pixel_bytes)


def wish_slot(s: Schedule, block: Block, slots: Pointer, slot: Slot, wishes: Wishes) -> None:
    by_batch, by_plane, by_line, by_pixel = (
        s.slot_table.cast(i64)[n * len(Slot) + slot] for n in range(1, 5)
    )
    for run in block.runs():
        first = Pointer(slots[slot]) + (run.batch * by_batch + run.y * by_line + run.x * by_pixel)
        for plane in loop(block.first_plane, block.first_plane + block.planes):
            for line in loop(TILE):
                wishes.add(first + (plane * by_plane + line * by_line), run.tiles * TILE * by_pixel)
