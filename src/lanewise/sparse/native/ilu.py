"""Incomplete LU factors without fill. Each row waits for earlier ones, so this runs on one thread."""

import numpy as np
import scipy.sparse as sp

from lanewise.isa import Isa
from lanewise.jit import Value, i32, i64, loop, minimum, otherwise, u8, when
from lanewise.runtime import Task, current_settings, kernel
from lanewise.sparse.backend import Array, Csr, DType
from lanewise.sparse.native.numbers import FIELDS, Field, Numbers, Sum

_TASK_ROWS = 1024


class _Triangle:
    """A strict triangle in CSR form, read from the next three arguments."""

    def __init__(self, task: Task, field: Field) -> None:
        self.starts, self._columns = task.pointer(i64), task.pointer(i32)
        self.values = Numbers(task.pointer(u8), field)

    def column(self, entry: Value) -> Value:
        return self._columns[entry].to(i64)


@kernel
def factorise(task: Task, isa: Isa, field: Field) -> None:
    """Overwrites the triangles with L and U, and the diagonal with the inverse pivots.

    Each row is spread into `dense` and eliminated there. Fill lands in places that are not read back.
    """
    lower, upper = _Triangle(task, field), _Triangle(task, field)
    diagonal, dense, rows = Numbers(task.pointer(u8), field), Numbers(task.pointer(u8), field), task.integer()
    for row in loop(task.index * _TASK_ROWS, minimum(rows, (task.index + 1) * _TASK_ROWS)):
        dense[row] = diagonal[row]
        for triangle in (lower, upper):
            for k in loop(triangle.starts[row], triangle.starts[row + 1]):
                dense[triangle.column(k)] = triangle.values[k]
        for k in loop(lower.starts[row], lower.starts[row + 1]):
            pivot = lower.column(k)
            factor = lower.values[k] = dense[pivot] * diagonal[pivot]
            for j in loop(upper.starts[pivot], upper.starts[pivot + 1]):
                dense[upper.column(j)] = dense[upper.column(j)].plus_product(-factor, upper.values[j])
        for k in loop(upper.starts[row], upper.starts[row + 1]):
            upper.values[k] = dense[upper.column(k)]
        diagonal[row] = dense[row].reciprocal()


@kernel
def substitute(task: Task, isa: Isa, field: Field) -> None:
    """z = U⁻¹ L⁻¹ r: forward in the first phase, backward in the second."""
    lower, upper = _Triangle(task, field), _Triangle(task, field)
    diagonal, r, z = (Numbers(task.pointer(u8), field) for _ in range(3))
    rows, total = task.integer(), Sum(field, 1)
    first, stop = task.index * _TASK_ROWS, minimum(rows, (task.index + 1) * _TASK_ROWS)
    # In both, the entry next to the diagonal comes last, because it waits for the row just before.
    with when(task.phase == 0):
        for row in loop(first, stop):
            total.set(r[row])
            for k in loop(lower.starts[row], lower.starts[row + 1]):
                total.add_product(-lower.values[k], z[lower.column(k)])
            z[row] = total
    with otherwise():
        for row in loop(rows - 1 - first, rows - 1 - stop, -1):
            total.set(z[row])
            for k in loop(upper.starts[row + 1] - 1, upper.starts[row] - 1, -1):
                total.add_product(-upper.values[k], z[upper.column(k)])
            z[row] = diagonal[row] * total


class IncompleteFactors:
    """Of `matrix` with its diagonal multiplied by `boost`. Calling it applies their inverse."""

    def __init__(self, matrix: Csr, dtype: DType, boost: float = 1.0) -> None:
        self._isa, self._field, rows = current_settings().isa, FIELDS[dtype.char], matrix.shape[0]
        self._triangles: list[Array] = []
        for triangle in (sp.tril(matrix, -1, "csr"), sp.triu(matrix, 1, "csr")):
            starts, columns = triangle.indptr.astype(np.int64), triangle.indices.astype(np.int32)
            self._triangles += [starts, columns, triangle.data.astype(dtype)]
        self.inverse_pivots: Array = matrix.diagonal().astype(dtype) * boost
        self._tasks, self._result = -(-rows // _TASK_ROWS), np.zeros(rows, dtype)
        launch = factorise(self._isa, self._field).launch
        launch(1, self._tasks, 0, 0, *self._triangles, self.inverse_pivots, self._result, rows)

    def __call__(self, residual: Array) -> Array:
        z, r = self._result, np.ascontiguousarray(residual, self._result.dtype)
        launch = substitute(self._isa, self._field).launch
        launch(1, (self._tasks, self._tasks), 0, 0, *self._triangles, self.inverse_pivots, r, z, len(z))
        return z
