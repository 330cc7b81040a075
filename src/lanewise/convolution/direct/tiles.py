"""The innermost loops: a few output pixels times one panel of the filter, summed in registers.

Two tables of byte offsets stand in for an unfolded input. One says where each pixel's window starts, and the
other where each step of the sum lies within a window.
"""

from lanewise.gemm.arithmetic import Arithmetic
from lanewise.gemm.tile import accumulate_step, new_sums
from lanewise.isa import Isa
from lanewise.jit import (
    Parameters,
    Type,
    Var,
    ceil_div,
    i64,
    loop,
    otherwise,
    repeat_while,
    routine,
    switch,
    when,
)

_MOST_ROWS = 10
"""Each row's address takes a general register."""


def tile_rows(isa: Isa, arithmetic: Arithmetic, vectors: int) -> int:
    """A narrower panel leaves registers for more rows."""
    tile = arithmetic.tile(isa)
    return max(tile.rows, min(_MOST_ROWS, tile.rows * tile.vectors // vectors))


@routine
def multiply_windows(
    parameters: Parameters, isa: Isa, arithmetic: Arithmetic, vectors: int, sums_type: Type, depthwise: bool
) -> None:
    """Writes or adds the sums of `pixels` windows. If `depthwise`, each lane has its own input channel."""
    origin, window_offsets, pixels = parameters.pointer(), parameters.pointer(i64), parameters.integer()
    step_offsets, steps, panel = (
        parameters.pointer(i64),
        parameters.integer(),
        parameters.pointer(arithmetic.right),
    )
    target, target_stride, adds = parameters.pointer(sums_type), parameters.integer(), parameters.integer()
    ahead, ahead_step = parameters.pointer(), parameters.integer()
    lanes, most_rows = isa.lanes(arithmetic.accumulator), tile_rows(isa, arithmetic, vectors)
    width = lanes * arithmetic.group
    done, fetched = Var(0), Var(0)
    for _ in repeat_while(lambda: done < pixels):
        # The last few tiles share their pixels evenly, as a low one would wait on its multiplier.
        count, left = Var(most_rows), pixels - done
        with when(left < 4 * most_rows):
            for tiles in switch(ceil_div(left, most_rows), range(1, 5)):
                count.set(ceil_div(left, tiles))
        for rows in switch(count.get(), range(1, most_rows + 1)):
            windows = [(origin + window_offsets[done + row]).opaque() for row in range(rows)]
            sums = new_sums(isa, arithmetic, rows, vectors)
            for step in loop(steps):
                weights = [panel.load((step * vectors + v) * width, width) for v in range(vectors)]
                inputs = [(window + step_offsets[step]).cast(arithmetic.left) for window in windows]
                if depthwise:
                    for row, row_sums in zip(inputs, sums):
                        for v, (total, vector) in enumerate(zip(row_sums, weights)):
                            total.set(arithmetic.accumulate(total.get(), row.load(v * width, width), vector))
                else:
                    ahead.prefetch(fetched, level=2)
                    fetched.set(fetched + ahead_step)
                    accumulate_step(isa, arithmetic, sums, inputs, weights)
            places = [
                (target + ((done + row) * target_stride + v * lanes), total.to(sums_type))
                for row, row_sums in enumerate(sums)
                for v, total in enumerate(row_sums)
            ]
            with when(adds != 0):
                for place, total in places:
                    place.store(0, place.load(0, lanes) + total)
            with otherwise():
                for place, total in places:
                    place.store(0, total)
        done.set(done + count)
