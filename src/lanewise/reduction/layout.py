"""What a plan tells the engine's kernels about an array's axes and how the work is cut."""

from lanewise.jit import Pointer, Record, Value, Var, loop, when

STEP_VECTORS = 8
"""The most vectors that a reducer's step gets."""
FIELD_BYTES = 8
"""The room for one output's share of one field of a state."""


class Layout(Record):
    """The innermost kept axis holds the columns, and the innermost reduced axis the runs.

    A block is up to `width` neighbouring columns. A split is `split_size` of the elements that one output
    reduces. Each other axis follows the fields as three words, innermost first and kept before reduced:
    its size, its stride in bytes, and its stride in flat indices.
    """

    first_byte: Value
    columns: Value
    column_stride_bytes: Value
    run_length: Value
    run_stride_bytes: Value
    run_index_stride: Value
    kept_axes: Value
    reduced_axes: Value
    count: Value
    ddof: Record.Float
    width: Value
    padded_width: Value
    blocks_per_row: Value
    blocks: Value
    blocks_per_task: Value
    splits: Value
    split_size: Value
    ahead_bytes: Value
    """How far ahead to prefetch."""

    def row_offset_bytes(self, row: Value) -> Value:
        return self.first_byte + _locate(self.words + len(self._fields), self.kept_axes, row)[0]

    def run_offsets(self, run: Value) -> tuple[Value, Value]:
        """In bytes and in flat indices."""
        return _locate(self.words + (len(self._fields) + 3 * self.kept_axes), self.reduced_axes, run)


def _locate(axes: Pointer, axis_count: Value, number: Value) -> tuple[Value, Value]:
    offset_bytes, index, rest = Var(0), Var(0), Var(number)
    for axis in loop(axis_count):
        size, stride_bytes, index_stride = (axes.load_constant(3 * axis + n) for n in range(3))
        position = Var(rest.get())
        with when(axis + 1 < axis_count):
            position.set(rest % size)
            rest.set(rest // size)
        offset_bytes.set(offset_bytes + position * stride_bytes)
        index.set(index + position * index_stride)
    return offset_bytes.get(), index.get()
