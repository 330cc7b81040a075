"""Plans for functions whose result has the input's shape: the cut into tasks, the layout and `out`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanewise.operands.dtypes import Array, DType
from lanewise.operands.intake import can_write_directly, check_out
from lanewise.reduction.line import Lines

TASK_ELEMENTS = 1 << 14


class Extent(NamedTuple):
    """A dense array as seen from one axis."""

    outer: int
    length: int
    inner: int

    @property
    def size(self) -> int:
        return self.outer * self.length * self.inner

    def cut(self, width: int, span_length: int, task_elements: int = TASK_ELEMENTS) -> "Cut":
        width, span_length = min(width, self.inner), min(span_length, self.length)
        units_per_row, spans = -(-self.inner // width), -(-self.length // span_length)
        units = self.outer * units_per_row
        units_per_task = max(task_elements // (width * self.length), 1) if spans == 1 else 1
        lines = Lines.pack(
            length=self.length,
            inner=self.inner,
            width=width,
            units_per_row=units_per_row,
            units=units,
            units_per_task=units_per_task,
            spans=spans,
            span_length=span_length,
        )
        return Cut(lines, -(-units // units_per_task) * spans, units)


class Cut(NamedTuple):
    lines: Array
    tasks: int
    units: int


class Launch(NamedTuple):
    function: Callable[..., int]
    threads: int
    tasks: int | tuple[int, ...]
    shared_bytes: int
    private_bytes: int
    lines: Array


def _dense_strides(shape: tuple[int, ...], order: list[int], itemsize: int) -> tuple[int, ...]:
    return tuple(
        itemsize * math.prod(shape[n] for n in order[order.index(axis) + 1 :]) for axis in range(len(shape))
    )


class LinePlan:
    """The kernel reads and writes dense arrays with the same order of axes; others are copied."""

    def __init__(
        self,
        x: Array,
        axis: int,
        result: DType,
        launch: Callable[[Extent], Launch],
        *,
        in_place: bool,
        innermost: bool = False,
    ) -> None:
        """`in_place` says that the kernel may write over its input; `innermost`, that it needs `axis` so."""
        order = sorted(
            range(x.ndim), key=lambda n: (innermost and n == axis, -(abs(x.strides[n]) or math.inf))
        )
        self._shape, self._result, self._in_place = x.shape, result, in_place
        self._strides = _dense_strides(x.shape, order, result.itemsize)
        dense = _dense_strides(x.shape, order, x.itemsize)
        self._copy_strides = None if self._walks_alike(x.strides, dense) else dense
        inner = math.prod(x.shape[n] for n in order[order.index(axis) + 1 :])
        length = x.shape[axis]
        self._launch = launch(Extent(x.size // (length * inner), length, inner)) if x.size else None

    def _walks_alike(self, a: tuple[int, ...], b: tuple[int, ...]) -> bool:
        return a == b or all(size == 1 or p == q for size, p, q in zip(self._shape, a, b))

    def _suits(self, out: Array, x: Array, others: tuple[Any, ...]) -> bool:
        read = [a for a in others if isinstance(a, np.ndarray)] + ([] if self._in_place and out is x else [x])
        return self._walks_alike(out.strides, self._strides) and can_write_directly(out, *read)

    def run(self, x: Array, out: Any, *arguments: Any) -> Array:
        if out is not None:
            check_out(out, self._shape, self._result)
        if self._launch is None:
            return np.empty(self._shape, self._result) if out is None else out
        if self._copy_strides is not None:
            x, scattered = np.ndarray(self._shape, x.dtype, None, 0, self._copy_strides), x
            x[...] = scattered
        if out is not None and self._suits(out, x, arguments):
            result: Array = out
        else:
            result = np.ndarray(self._shape, self._result, None, 0, self._strides)
        function, threads, tasks, shared_bytes, private_bytes, lines = self._launch
        function(threads, tasks, shared_bytes, private_bytes, x, result, lines, *arguments)
        if out is None or out is result:
            return result
        out[...] = result
        return out  # type: ignore[no-any-return]
