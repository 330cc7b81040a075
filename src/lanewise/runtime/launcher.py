"""The one native entry from Python: it reads the arguments, finds scratch and threads, and runs the tasks."""

import os
from collections.abc import Callable
from functools import cache

import numpy as np

from lanewise.isa import Isa, available
from lanewise.jit import (
    Parameters,
    Pointer,
    Record,
    Value,
    Var,
    call,
    clip,
    constant,
    f64,
    i32,
    i64,
    leave,
    loop,
    maximum,
    minimum,
    otherwise,
    routine,
    stack,
    switch,
    when,
)
from lanewise.jit.routine import building
from lanewise.runtime.built_in import built_in, built_in_parameters, keep_forever
from lanewise.runtime.interpreter import Interpreter
from lanewise.runtime.job import LINE_WORDS, MAX_ARGUMENTS, MAX_PHASES, MAX_THREADS, Job, run_tasks
from lanewise.runtime.pool import Pool, work_forever
from lanewise.runtime.scratch import ALIGNMENT_BYTES, SHELF_WORDS, Shelf, aligned_empty, new_buffer

_LEADING_ARGUMENTS = 4  # threads, tasks, shared bytes, private bytes
_SIGNAL_CHECK_NANOSECONDS = 40_000_000


class _Binding(Record):
    """The `self` of one kernel's built-in function. A word for each letter of the signature follows."""

    function: Value
    argument_count: Value
    pool: Pointer
    worker_entry: Value
    shelf: Pointer
    new_buffer: Value


def _address_of(python: Interpreter, argument: Value) -> Value:
    """An array's data, null for None, or an integer's value."""
    fields, location = python.fields_of(argument), Var(0)
    is_array = Var(fields[-1] == python.array_type)
    with when(argument != python.none):
        with when(~is_array):
            is_array.set(call(python.PyType_IsSubtype, fields[-1], python.array_type, returns=i32) != 0)
        with when(is_array):
            location.set(fields[0])
        with otherwise():
            location.set(call(python.PyLong_AsLongLong, argument))
    return location.get()


def _read_arguments(python: Interpreter, binding: _Binding, objects: Pointer, words: Pointer) -> None:
    letters = binding.words + len(_Binding._fields)
    for n in loop(binding.argument_count):
        for letter in switch(letters[n], b"ifp"):
            if letter == ord("i"):
                words[n] = call(python.PyLong_AsLongLong, objects[n])
            elif letter == ord("f"):
                words[n] = call(python.PyFloat_AsDouble, objects[n], returns=f64).view(i64)
            else:
                words[n] = _address_of(python, objects[n])


def _read_task_counts(python: Interpreter, tasks: Value, counts: Pointer) -> Value:
    """From an integer, or a tuple with one for each phase. Returns the number of phases."""
    fields, phases = python.fields_of(tasks), Var(1)
    with when(fields[-1] == python.tuple_type):
        phases.set(minimum(fields[0], MAX_PHASES))
        for phase in loop(phases):
            counts[phase] = call(python.PyLong_AsLongLong, call(python.PyTuple_GetItem, tasks, phase))
    with otherwise():
        counts[0] = call(python.PyLong_AsLongLong, tasks)
    return phases.get()


def _run(isa: Isa, pool: Pool, job: Job, threads: Value) -> None:
    """Work beside the pool without the GIL, taking it now and then to run signal handlers."""
    python = pool.python
    pool.offer(job, threads)
    thread_state = call(python.PyEval_SaveThread)
    last_check = Var(0)

    def check_signals() -> None:
        now = python.nanoseconds()
        with when(last_check == 0):
            last_check.set(now)
        with when(now - last_check > _SIGNAL_CHECK_NANOSECONDS):
            call(python.PyEval_RestoreThread, thread_state)
            job.cancelled.store_release((call(python.PyErr_CheckSignals, returns=i32) != 0).to(i64))
            call(python.PyEval_SaveThread)
            last_check.set(python.nanoseconds())

    run_tasks(isa, python, pool.held_lock[0], job, constant(i64, 0), check_signals)
    pool.dismiss(threads)
    call(python.PyEval_RestoreThread, thread_state)


