"""Plans for functions whose result has the input's shape: the cut into tasks, the layout and `out`."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from lanewise.operands.dtypes import Array, DType
from lanewise.operands.intake import check_out
from lanewise.reduction.arguments import real_values
from lanewise.reduction.line import Lines
from lanewise.runtime import Plans, current_settings, fingerprinter

TASK_ELEMENTS = 1 << 14
Rows = tuple[Array | None, ...]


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


def _walks_as(array: Array, strides: tuple[int, ...]) -> bool:
    return all(size == 1 or p == q for size, p, q in zip(array.shape, array.strides, strides))


class Method(NamedTuple):
    """How one function treats one layout of its arguments."""

    axis: int
    result: DType
    launch: Callable[[Extent], Launch]
    in_place: bool = True
    """Whether the kernel may write over its input."""
    row_dtype: DType | None = None
    """For a kernel that takes rows beside `x`. It needs `axis` innermost."""


class _Plan:
    """The kernel reads and writes dense arrays with the same order of axes; others are copied."""

    def __init__(self, method: Method, out: Array | None, x: Array, rows: Rows) -> None:
        axis, result, row_dtype = method.axis, method.result, method.row_dtype
        order = sorted(
            range(x.ndim),
            key=lambda n: (row_dtype is not None and n == axis, -(abs(x.strides[n]) or math.inf)),
        )
        strides, dense = (_dense_strides(x.shape, order, size) for size in (result.itemsize, x.itemsize))
        if order == sorted(order):
            self._new_result = partial(np.empty, x.shape, result)
        else:
            self._new_result = partial(np.ndarray, x.shape, result, None, 0, strides)
        self._copy_strides = None if _walks_as(x, dense) else dense
        rows_suit = all(row is None or (row.dtype == row_dtype and row.flags.c_contiguous) for row in rows)
        self._row_dtype = None if rows_suit else row_dtype
        if out is not None:
            check_out(out, x.shape, result)
        self._writes_out = out is not None and _walks_as(out, strides) and (method.in_place or out is not x)
        inner, length = math.prod(x.shape[n] for n in order[order.index(axis) + 1 :]), x.shape[axis]
        self._launch: tuple[Any, ...] = (
            tuple(method.launch(Extent(x.size // (length * inner), length, inner))) if x.size else ()
        )

    def run(self, out: Any, x: Array, rows: Rows, scalars: tuple[float, ...]) -> Array:
        result: Array = out if self._writes_out else self._new_result()
        if self._launch:
            if self._copy_strides is not None:
                x, scattered = np.ndarray(x.shape, x.dtype, None, 0, self._copy_strides), x
                x[...] = scattered
            if self._row_dtype is not None:
                rows = tuple(
                    row if row is None else np.ascontiguousarray(row, self._row_dtype) for row in rows
                )
            function, threads, tasks, shared_bytes, private_bytes, lines = self._launch
            function(threads, tasks, shared_bytes, private_bytes, x, result, lines, *rows, *scalars)
        if out is not None and out is not result:
            out[...], result = result, out
        return result


class LineFunction:
    """Plans once for each layout of the arrays, so that a repeated call costs little."""

    def __init__(self, method: Callable[..., Method], *names: str) -> None:
        """`method(settings, x, *rows, *options)` checks its arguments. `names` are those of the arrays."""
        self._method, self._names, self._plans = method, names, Plans[_Plan]()

    def run(
        self,
        options: tuple[Hashable, ...],
        out: Any,
        x: Any,
        rows: Rows = (),
        scalars: tuple[float, ...] = (),
    ) -> Array:
        """The kernel gets `rows` and `scalars` after the arguments of `Work`."""
        layouts = fingerprinter()(out, None if x is out else x, *rows)
        # An x of None has the fingerprint of a call in place.
        plan = None if x is None else self._plans.get((layouts, current_settings(), options))
        return plan.run(out, x, rows, scalars) if plan else self._run_checked(options, out, x, rows, scalars)

    def _run_checked(
        self, options: tuple[Hashable, ...], out: Any, x: Any, rows: Rows, scalars: tuple[float, ...]
    ) -> Array:
        x = real_values(self._names[0], x)
        rows = tuple(
            row if row is None else real_values(name, row) for name, row in zip(self._names[1:], rows)
        )
        layouts, settings = fingerprinter()(out, None if x is out else x, *rows), current_settings()
        if out is not None and not layouts:  # it overlaps an input, or is no plain array
            result = self._run_checked(options, None, x, rows, scalars)
            check_out(out, result.shape, result.dtype)[...] = result
            return cast("Array", out)
        key = layouts, settings, options
        plan = self._plans.get(key) or self._plans.remember(
            key, _Plan(self._method(settings, x, *rows, *options), out, x, rows)
        )
        return plan.run(out, x, rows, scalars)
