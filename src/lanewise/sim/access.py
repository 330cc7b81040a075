"""One load or store: its checks, its count and its entry in the log."""

from typing import Any

import numpy as np

from lanewise.sim import races
from lanewise.sim.findings import Finding, Mark, source_lines
from lanewise.sim.memory import GLOBAL, LOCAL, SHARED, Codec, Label, Memory
from lanewise.sim.sites import Site
from lanewise.sim.state import MAX_BLOCK_EVENTS, READ, WRITE, Run, Thread
from lanewise.sim.undefined import check_defined

_MAX_PENDING_READS = 4096
_NUMBERS = float, int, complex  # every `Scalar` is one of these
_UNWRITTEN_REPAIRS = {
    SHARED: "shared memory starts with leftovers: write every cell that is read, padding with 0.",
    LOCAL: "a local array starts with leftovers: fill it first.",
    GLOBAL: "cuda.device_array() holds leftovers: write it first, or use cuda.to_device(np.zeros(...)).",
}


def load(thread: Thread, site: Site, memory: Memory, label: Label, codec: Codec, offset: int) -> Any:
    value = codec.read(memory.data, offset)
    if memory.unwritten is not None:
        check_written(thread, site, memory, label, offset)
    if memory.is_private:
        origin = memory.origins.get(offset)
    else:
        thread.counts[memory.first_count] += 1
        thread.last_cell = offset
        races.check(thread, site, READ, memory, label, offset)
        origin = log(thread, READ, site, label, offset, value, None)
    if type(value) is not bool:
        value.origin = origin
    return value


def store(
    thread: Thread, site: Site, memory: Memory, label: Label, codec: Codec, offset: int, value: Any
) -> None:
    origin = getattr(value, "origin", None)
    if type(value) is not codec.number_type:
        value = codec.convert(plain_number(value))
    if memory.is_private:
        memory.origins[offset] = origin
    else:
        if thread.block.has_undefined_values:
            check_defined(thread, site, origin, label, offset)
        thread.counts[memory.first_count + 1] += 1
        races.check(thread, site, WRITE, memory, label, offset, (codec, value))
        log(thread, WRITE, site, label, offset, value, origin)
    write(memory, label, codec, offset, value)


def plain_number(value: Any) -> Any:
    if isinstance(value, _NUMBERS):
        return value
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"an array's item must be a number, not {type(value).__name__}")


def write(memory: Memory, label: Label, codec: Codec, offset: int, value: Any) -> None:
    codec.write(memory.data, offset, value)
    if memory.unwritten is not None:
        size = label.dtype.itemsize
        memory.unwritten[offset : offset + size] = bytes(size)


def log(
    thread: Thread, action: str, site: Site, label: Any, offset: int, value: Any, origin: Any
) -> int | None:
    """Returns the event's number, or None once the block's log is full."""
    thread.last_site = site
    block = thread.block
    number = len(block.log)
    if number >= MAX_BLOCK_EVENTS:
        return None
    block.log.append((action, thread.index, site, label, offset, value, origin, block.phase, thread.steps))
    return number


def check_written(thread: Thread, site: Site, memory: Memory, label: Label, offset: int) -> None:
    """The report waits, as a write that turns out to race with the read explains it better."""
    if memory.unwritten.find(1, offset, offset + label.dtype.itemsize) >= 0:
        pending = thread.run.unwritten_reads
        pending.setdefault((memory, offset), []).append((site, thread.mark(label, offset)))
        if len(pending) > _MAX_PENDING_READS or len(pending[memory, offset]) > _MAX_PENDING_READS:
            report_unwritten_reads(thread.run, everywhere=True)


def report_unwritten_reads(run: Run, *, everywhere: bool) -> None:
    """Those of global memory may yet be explained by a later block, unless `everywhere`."""
    for key in [key for key in run.unwritten_reads if everywhere or key[0].space is not GLOBAL]:
        for site, mark in run.unwritten_reads.pop(key):
            _report_unwritten(run, site, mark)


def _report_unwritten(run: Run, site: Site, mark: Mark) -> None:
    label = mark.array

    def describe() -> Finding:
        cell, reader = label.cell_name(mark.offset), run.geometry.thread_name(mark.block, mark.thread)
        message = f"{reader} reads {cell} in {label.space} memory before anything has written it"
        repair = _UNWRITTEN_REPAIRS[label.space]
        return Finding("uninitialised-read", "error", message, repair, source_lines(site.place), cell)

    run.findings.add(("uninitialised-read", label, site.place), describe, mark)