def _aligned(size_bytes: Value) -> Value:
    return (size_bytes + (ALIGNMENT_BYTES - 1)) & -ALIGNMENT_BYTES


@routine
def launch(parameters: Parameters, isa: Isa, header_bytes: int) -> None:
    words, objects, object_count = built_in_parameters(parameters, header_bytes)
    binding = _Binding(words)
    pool = Pool(isa, binding.pool)
    python = pool.python
    with when(object_count != binding.argument_count + _LEADING_ARGUMENTS):
        call(python.PyErr_BadArgument)
        leave(0)

    task_counts = stack(i64, MAX_PHASES)
    task_counts.store(0, constant(i64.vector(MAX_PHASES), 0))
    phases = _read_task_counts(python, objects[1], task_counts)
    most_tasks = Var(1)
    for phase in loop(phases):
        most_tasks.set(maximum(most_tasks, task_counts[phase]))
    wanted = clip(call(python.PyLong_AsLongLong, objects[0]), 1, minimum(most_tasks, MAX_THREADS))
    shared_bytes, private_bytes = (_aligned(call(python.PyLong_AsLongLong, objects[n])) for n in (2, 3))
    with when(call(python.PyErr_Occurred) != 0):
        leave(0)

    job_bytes = (Job.FIXED_WORDS + wanted * LINE_WORDS) * 8
    shelf = Shelf(python, binding.shelf, binding.new_buffer)
    buffer = shelf.take(job_bytes + shared_bytes + wanted * private_bytes)
    with when(buffer == 0):
        leave(0)
    job, result = Job(shelf.room(buffer)), Var(0)
    _read_arguments(python, binding, objects + _LEADING_ARGUMENTS, job.arguments)
    with when(call(python.PyErr_Occurred) == 0):
        threads, nothing = pool.reserve(wanted, binding.worker_entry), constant(i64.vector(MAX_PHASES), 0)
        job.function[0], job.threads[0], job.phases[0] = binding.function, threads, phases
        job.shared[0] = job.words.as_integer() + job_bytes
        job.private[0], job.private_bytes[0] = job.shared[0] + shared_bytes, private_bytes
        job.float_mode[0], job.cancelled[0], job.status[0] = isa.float_mode(), 0, 0
        job.task_counts.store(0, task_counts.load(0, MAX_PHASES))
        job.finished.store(0, nothing)
        for thread in loop(threads):
            job.claimed(thread).store(0, nothing)
        _run(isa, pool, job, threads)
        with when(job.cancelled[0] == 0):
            result.set(call(python.PyLong_FromLongLong, job.status[0]))
    shelf.give_back(buffer)
    leave(result)


@cache
def _process_state() -> tuple[int, dict[str, int]]:
    python, pool = Interpreter.addresses(), aligned_empty(Pool.WORDS, np.int64)
    shelf = np.zeros(SHELF_WORDS, np.int64)

    def empty_pool() -> None:
        pool[:] = 0
        pool[Pool.PYTHON_WORD] = python.ctypes.data

    empty_pool()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=empty_pool)
    isa = available()["portable"]
    keep_forever(python, pool, shelf, new_buffer)
    return launch(isa, object.__basicsize__).address, {
        "pool": pool.ctypes.data,
        "worker_entry": work_forever(isa).address,
        "shelf": shelf.ctypes.data,
        "new_buffer": id(new_buffer),
    }


def bind(function: int, signature: str) -> Callable[..., int]:
    """A Python function that runs the task function at this address."""
    if len(signature) > MAX_ARGUMENTS:
        raise ValueError(f"a kernel takes at most {MAX_ARGUMENTS} arguments; put sizes in a Record")
    with building:
        entry, state = _process_state()
    binding = _Binding.pack(function=function, argument_count=len(signature), **state)
    words = np.array([*binding, *signature.encode()], np.int64)
    return built_in(entry, words)
