"""Where sliding windows lie, worked out apart from the package's own geometry."""

import copy
import itertools

import numpy as np


def channels_last(x, layout):
    return x if layout == "channels_last" else x.transpose(0, *range(2, x.ndim), 1)


def in_layout(x, layout):
    return x if layout == "channels_last" else x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def per_axis(given, rank):
    return [given] * rank if np.isscalar(given) else list(given)


def sides(padding, rank):
    return [per_axis(entry, 2) for entry in per_axis(0 if padding == "valid" else padding, rank)]


class Windows:
    def __init__(self, sizes, kernel, stride=1, padding=0, dilation=1, ceil_mode=False):
        self.sizes = list(sizes)
        self.kernel, self.stride, self.dilation = (
            per_axis(v, len(sizes)) for v in (kernel, stride, dilation)
        )
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation)]
        if padding == "same":
            self.outputs = [-(-size // step) for size, step in zip(sizes, self.stride)]
            needed = [
                max((n - 1) * s + span - size, 0)
                for n, s, span, size in zip(self.outputs, self.stride, spans, sizes)
            ]
            self.sides = [(total // 2, total - total // 2) for total in needed]
            return
        self.sides, self.outputs = sides(padding, len(sizes)), []
        for size, span, step, (before, after) in zip(sizes, spans, self.stride, self.sides):
            count = (size + before + after - span + (step - 1) * ceil_mode) // step + 1
            self.outputs.append(count - (ceil_mode and count > 1 and (count - 1) * step >= size + before))

    def over_padding(self):
        """The same windows, with the padding as part of the input."""
        padded = copy.copy(self)
        padded.sizes = [size + sum(pair) for size, pair in zip(self.sizes, self.sides)]
        padded.sides = [(0, 0)] * len(self.sizes)
        return padded

    def taps(self):
        """Each tap that meets the input, with channels-last indices of what it reads and of its windows."""
        for reaches in itertools.product(*map(self._taps_along, range(len(self.sizes)))):
            tap, inputs, outputs = zip(*reaches)
            yield tap, (slice(None), *inputs), (slice(None), *outputs)

    def _taps_along(self, axis):
        step = self.stride[axis]
        for tap in range(self.kernel[axis]):
            read = np.arange(self.outputs[axis]) * step + tap * self.dilation[axis] - self.sides[axis][0]
            inside = np.flatnonzero((read >= 0) & (read < self.sizes[axis]))
            if inside.size:
                yield (
                    tap,
                    slice(read[inside[0]], read[inside[-1]] + 1, step),
                    slice(inside[0], inside[-1] + 1),
                )
