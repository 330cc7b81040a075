"""What a tile asks the caches for while it multiplies, so that later tiles do not wait for memory."""

from typing import NamedTuple

from lanewise.gemm.block_map import BlockMap, Problem
from lanewise.runtime import cache_sizes

_MOST_FETCHING_STRIPS = 8


class Prefetch(NamedTuple):
    """A step is in bytes for each depth step of a tile."""

    first_fetching_strip: int
    """From this strip on, each fetches `right_fetch_bytes` of the panels that the next sweep needs."""
    right_fetch_step: int
    right_fetch_bytes: int
    left_fetch_step: int
    left_fetch_column_bytes: int
    """The earlier strips fetch the next strip, this much for each column of their sweep."""


def plan_prefetch(
    problem: Problem, blocks: BlockMap, group: int, packed_ahead: bool, left_stride: int
) -> Prefetch:
    room_bytes, steps = cache_sizes().l2_bytes // 2, -(-blocks.block_depth // group)
    # With one or two strips there is too little work to hide a panel's journey behind.
    strips = min(blocks.strips, _MOST_FETCHING_STRIPS) if packed_ahead and blocks.strips > 2 else 0
    right_step = strips and -(-problem.panel_columns * group * problem.right_bytes // strips)
    row_bytes = blocks.block_depth * problem.left_bytes
    left_is_a_stream = (
        not problem.packs_left and 0 < left_stride <= 2 * row_bytes and problem.rows * row_bytes > room_bytes
    )
    column_bytes = -(-problem.tile_rows * left_stride // blocks.sweep_columns) if left_is_a_stream else 0
    return Prefetch(
        blocks.strips - strips,
        right_step,
        right_step * steps,
        -(-column_bytes * problem.panel_columns // steps),
        column_bytes,
    )
