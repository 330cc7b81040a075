"""Faulty kernels and their repaired twins. One source serves both: its last argument turns the fault on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.sim import launch


@dataclass
class Pair:
    kernel: Any
    kind: str
    severity: str
    shape: tuple
    arguments: Any
    want: Any
    options: dict

    def __str__(self):
        return self.kernel.__name__

    def faulty_findings(self):
        return launch(self.kernel, *self.shape, *self.arguments(), True, **self.options).findings

    def check(self):
        first = self.faulty_findings()[0]
        assert (first.kind, first.severity) == (self.kind, self.severity), str(first)
        assert first.file == self.kernel.__code__.co_filename
        assert first.repair and first.threads and first.lines[0].text

        out, *inputs = self.arguments()
        twin = launch(self.kernel, *self.shape, out, *inputs, False, **self.options)
        assert twin.findings == [], str(twin)
        np.testing.assert_array_equal(out, self.want(*inputs))


class Pairs(list):
    """A decorator that collects the kernels. `want(*arguments()[1:])` is the right first argument."""

    def __call__(self, kind, grid, block, arguments, want, severity="error", **options):
        def register(kernel):
            self.append(Pair(kernel, kind, severity, (grid, block), arguments, want, options))
            return kernel

        return register

    def of(self, kernel):
        return next(pair for pair in self if pair.kernel is kernel)


def ramp(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)
