"""The fused passes over vectors, which are padded with zeros to a multiple of `PADDING`: no tails."""

from lanewise.isa import Isa
from lanewise.jit import Int, Pointer, Record, Value, f64, i64, loop, maximum, minimum, switch, where
from lanewise.runtime import Task, kernel
from lanewise.sparse.native.numbers import Field, Number, Numbers, RealDot, Sum
from lanewise.sparse.native.sums import own_sums

PADDING = 64
STREAMS = 4
"""How many slots of a block are read at once. With many more, the hardware prefetches worse."""


class Workspace(Record):
    vectors: Pointer
    stride: Value
    rows: Value
    task_rows: Value
    tasks: Value
    results: Pointer


class _Pass:
    """A task's part of the workspace, which is every kernel's first argument."""

    def __init__(self, task: Task, field: Field) -> None:
        self._task, self._field = task, field
        self._space = Workspace(task.pointer(i64))
        self._first = task.index * self._space.task_rows
        self.rows = minimum(self._space.task_rows, self._space.rows - self._first)

    def slot(self, number: Int) -> Numbers:
        return Numbers(self._space.vectors, self._field) + (number * self._space.stride + self._first)

    def next_slot(self) -> Numbers:
        return self.slot(self._task.integer())

    def next_real(self) -> Number:
        return Number(self._task.real().to(self._field.real))

    def sums(self, count: Int) -> Pointer:
        return own_sums(self._task, 1, self._space.tasks, count, self._space.results.cast(f64))


def _lanes(isa: Isa, field: Field, registers: int) -> int:
    """Several registers at a time, so that a sum is several independent chains."""
    return isa.lanes(field.real) * registers // field.parts


@kernel
def multiply(task: Task, isa: Isa, field: Field) -> None:
    work, lanes = _Pass(task, field), _lanes(isa, field, 2)
    source, target, scale = (work.next_slot() for _ in range(3))
    for row in loop(0, work.rows, lanes):
        target.store(row, scale.load(row, lanes) * source.load(row, lanes))


@kernel
def update_residual(task: Task, isa: Isa, field: Field, scaled: bool) -> None:
    work, lanes = _Pass(task, field), _lanes(isa, field, 2)
    r, q, scale = (work.next_slot() for _ in range(3))
    alpha, partial = work.next_real(), work.sums(2)
    square, rho = RealDot(field, lanes), RealDot(field, lanes)
    for row in loop(0, work.rows, lanes):
        residual = r.load(row, lanes).plus_product(-alpha, q.load(row, lanes))
        r.store(row, residual)
        square.add(residual, residual)
        if scaled:
            rho.add(residual, scale.load(row, lanes) * residual)
    partial[0], partial[1] = square.result(), (rho if scaled else square).result()


@kernel
def update_direction(task: Task, isa: Isa, field: Field, scaled: bool) -> None:
    work, lanes = _Pass(task, field), _lanes(isa, field, 2)
    x, p, z, scale = (work.next_slot() for _ in range(4))
    alpha, beta = work.next_real(), work.next_real()
    for row in loop(0, work.rows, lanes):
        direction, fresh = p.load(row, lanes), z.load(row, lanes)
        x.store(row, x.load(row, lanes).plus_product(alpha, direction))
        p.store(row, (scale.load(row, lanes) * fresh if scaled else fresh).plus_product(beta, direction))


@kernel
def dots(task: Task, isa: Isa, field: Field, width: int) -> None:
    """The sums come out `width` together, for each slot of the block in turn."""
    work, lanes = _Pass(task, field), isa.lanes(field.real)
    abreast = min(STREAMS, isa.registers // (2 * width)) // field.parts
    start, count, targets = task.integer(), task.integer(), [work.next_slot() for _ in range(width)]
    partial = Numbers(work.sums(width * count * field.parts), Field(f64, field.parts))
    for first in loop(0, count, abreast):
        # The last group repeats its last vector, at no cost in traffic; the spare sums fall in the slack.
        group = [work.slot(start + minimum(first + k, count - 1)) for k in range(abreast)]
        totals = [[Sum(field, lanes) for _ in targets] for _ in group]
        for row in loop(0, work.rows, lanes):
            others = [target.load(row, lanes) for target in targets]
            for vector, own in zip(group, totals):
                conjugate = vector.load(row, lanes).conjugate()
                for total, other in zip(own, others):
                    total.add_product(conjugate, other)
        for k, total in enumerate(total for own in totals for total in own):
            partial[width * first + k] = total.map(lambda part: part.to(f64)).lane_sum()


@kernel
def combine(task: Task, isa: Isa, field: Field) -> None:
    """Sweeps the task's rows of the target, which stay in cache, once for each few slots of the block."""
    work, lanes = _Pass(task, field), _lanes(isa, field, 2)
    target, keep, start, count = work.next_slot(), task.real(), task.integer(), task.integer()
    weights = Numbers(task.pointer(f64), Field(f64, field.parts))
    partial, zero = work.sums(1), Sum(field, lanes)
    for first in loop(0, maximum(count, 1), STREAMS):
        kept, square = Number(where(first == 0, keep, 1.0).to(field.real)), RealDot(field, lanes)
        for size in switch(minimum(count - first, STREAMS), range(STREAMS + 1)):
            group = [work.slot(start + first + k) for k in range(size)]
            factors = [weights[first + k].map(lambda part: part.to(field.real)) for k in range(size)]
            for row in loop(0, work.rows, lanes):
                total = kept * target.load(row, lanes).where(kept.is_nonzero(), zero)
                for factor, vector in zip(factors, group):
                    total = total.plus_product(factor, vector.load(row, lanes))
                target.store(row, total)
                square.add(total, total)
        partial[0] = square.result()


@kernel
def combine_last_two(task: Task, isa: Isa, field: Field) -> None:
    """Each sweep adds a few slots to both targets. The first also mixes the targets with each other."""
    work, lanes = _Pass(task, field), isa.lanes(field.real)
    start, count = task.integer(), task.integer()
    weights, others = Numbers(task.pointer(f64), Field(f64, field.parts)), count - 2
    targets, partial = [work.slot(start + others + n) for n in range(2)], work.sums(2)

    def sweep(first: Int, mixes: bool) -> None:
        # A short last group repeats its last slot with a weight of zero.
        numbers = [minimum(first + k, others - 1) for k in range(STREAMS // field.parts)]
        sources = [(number, first + k < others) for k, number in enumerate(numbers)]
        sources += [(others + n, others > 0) for n in range(2 * mixes)]
        vectors = [work.slot(start + number) for number, _ in sources]
        factors = [[_factor(weights[n * count + at], used, field) for at, used in sources] for n in range(2)]
        squares = [RealDot(field, lanes) for _ in targets]
        for row in loop(0, work.rows, lanes):
            values = [vector.load(row, lanes) for vector in vectors]
            for target, own, square in zip(targets, factors, squares):
                total = (
                    own[0] * values[0] if mixes else target.load(row, lanes).plus_product(own[0], values[0])
                )
                for factor, value in zip(own[1:], values[1:]):
                    total = total.plus_product(factor, value)
                target.store(row, total)
                square.add(total, total)
        partial[0], partial[1] = (square.result() for square in squares)

    sweep(others * 0, mixes=True)
    for first in loop(STREAMS // field.parts, others, STREAMS // field.parts):
        sweep(first, mixes=False)


def _factor(weight: Number, is_used: Value, field: Field) -> Number:
    return weight.map(lambda part: where(is_used, part, 0.0).to(field.real))
