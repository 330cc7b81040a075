import numpy as np
import pytest

from lanewise.isa import available
from lanewise.jit import f64, i64, leave, loop, otherwise, when
from lanewise.runtime import kernel

PORTABLE = available()["portable"]


@kernel
def count_visits(task, isa):
    (task.pointer(i64) + task.index).atomic("add", 1)
    leave(1 << task.index % 3)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("tasks", [0, 1, 2, 7, 1000])
def test_each_task_runs_once_and_statuses_combine(threads, tasks):
    visits = np.zeros(tasks, np.int64)
    for _ in range(50):
        assert count_visits(PORTABLE).launch(threads, tasks, 0, 0, visits) == (1 << min(tasks, 3)) - 1
    assert (visits == 50).all()


@kernel
def square_then_sum(task, isa):
    totals, count, scale, squares = task.pointer(f64), task.integer(), task.real(), task.shared.cast(f64)
    with when(task.phase == 0):
        squares[task.index] = (task.index * task.index).to(f64) * scale
    with otherwise():
        total = task.private.cast(f64)
        total[0] = 0
        for i in loop(count):
            total[0] = total[0] + squares[i]
        totals[task.index] = total[0]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_phase_sees_all_of_the_one_before(threads):
    totals, count = np.zeros(9), 3000
    for scale in range(1, 30):
        square_then_sum(PORTABLE).launch(threads, (count, 9), count * 8, 8, totals, count, scale)
        assert (totals == scale * sum(i * i for i in range(count))).all()


def test_wrong_arguments_and_impossible_scratch_raise():
    launch, visits = count_visits(PORTABLE).launch, np.zeros(1, np.int64)
    for arguments in [(), (visits, visits), ("text",)]:
        with pytest.raises(TypeError):
            launch(1, 1, 0, 0, *arguments)
    with pytest.raises(MemoryError):
        launch(2, 1, 1 << 60, 0, visits)
    assert visits[0] == 0
