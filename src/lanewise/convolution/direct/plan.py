"""Choosing the direct method's arithmetic, boxes and blocks, and laying out its schedule."""

import math
from functools import partial, reduce

import numpy as np

from lanewise.convolution.direct.boxes import Cut, box_count, box_pixels, halved, patch_pixels
from lanewise.convolution.direct.driver import TURNED, Schedule, convolve_boxes
from lanewise.convolution.direct.patch import PatchAxis, Staging, stage_patch
from lanewise.convolution.direct.tiles import multiply_windows, tile_rows
from lanewise.convolution.direct.weights import FilterPanels, Order
from lanewise.convolution.problem import Pass, Problem
from lanewise.epilogue.finish import finish_block
from lanewise.epilogue.recipe import Slot, Strided, plan_epilogue
from lanewise.gemm.arithmetic import Arithmetic, code_shift, largest_code
from lanewise.gemm.method import Method, float_method, integer_method
from lanewise.gemm.packing import PanelLayout
from lanewise.isa import Isa
from lanewise.jit import f32, f64
from lanewise.operands.dtypes import Array, dtype_of
from lanewise.operands.windows import Axis
from lanewise.runtime import Settings, cache_sizes

_MULTIPLIES_PER_NANOSECOND = 6
"""Of whole vectors."""
_MOST_TASK_MULTIPLIES = 1 << 24
_TASKS_PER_THREAD = 4
_ZEROS = (Slot.LEFT_ZERO, Slot.RIGHT_ZERO)


def plan_direct(settings: Settings, problem: Problem) -> Pass:
    return _Planner(settings, problem).bind()


