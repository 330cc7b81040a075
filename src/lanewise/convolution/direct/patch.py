"""Copying the input that a box reads into scratch: padded, channels-last, and in the multiplier's type."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from lanewise.isa import Isa
from lanewise.jit import (
    Parameters,
    Pointer,
    Record,
    Value,
    Var,
    ceil_div,
    chunks,
    clip,
    constant,
    i32,
    i64,
    loop,
    maximum,
    minimum,
    otherwise,
    routine,
    stack,
    transpose,
    when,
    where,
)
from lanewise.operands.dtypes import DType, decode, stored_type

_LARGEST_SQUARE = 16


class Staging(NamedTuple):
    source: DType
    target: DType
    shift: int
    """Added to each code."""
    has_zero_point: bool
    """It is subtracted from codes that become floats. Integer ones are padded with it."""
    contiguous: Literal["channels", "pixels", "neither"]


class PatchAxis(Record):
    """One of the batch, depth, height and width axes; see `Cut`. Strides are in bytes."""

    outputs: Value
    boxes: Value
    inputs: Value
    stride: Value
    dilation: Value
    before: Value
    bands: Value
    spacing: Value
    positions_per_output: Value
    halo: Value
    source_stride: Value
    position_stride: Value
    band_stride: Value
    window_stride: Value
    """From one output's window to the next, as the tile reads them."""


def patch_axes(first: Pointer) -> list[PatchAxis]:
    return [PatchAxis(first.cast(i64) + n * len(PatchAxis._fields)) for n in range(4)]


class _Band(NamedTuple):
    first_input: Value
    length: Value
    offset_bytes: Value


def _bands(axis: PatchAxis, first: Value, count: Value) -> Iterator[_Band]:
    length = (count - 1) * axis.positions_per_output + axis.halo + 1
    for band in loop(axis.bands):
        yield _Band(first * axis.stride + band * axis.dilation - axis.before, length, band * axis.band_stride)


def _positions(axis: PatchAxis, first: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Whether each position is inside the input, and its offsets there and in the patch."""
    for band in _bands(axis, first, count):
        for position in loop(band.length):
            index = band.first_input + position * axis.spacing
            inside = (index >= 0) & (index < axis.inputs)
            yield inside, index * axis.source_stride, band.offset_bytes + position * axis.position_stride


class _Lines:
    """Writes lines of the patch. Pixels are `target_stride` elements apart."""

    def __init__(
        self,
        isa: Isa,
        staging: Staging,
        width: PatchAxis,
        channels: Value,
        channel_stride: Value,
        zero: Value,
    ) -> None:
        self._isa, self._staging, self._channels, self._channel_stride = (
            isa,
            staging,
            channels,
            channel_stride,
        )
        self._source_type, self._type = stored_type(staging.source), stored_type(staging.target)
        self._source_stride = width.source_stride * width.spacing
        self._target_stride = width.position_stride // self._type.bytes
        self._lanes = isa.vector_bytes // max(self._source_type.bytes, self._type.bytes)
        self._zero = (zero + staging.shift).to(self._type)

    def pad(self, line: Pointer, start: Value, stop: Value) -> None:
        filling = self._isa.broadcast(constant(self._type, 0) if self._type.is_float else self._zero)
        first = line + start * self._target_stride
        for index, rest in chunks((stop - start) * self._target_stride, filling.lanes):
            first.store(index, filling, rest)

    def copy(self, source: Pointer, line: Pointer, start: Value, stop: Value) -> None:
        source = source.offset_bytes(start * self._source_stride).cast(self._source_type)
        target = line + start * self._target_stride
        if self._staging.contiguous == "pixels":
            self._transpose(source, target, stop - start)
        else:
            self._copy_pixels(source, target, stop - start)

    def _convert(self, stored: Value) -> Value:
        staging = self._staging
        if staging.shift:
            return (stored ^ 0x80).to(self._type)
        value = decode(self._isa, staging.source, stored, self._type)
        return value - self._zero if staging.has_zero_point and self._type.is_float else value

    def _copy_pixels(self, source: Pointer, target: Pointer, pixels: Value) -> None:
        channels, lanes = self._channels, self._lanes
        if self._staging.contiguous == "neither":
            for pixel in loop(pixels):
                for channel in loop(channels):
                    stored = source.offset_bytes(pixel * self._source_stride + channel * self._channel_stride)
                    target[pixel * self._target_stride + channel] = self._convert(stored[0])
            return
        is_one_run = (self._source_stride == channels * source.type.bytes) & (self._target_stride == channels)
        runs, length = where(is_one_run, 1, pixels), where(is_one_run, pixels * channels, channels)
        for run in loop(runs):
            first = source.offset_bytes(run * self._source_stride)
            for index, rest in chunks(length, lanes):
                target.store(
                    run * self._target_stride + index, self._convert(first.load(index, lanes, rest)), rest
                )

    def _transpose(self, source: Pointer, target: Pointer, pixels: Value) -> None:
        side = min(self._lanes, _LARGEST_SQUARE)
        square = stack(self._type, side * side)
        for channel in loop(0, self._channels, side):
            channels = minimum(side, self._channels - channel)
            for pixel in loop(0, pixels, side):
                count = minimum(side, pixels - pixel)
                first = (source + pixel).offset_bytes(channel * self._channel_stride)
                place = target + (pixel * self._target_stride + channel)
                with when((channels == side) & (count == side)):
                    rows = [first.offset_bytes(n * self._channel_stride).load(0, side) for n in range(side)]
                    for n, vector in enumerate(transpose([self._convert(row) for row in rows])):
                        place.store(n * self._target_stride, vector)
                with otherwise():
                    for c in loop(channels):
                        row = first.offset_bytes(c * self._channel_stride).load(0, side, count)
                        square.store(c * side, self._convert(row))
                    for n, vector in enumerate(transpose([square.load(n * side, side) for n in range(side)])):
                        square.store(n * side, vector)
                    for p in loop(count):
                        place.store(p * self._target_stride, square.load(p * side, side), channels)


@routine
def stage_patch(parameters: Parameters, isa: Isa, staging: Staging) -> None:
    """`box` holds the first output and the count of outputs along each axis. `x` is at the first channel."""
    batch, depth, height, width = patch_axes(parameters.pointer())
    box, x, zero_points, patch = parameters.pointer(i64), *(parameters.pointer() for _ in range(3))
    channels, channel_stride, zero_point_stride = parameters.integers(3)
    for image in loop(box[1]):
        zero = constant(i32, 0)
        if staging.has_zero_point:
            zero = (zero_points + (box[0] + image) * zero_point_stride).cast(i32)[0]
        lines = _Lines(isa, staging, width, channels, channel_stride, zero)
        for band in _bands(width, box[6], box[7]):
            start = minimum(ceil_div(maximum(-band.first_input, 0), width.spacing), band.length)
            stop = clip(ceil_div(width.inputs - band.first_input, width.spacing), start, band.length)
            source = x + ((box[0] + image) * batch.source_stride + band.first_input * width.source_stride)
            target = patch + (image * batch.position_stride + band.offset_bytes)
            for in_depth, depth_source, depth_target in _positions(depth, box[2], box[3]):
                for in_height, height_source, height_target in _positions(height, box[4], box[5]):
                    line = (target + (depth_target + height_target)).cast(stored_type(staging.target))
                    copied = Var(start)
                    lines.pad(line, constant(i64, 0), start)
                    with when(in_depth & in_height & (start < stop)):
                        lines.copy(source + (depth_source + height_source), line, start, stop)
                        copied.set(stop)
                    lines.pad(line, copied.get(), band.length)
