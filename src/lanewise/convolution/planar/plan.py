"""Deciding whether pixels fill the lanes better than channels do, and laying out the schedule."""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from lanewise.convolution.boxes import Cut, box_count, halved, patch_pixels, whole_cuts
from lanewise.convolution.filters import Filter, chosen_taps
from lanewise.convolution.patch import Staging, axes_table, stage_patch
from lanewise.convolution.planar.kernel import Schedule, convolve_planes
from lanewise.convolution.problem import Pass, Problem
from lanewise.convolution.slots import ZERO_POINTS, plan_slots
from lanewise.epilogue.recipe import Slot
from lanewise.isa import Isa, Tile
from lanewise.operands.dtypes import Array, DType, dtype_of
from lanewise.runtime import Settings, cache_sizes

_MOST_STEPS = 2048
"""Sums are not cut into blocks, and rounding errors grow with their length."""
_MOST_VECTORS = 8
_TRANSPOSING_MULTIPLIES = 20
"""What turning one vector costs, in multiplies."""


class _Rows(NamedTuple):
    """One for each output channel, as channels-first weights lie."""

    taps: tuple[range, ...]
    dtype: DType

    def make(self, settings: Settings, filter: Filter) -> tuple[Array | None, ...]:
        values = chosen_taps(filter.real_values(self.dtype), self.taps)
        return (np.ascontiguousarray(values.transpose(0, 5, 4, 1, 2, 3), self.dtype),)


class _PhaseCut(Cut):
    """The width, with neighbouring outputs' inputs side by side: a band for each phase of the stride."""

    @property
    def _period(self) -> int:
        return self.axis.stride // math.gcd(self.axis.stride, self.axis.dilation)

    def _halo(self, bands: int) -> int:
        return (self.axis.taps - 1) // bands * bands * self.axis.dilation // self.axis.stride

    @property
    def bands(self) -> int:
        taps, period = self.axis.taps, self._period
        return period if period * (self.outputs + self._halo(period)) < taps * self.outputs else taps

    @property
    def spacing(self) -> int:
        return self.axis.stride

    @property
    def band_length(self) -> int:
        return self.outputs + self._halo(self.bands)

    def tap_positions(self) -> Array:
        later, band = np.divmod(np.arange(self.axis.taps), self.bands)
        return band * self.band_length + later * (self.bands * self.axis.dilation // self.axis.stride)


def _tile(isa: Isa, channels: int) -> Tile:
    most = isa.float_tile
    heights = [channels] if channels <= most.rows else range(most.rows, most.rows // 2, -1)
    rows = min(heights, key=lambda rows: -channels % rows)
    # A single row uses each vector once, so it needs no register to hold it.
    fitting = (isa.registers - 1) // (rows + (rows > 1))
    return Tile(rows, min(_MOST_VECTORS, most.rows * most.vectors // rows, fitting))


def _pays(problem: Problem, lanes: int, tile: Tile) -> bool:
    """Compares the multiplies of one pixel, with lanes along the width and along the channels."""
    x, out, width = problem.x, problem.slots[Slot.OUT], problem.axes[2]
    inputs, outputs = problem.groups * problem.group_inputs, problem.groups * problem.group_outputs
    staged = inputs * math.prod(min(axis.stride, axis.taps) for axis in problem.axes)
    # An unaligned load takes as long as two multiplies.
    by_pixels = outputs * problem.depth * max(1, 2.5 / tile.rows) * -(-width.outputs // lanes) / width.outputs
    vectors = (
        -(-outputs // lanes) if problem.is_depthwise else problem.groups * -(-problem.group_outputs // lanes)
    )
    by_channels = float(vectors * problem.depth)
    for (dtype, strides), count in ((x, staged), (out, outputs)):
        if strides[3] == dtype.itemsize:
            by_channels += max(count / lanes, 1 / 4) * _TRANSPOSING_MULTIPLIES
        else:
            by_pixels += 2 * count
    return by_pixels < by_channels


def plan_planar(settings: Settings, problem: Problem) -> Pass | None:
    isa, x, width = settings.isa, problem.x, problem.axes[2]
    if problem.product != "float" or not 0 < problem.depth <= _MOST_STEPS:
        return None
    sums, tile = problem.method(isa).sums, _tile(isa, problem.group_outputs)
    lanes, size = isa.lanes(sums.type), sums.type.bytes
    if width.outputs < lanes or not _pays(problem, lanes, tile):
        return None

    threads, least_tasks = problem.share(
        settings, problem.groups * problem.group_outputs / lanes, problem.depth
    )
    cuts = whole_cuts(problem)
    cuts[3] = _PhaseCut(width)
    while (
        box_count(cuts) * problem.groups < least_tasks
        or patch_pixels(cuts) * problem.group_inputs * size > cache_sizes().l2_bytes // 8
    ):
        if (smaller := halved(cuts, shortest_line=lanes)) == cuts:
            break
        cuts = smaller
    task_groups = max(1, min(problem.groups, problem.groups * box_count(cuts) // least_tasks))
    group_blocks = -(-problem.groups // task_groups)
    # An odd number of cache lines, so that the planes fall in different cache sets.
    plane_bytes = -(-patch_pixels(cuts) * size // 64) * 64 | 64
    positions = [size * patch_pixels(cuts[n + 1 :]) for n in range(4)]
    axes = axes_table(
        cuts, x.strides, size, [cut.positions_per_output * step for cut, step in zip(cuts, positions)]
    )
    taps = [cut.tap_positions() * step for cut, step in zip(cuts[1:], positions[1:])]
    step_offsets = reduce(np.add.outer, taps, np.arange(problem.group_inputs) * plane_bytes).ravel()
    recipe, constants, slot_table = plan_slots(problem, sums, ZERO_POINTS, turned=True)
    is_regular = all(strides[2] == width.outputs * strides[3] for _, strides in problem.slots.values())
    spacing = x.strides[3] * width.stride
    contiguous = (
        "pixels"
        if spacing == x.dtype.itemsize
        else "alternate"
        if width.stride == 2 and spacing == 2 * x.dtype.itemsize
        else "neither"
    )
    zero_point = problem.slots.get(Slot.LEFT_ZERO)
    table_bytes = -(-(cuts[2].outputs * -(-cuts[3].outputs // lanes) + 2 * tile.vectors) * 16 // 64) * 64
    schedule = Schedule.pack(
        axes=axes.ctypes.data,
        slot_table=slot_table.ctypes.data,
        epilogue_constants=constants.ctypes.data,
        groups=problem.groups,
        task_groups=task_groups,
        group_blocks=group_blocks,
        group_inputs=problem.group_inputs,
        group_outputs=problem.group_outputs,
        steps=problem.depth,
        step_offsets=step_offsets.ctypes.data,
        stage=stage_patch(isa, Staging.of(problem, sums.type, 0, contiguous, 1)).address,
        channel_stride=x.strides[-1],
        zero_point_stride=zero_point.strides[0] if zero_point else 0,
        plane_bytes=plane_bytes,
        line_pixels=width.outputs * is_regular,
        patch_offset=table_bytes,
    )
    scratch_bytes = table_bytes + problem.group_inputs * plane_bytes
    return Pass(
        partial(
            convolve_planes(isa, tile, recipe).launch,
            threads,
            box_count(cuts) * group_blocks,
            0,
            scratch_bytes,
            schedule,
        ),
        _Rows(problem.taps, dtype_of(sums.type)),
        (axes, slot_table, constants, step_offsets),
    )
