"""Packing a filter, and transforming it.

A packed filter is `[panel][channel][depth tap][3×3 taps][column]`, padded with zeros to an even count of
channels and to whole panels. It is transformed chunk by chunk while a layer runs: the transformed filter
is four times as large, and costs more to read from memory than to compute.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from lanewise.convolution.filters import Filter
from lanewise.convolution.winograd.copying import copy_vectors
from lanewise.convolution.winograd.schedule import Schedule, panel_columns
from lanewise.convolution.winograd.transforms import PATCH, TAPS, transform_taps
from lanewise.isa import Isa
from lanewise.jit import (
    Int,
    Parameters,
    Pointer,
    Record,
    Value,
    call,
    choose,
    f32,
    loop,
    minimum,
    otherwise,
    routine,
    switch,
    when,
)
from lanewise.operands.dtypes import FLOAT32, Array, DType
from lanewise.runtime import Settings, Task, aligned_empty, kernel

PLANE_TAPS = TAPS * TAPS


class Source(Record):
    """A filter as the caller has it."""

    channels: Value
    columns: Value
    taps: Value
    plane_bytes: Value
    line_bytes: Value
    pixel_bytes: Value
    channel_bytes: Value
    column_bytes: Value
    taps_follow_channels: Value
    """Whether one stride walks them in the packed order, as in a dense channels-first filter."""
    copy: Value


@lru_cache(256)
def _describe(isa: Isa, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    *kernel, channels, columns = shape
    plane_bytes, line_bytes, pixel_bytes, channel_bytes, column_bytes = strides
    taps = math.prod(kernel)
    return Source.pack(
        channels=channels,
        columns=columns,
        taps=taps,
        plane_bytes=plane_bytes,
        line_bytes=line_bytes,
        pixel_bytes=pixel_bytes,
        channel_bytes=channel_bytes,
        column_bytes=column_bytes,
        taps_follow_channels=(line_bytes, channel_bytes) == (TAPS * pixel_bytes, taps * pixel_bytes)
        and (taps == PLANE_TAPS or plane_bytes == PLANE_TAPS * pixel_bytes),
        copy=copy_vectors(isa, dtype).address,
    )


@routine
def pack_chunk(parameters: Parameters, isa: Isa) -> None:
    """Packs `count` channels of one panel."""
    source, w, target = parameters.record(Source), parameters.pointer(), parameters.pointer(f32)
    panel, first, count = parameters.integers(3)
    lanes, width, taps = isa.lanes(f32), panel_columns(isa), source.taps
    channels, columns = minimum(count, source.channels - first), source.columns - panel * width
    with when((channels < count) | (columns < width)):
        for index in loop(0, count * taps * width, lanes):
            target.store(index, isa.zeros(f32))
    for column in loop(0, minimum(columns, width), lanes):
        corner = w + (first * source.channel_bytes + (panel * width + column) * source.column_bytes)
        place, filled = target + column, minimum(lanes, columns - column)
        with when(source.taps_follow_channels != 0):
            call(
                source.copy,
                corner,
                source.pixel_bytes,
                source.column_bytes,
                channels * taps,
                filled,
                place,
                width,
            )
        with otherwise():
            for tap in loop(taps):
                plane, line, pixel = tap // PLANE_TAPS, tap // TAPS % TAPS, tap % TAPS
                start = corner + (
                    plane * source.plane_bytes + line * source.line_bytes + pixel * source.pixel_bytes
                )
                strides = (source.channel_bytes, source.column_bytes)
                call(source.copy, start, *strides, channels, filled, place + tap * width, taps * width)


@kernel
def _pack_panels(task: Task, isa: Isa) -> None:
    pack, source, w, target = task.integer(), task.record(Source), task.pointer(), task.pointer(f32)
    channels = task.integer()
    call(
        pack,
        source,
        w,
        target + task.index * channels * source.taps * panel_columns(isa),
        task.index,
        0,
        channels,
    )


class PackedTaps(NamedTuple):
    """The form of this method's weights: the two arrays of `Weights`."""

    panel_columns: int
    padded_channels: int

    def make(self, settings: Settings, filter: Filter) -> tuple[Array | None, ...]:
        isa, w = settings.isa, filter.real_values(FLOAT32)[0]
        source = _describe(isa, w.dtype, w.shape, w.strides)
        if not filter.is_kept:
            return w, source
        panels, taps = -(-w.shape[-1] // self.panel_columns), math.prod(w.shape[:3])
        packed = aligned_empty((panels, self.padded_channels, taps, self.panel_columns), FLOAT32)
        threads, pack = settings.threads_for(w.size / 4), pack_chunk(isa).address
        _pack_panels(isa).launch(threads, panels, 0, 0, pack, source, w, packed, self.padded_channels)
        return packed, None


class Weights(NamedTuple):
    values: Pointer
    source: Pointer
    """Null if the values are packed. A filter that serves one call is packed in cache, chunk by chunk."""

    def packed_chunk(
        self, isa: Isa, s: Schedule, scratch: Pointer, panel: Value, first: Value, count: Int
    ) -> Pointer:
        room = (scratch + s.taps_offset).cast(f32)
        with when(~self.source.is_null()):
            call(s.pack_filter, self.source, self.values, room, panel, first, count)
        offset = (panel * s.padded_channels + first) * s.depth_taps * (PLANE_TAPS * panel_columns(isa))
        return choose(self.source.is_null(), self.values.cast(f32) + offset, room)


def transform_line(isa: Isa, taps: Pointer, line: int) -> list[Value]:
    """One line of points, from a vector of nine packed taps."""
    square = [taps.load(n * panel_columns(isa), isa.lanes(f32)) for n in range(PLANE_TAPS)]
    return transform_taps([transform_taps(square[n::TAPS])[line] for n in range(TAPS)])


def transform_chunk(
    isa: Isa, s: Schedule, packed: Pointer, count: Value, line: Value, weights: Pointer
) -> None:
    """One line of points at a time, so that the products find it in the first-level cache."""
    lanes, width, depth_taps = isa.lanes(f32), panel_columns(isa), s.depth_taps
    targets = [(weights + n * s.weights_point_stride).opaque() for n in range(PATCH)]
    for chosen in switch(line, range(PATCH)):
        for depth_tap in loop(depth_taps):
            for channel in loop(count):
                taps = packed + (channel * depth_taps + depth_tap) * (PLANE_TAPS * width)
                for column in range(0, width, lanes):
                    for target, vector in zip(targets, transform_line(isa, taps + column, chosen)):
                        target.store((depth_tap * count + channel) * width + column, vector)