def _method(isa: Isa, problem: Problem, depthwise: bool) -> Method:
    if problem.product == "float":
        return float_method(problem.natural, problem.slots[Slot.OUT].dtype)
    dtypes, zeros = (
        (problem.x.dtype, problem.w_dtype),
        (_ZEROS[0] in problem.slots, _ZEROS[1] in problem.slots),
    )
    method = integer_method(isa, dtypes, zeros, problem.depth, problem.wide)
    if not (depthwise and method.arithmetic.dot):
        return method
    # A lane has no neighbouring channels to give a dot product, but floats hold small sums exactly.
    real, digits = (f32, 24) if dtypes[0].itemsize == dtypes[1].itemsize == 1 else (f64, 53)
    largest = largest_code(dtypes[0], 0, zeros[0]) * largest_code(dtypes[1], 0, zeros[1])
    return Method(Arithmetic(real), method.sums._replace(shifts=(0, 0)), (1 << digits) // largest)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class _Planner:
    def __init__(self, settings: Settings, problem: Problem) -> None:
        self.settings, self.isa, self.problem = settings, settings.isa, problem
        self.depthwise = problem.groups > 1 and problem.group_inputs == problem.group_outputs == 1
        self.method = _method(self.isa, problem, self.depthwise)
        self.arithmetic = arithmetic = self.method.arithmetic
        self.groups, self.columns = (
            (1, problem.groups) if self.depthwise else (problem.groups, problem.group_outputs)
        )
        self.lanes, self.lane_bytes = self.isa.lanes(arithmetic.accumulator), arithmetic.accumulator.bytes
        self.padded_columns = _round_up(self.columns, self.lanes)
        self.panel_columns = arithmetic.panel_columns(self.isa)
        self.axes = (Axis(problem.batch, problem.batch), *problem.axes)
        self.order = self._order()
        width = problem.axes[2].taps if self.order == "runs" else 1
        self.run = width * problem.group_inputs
        """The inputs that lie side by side, and are covered by whole steps."""
        self.steps = problem.depth and problem.depth // self.run * -(-self.run // arithmetic.group)
        self.is_staged = problem.depth > 0 and not self._is_readable_in_place()
        pixel_size = problem.slots[Slot.OUT].dtype.itemsize
        self.turned = self._pixel_stride(Slot.OUT) == pixel_size != problem.slots[Slot.OUT].strides[-1]
        multiplies = problem.pixels * self.groups * self.padded_columns // self.lanes * (self.steps + 8)
        self.threads = settings.threads_for(multiplies / _MULTIPLIES_PER_NANOSECOND)
        self.block_steps = self._block_steps()
        self.cuts, self.block_columns = self._blocks()

    def _order(self) -> Order:
        problem, width = self.problem, self.problem.axes[2]
        if self.depthwise:
            return "depthwise"
        if not self.arithmetic.dot:
            return "channels" if problem.layout == "channels_first" else "taps"
        adjoin = width.dilation == 1 and width.stride <= width.taps and width.outputs > 1 and width.taps > 1
        return "runs" if adjoin and problem.group_inputs % self.arithmetic.group else "taps"

    def _is_readable_in_place(self) -> bool:
        problem, arithmetic = self.problem, self.arithmetic
        return (
            not self.depthwise
            and problem.x.dtype == dtype_of(arithmetic.left)
            and (problem.x.strides[-1] == problem.x.dtype.itemsize or problem.group_inputs == 1)
            and problem.group_inputs % arithmetic.group == 0
            and (bool(arithmetic.dot) or Slot.LEFT_ZERO not in problem.slots)
            and all(
                a.before <= 0 and (a.outputs - 1) * a.stride + a.span - a.before <= a.inputs
                for a in problem.axes
            )
        )

    def _pixel_stride(self, slot: Slot) -> int:
        """Along the innermost axis that has several outputs."""
        strides = self.problem.slots[slot].strides
        return next((strides[n] for n in (3, 2, 1, 0) if self.axes[n].outputs > 1), 0)

    def _block_steps(self) -> int:
        """So that a block of one panel stays in the second-level cache."""
        fitting = cache_sizes().l2_bytes // 4 // (self.panel_columns * self.lane_bytes)
        most = min(fitting, 1024, self.method.deepest // self.arithmetic.group)
        return -(-self.steps // -(-self.steps // most)) if self.steps else 1

    def _patch_channels(self, columns: int) -> int:
        return columns if self.depthwise else self.problem.group_inputs

    def _blocks(self) -> tuple[list[Cut], int]:
        room, cuts = cache_sizes().l2_bytes, [Cut(axis._replace(taps=axis.taps or 1)) for axis in self.axes]
        is_deep = self.block_steps < self.steps
        panels = -(-self.columns // self.panel_columns)
        panel_bytes = self.block_steps * self.panel_columns * self.lane_bytes
        most_panels = 1 if is_deep else max(1, min(room // 4 // panel_bytes, 4))
        blocks = -(-panels // most_panels)

        def columns() -> int:
            return min(-(-panels // blocks) * self.panel_columns, self.padded_columns)

        def patch_bytes() -> int:
            return patch_pixels(cuts) * self._patch_channels(columns()) * self.arithmetic.left.bytes

        def is_too_large() -> bool:
            pixel_bytes = 8 + is_deep * columns() * self.method.sums.type.bytes
            multiplies = box_pixels(cuts) * columns() // self.lanes * self.steps
            return (
                patch_bytes() + box_pixels(cuts) * pixel_bytes > room * 0.4
                or multiplies > _MOST_TASK_MULTIPLIES
            )

        while box_pixels(cuts) > 1 and is_too_large():
            cuts = halved(cuts)
        while self.threads > 1 and box_count(cuts) * self.groups * blocks < _TASKS_PER_THREAD * self.threads:
            weights_are_larger = (
                self.steps * self.padded_columns * self.lane_bytes > patch_bytes() * box_count(cuts)
            )
            if blocks < panels and weights_are_larger:
                blocks = min(2 * blocks, panels)
            elif box_pixels(cuts) >= 96:
                cuts = halved(cuts)
            elif blocks < panels:
                blocks = min(2 * blocks, panels)
            else:
                break
        return cuts, columns()

    def _joined_axes(self) -> int:
        slots, pixels = self.problem.slots, 1
        for n in (2, 1, 0):
            pixels *= self.axes[n + 1].outputs
            if self.cuts[n + 1].boxes > 1 or (
                self.axes[n].outputs > 1
                and any(slots[slot].strides[n] != pixels * self._pixel_stride(slot) for slot in slots)
            ):
                return 2 - n
        return 3

    def _position_strides(self) -> list[int]:
        """Within the patch."""
        pixel_bytes = self._patch_channels(self.block_columns) * self.arithmetic.left.bytes
        return [pixel_bytes * patch_pixels(self.cuts[n + 1 :]) for n in range(4)]

    def _axes_table(self) -> Array:
        rows = []
        for cut, source_stride, position_stride in zip(
            self.cuts, self.problem.x.strides, self._position_strides()
        ):
            axis = cut.axis
            rows.append(
                PatchAxis.pack(
                    outputs=axis.outputs,
                    boxes=cut.boxes,
                    inputs=axis.inputs,
                    stride=axis.stride,
                    dilation=axis.dilation,
                    before=axis.before,
                    bands=cut.bands,
                    spacing=cut.spacing,
                    positions_per_output=cut.positions_per_output,
                    halo=cut.band_length - 1 - (cut.outputs - 1) * cut.positions_per_output,
                    source_stride=source_stride,
                    position_stride=position_stride,
                    band_stride=cut.band_length * position_stride,
                    window_stride=cut.positions_per_output * position_stride
                    if self.is_staged
                    else axis.stride * source_stride * (axis.outputs > 1),
                )
            )
        return np.concatenate(rows)

    def _step_offsets(self) -> Array:
        if self.is_staged:
            strides = [cut.positions_per_tap * step for cut, step in zip(self.cuts, self._position_strides())]
        else:
            strides = [a.dilation * step * (a.taps > 1) for a, step in zip(self.axes, self.problem.x.strides)]
        taps = [np.arange(axis.taps) * stride for axis, stride in zip(self.axes[1:], strides[1:])]
        within_run = np.arange(0, self.run, self.arithmetic.group) * self.arithmetic.left.bytes
        if self.order == "channels":
            return reduce(np.add.outer, [within_run, *taps]).ravel()
        return reduce(np.add.outer, [*taps[: 2 if self.order == "runs" else 3], within_run]).ravel()

    def _ones(self) -> Array:
        """A panel of one vector that adds up a window."""
        group = self.arithmetic.group
        run = (np.arange(_round_up(self.run, group)) < self.run).reshape(-1, 1, group)
        shape = (self.problem.depth and self.problem.depth // self.run, len(run), self.lanes, group)
        return np.broadcast_to(run, shape).astype(dtype_of(self.arithmetic.right), order="C")

    def _slot_strides(self) -> Array:
        table = np.zeros((5, len(Slot)), np.int64)
        for slot, (_, strides) in self.problem.slots.items():
            table[:, slot] = self.problem.origins.get(slot, 0), *strides[:4]
        return table

    def _epilogue_slots(self) -> dict[Slot, Strided]:
        """Float arithmetic has applied the zero points already."""
        slots = {}
        for slot, (dtype, strides) in self.problem.slots.items():
            if self.arithmetic.dot or slot not in _ZEROS:
                pair = (self._pixel_stride(slot), strides[-1])
                slots[TURNED.get(slot, slot) if self.turned else slot] = Strided(
                    dtype, pair[::-1] if self.turned else pair
                )
        return slots

    def _stage_address(self) -> int:
        x, width = self.problem.x, self.cuts[3]
        has_channels = self._patch_channels(self.block_columns) > 1
        contiguous = (
            "channels"
            if x.strides[-1] == x.dtype.itemsize or not has_channels
            else "pixels"
            if x.strides[3] * width.spacing == x.dtype.itemsize or width.axis.inputs == 1
            else "neither"
        )
        left, has_zero_point = dtype_of(self.arithmetic.left), Slot.LEFT_ZERO in self.problem.slots
        return stage_patch(
            self.isa, Staging(x.dtype, left, self.method.sums.shifts[0], has_zero_point, contiguous)
        ).address

    def _tile_address(self, columns: int) -> int:
        vectors = -(-columns // self.lanes)
        return multiply_windows(
            self.isa, self.arithmetic, vectors, self.method.sums.type, self.depthwise
        ).address

    def bind(self) -> Pass:
        isa, problem, arithmetic, sums = self.isa, self.problem, self.arithmetic, self.method.sums
        shifts = sums.shifts[::-1] if self.turned else sums.shifts
        recipe, constants = plan_epilogue(
            problem.epilogue, sums._replace(shifts=shifts), self._epilogue_slots()
        )
        needs_totals = recipe.needs_column_sums if self.turned else recipe.needs_row_sums
        widest = min(self.panel_columns, self.padded_columns)
        rows, pixels = tile_rows(isa, arithmetic, widest // self.lanes), box_pixels(self.cuts)
        chunk_pixels = math.lcm(rows, self.lanes) if self.turned else 4 * rows
        held_pixels = (pixels if self.block_steps < self.steps else 2 * chunk_pixels) + self.lanes
        sizes = [
            held_pixels * self.block_columns * sums.type.bytes,
            (pixels + self.lanes) * 8,
            self.is_staged * (self._position_strides()[0] * self.cuts[0].positions + isa.vector_bytes),
            needs_totals * (pixels + self.lanes) * 8,
            self.turned * (2 * chunk_pixels + self.lanes) * self.block_columns * sums.type.bytes,
        ]
        offsets = np.cumsum([_round_up(size, 64) for size in sizes]).tolist()
        ones = self._ones() if needs_totals else np.empty(0)
        records = axes, slot_strides, step_offsets, _, _ = (
            self._axes_table(), self._slot_strides(), self._step_offsets(), ones, constants,
        )  # fmt: skip
        column_blocks = -(-self.columns // self.block_columns)
        zero_point = problem.slots.get(Slot.LEFT_ZERO)
        schedule = Schedule.pack(
            axes=axes.ctypes.data,
            joined_axes=self._joined_axes(),
            slot_strides=slot_strides.ctypes.data,
            groups=self.groups,
            group_columns=self.columns,
            column_blocks=column_blocks,
            block_columns=self.block_columns,
            panel_columns=self.panel_columns,
            lanes=self.lanes,
            group_inputs=problem.group_inputs,
            depthwise=self.depthwise,
            steps=self.steps,
            block_steps=self.block_steps,
            step_offsets=step_offsets.ctypes.data,
            lane_bytes=self.lane_bytes,
            chunk_pixels=chunk_pixels,
            sums_stride=self.block_columns,
            stage=self._stage_address() if self.is_staged else 0,
            channel_stride=problem.x.strides[-1],
            zero_point_stride=zero_point.strides[0] if zero_point else 0,
            tile=self._tile_address(widest),
            last_tile=self._tile_address(self.padded_columns % self.panel_columns or self.panel_columns),
            totals_tile=self._tile_address(1) if needs_totals else 0,
            ones=ones.ctypes.data,
            finish=finish_block(isa, recipe).address,
            epilogue_constants=constants.ctypes.data,
            window_offsets_offset=offsets[0],
            patch_offset=offsets[1],
            totals_offset=offsets[2],
            turned_offset=offsets[3],
        )
        tasks = box_count(self.cuts) * self.groups * column_blocks
        launch = convolve_boxes(isa, sums.type, self.turned).launch
        layout = PanelLayout(
            dtype_of(arithmetic.right),
            code_shift(problem.w_dtype, arithmetic.right),
            arithmetic.group,
            self.lanes,
            self.panel_columns,
            bool(arithmetic.dot),
        )
        form = FilterPanels(problem.taps, self.order, layout)
        return Pass(partial(launch, self.threads, tasks, 0, offsets[4], schedule), form, records)
