"""Matrices in the forms that the product kernels read. The forms do not depend on the instruction set."""

import numpy as np

from lanewise.jit import i32, i64
from lanewise.runtime import Settings, current_settings
from lanewise.sparse.backend import Array, Csr, DType, LocalRows
from lanewise.sparse.native import layout, product
from lanewise.sparse.native.memory import aligned_zeros
from lanewise.sparse.native.numbers import FIELDS
from lanewise.sparse.native.sums import scratch_bytes

Vector = Array | int
"""An array, or the address of one."""

_LONGEST_SLICED_ROW = 4096
_NANOSECONDS_PER_ENTRY = 0.3


def _task_bounds(work_before: Array) -> Array:
    """Cut items, given the running total of their entries, into runs of about equal work."""
    total, items = int(work_before[-1]), len(work_before) - 1
    share = min(max(total // 16, 8192), 131072)
    bounds = np.searchsorted(work_before, np.arange(0, total + share, share))
    bounds[0], bounds[-1] = 0, items
    return bounds.astype(np.int64, copy=False) if total else np.array([0, items], np.int64)


class ListedRows:
    """The chosen rows of a matrix, for the overflow and for the foreign columns of a rank."""

    def __init__(self, csr: Csr, numbers: Array, dtype: DType) -> None:
        chosen = csr[numbers]
        starts = chosen.indptr.astype(np.int64)
        self._arrays = {
            "bounds": _task_bounds(starts),
            "numbers": numbers.astype(np.int64),
            "starts": starts,
            "columns": chosen.indices.astype(np.int32, copy=False),
            "values": chosen.data.astype(dtype, copy=False),
        }
        self._record = product.Listed.pack(**{name: a.ctypes.data for name, a in self._arrays.items()})
        self._field, self._tasks = FIELDS[dtype.char], len(self._arrays["bounds"]) - 1
        self._nanoseconds = chosen.nnz * _NANOSECONDS_PER_ENTRY + len(numbers)
        self.nbytes = sum(array.nbytes for array in self._arrays.values())

    def add(
        self, settings: Settings, operand: Vector, x: Vector, y: Vector, scale: Vector | None, result: Array
    ) -> float:
        tasks = self._tasks
        product.add_listed(settings.isa, self._field).launch(
            settings.threads_for(self._nanoseconds), (tasks, 1), scratch_bytes(tasks, 1), 0,
            self._record, operand, x, y, scale, tasks, result,
        )  # fmt: skip
        return float(result.item(0))


class SlicedMatrix:
    def __init__(self, csr: Csr, dtype: DType) -> None:
        settings, rows = current_settings(), csr.shape[0]
        self._field = FIELDS[dtype.char]
        windows = -(-rows // layout.WINDOW)
        # With this limit, sorted slices pad a matrix of long rows by an eighth at most.
        limit = min(max(32, 4 * csr.nnz // max(rows, 1)), _LONGEST_SLICED_ROW)
        narrow = csr.indptr.dtype == csr.indices.dtype == np.int32
        index, index_dtype = (i32, np.int32) if narrow else (i64, np.int64)
        starts, columns = (np.ascontiguousarray(array, index_dtype) for array in (csr.indptr, csr.indices))

        words = np.zeros((windows + 1, layout.WINDOW_WORDS), np.int64)
        widths = np.empty(windows * layout.SLICES, np.int32)
        order = np.empty(windows * layout.WINDOW, np.uint8)
        launch = settings.threads_for(csr.nnz), windows, 0, 0
        source = starts, columns, rows, limit, words, widths, order
        layout.survey(settings.isa, index).launch(*launch, *source)
        sizes = words[:, layout.VALUES :]
        np.subtract(sizes.cumsum(axis=0), sizes, out=sizes)
        values = aligned_zeros(int(words[-1, layout.VALUES]), dtype)
        offsets = np.zeros(words[-1, layout.OFFSET_BYTES], np.uint8)
        data = np.ascontiguousarray(csr.data, dtype)
        layout.fill(settings.isa, index, self._field).launch(*launch, *source, data, values, offsets)

        bounds = _task_bounds(words[:, layout.VALUES] + np.arange(windows + 1) * layout.WINDOW)
        self._arrays = {
            "bounds": bounds,
            "windows": words,
            "widths": widths,
            "order": order,
            "values": values,
            "offsets": offsets,
        }
        self._record = layout.Sliced.pack(
            rows=rows, **{name: a.ctypes.data for name, a in self._arrays.items()}
        )
        self._tasks = len(bounds) - 1
        self._nanoseconds = (len(values) + rows) * _NANOSECONDS_PER_ENTRY * self._field.parts
        long_rows = np.flatnonzero(csr.indptr[1:] - csr.indptr[:-1] > limit)
        self._overflow = ListedRows(csr, long_rows, dtype) if len(long_rows) else None

    @property
    def kinds(self) -> Array:
        """Each window's kind."""
        return self._arrays["windows"][:-1, layout.KIND]

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in self._arrays.values()) + (self._overflow.nbytes if self._overflow else 0)

    def multiply(
        self, settings: Settings, x: Vector, y: Vector, scale: Vector | None, result: Array
    ) -> float:
        """y = scale * (A x). Returns x·y; `result` is the caller's own room for that."""
        tasks, field = self._tasks, self._field
        product.multiply_sliced(settings.isa, field).launch(
            settings.threads_for(self._nanoseconds), (tasks, 1), scratch_bytes(tasks, 1),
            layout.WINDOW * field.bytes, self._record, x, y, scale, tasks, result,
        )  # fmt: skip
        dot = float(result.item(0))
        return dot if self._overflow is None else dot + self._overflow.add(settings, x, x, y, scale, result)


def sliced(rows: LocalRows, dtype: DType) -> SlicedMatrix:
    key = SlicedMatrix, dtype.char
    matrix: SlicedMatrix | None = rows.prepared.get(key)
    if matrix is None:
        matrix = rows.prepared[key] = SlicedMatrix(rows.owned, dtype)
    return matrix


def listed_foreign(rows: LocalRows, dtype: DType) -> ListedRows | None:
    if rows.foreign is None or not rows.foreign.nnz:
        return None
    key = ListedRows, dtype.char
    listed: ListedRows | None = rows.prepared.get(key)
    if listed is None:
        listed = rows.prepared[key] = ListedRows(
            rows.foreign, np.flatnonzero(np.diff(rows.foreign.indptr)), dtype
        )
    return listed


def times_vector(rows: LocalRows, x: Array) -> Array:
    """rows.owned @ x, for a 1-D x of the right length and of the result's dtype."""
    y = np.empty(len(x), x.dtype)
    sliced(rows, x.dtype).multiply(current_settings(), np.ascontiguousarray(x), y, None, np.empty(1))
    return y
