"""Block and grid barriers, and what it means when not every thread comes."""

import sys
from collections.abc import Callable
from typing import Any

from lanewise.sim.findings import Finding, Severity, source_lines
from lanewise.sim.ordering import order_block
from lanewise.sim.scalars import Int32
from lanewise.sim.sites import Site
from lanewise.sim.state import Block, Thread, current

# A waiting thread's `wait` is (scope, site, ...).
BLOCK, GRID = "block", "grid"


def syncthreads() -> None:
    thread = current.thread
    run = thread.run
    thread.wait = BLOCK, run.sites.at(sys._getframe(1)), None, None
    run.scheduler.switch()


def _counting_barrier(tally: Callable[[list[bool]], int]) -> Callable[[Any], Any]:
    def barrier(predicate: Any) -> Any:
        thread = current.thread
        thread.wait = BLOCK, thread.run.sites.at(sys._getframe(1)), tally, bool(predicate)
        thread.run.scheduler.switch()
        return thread.reply

    return barrier


syncthreads_count = _counting_barrier(sum)
syncthreads_and = _counting_barrier(all)
syncthreads_or = _counting_barrier(any)


class GridGroup:
    def sync(self) -> None:
        thread = current.thread
        thread.wait = GRID, thread.run.sites.at(sys._getframe(1)), None, None
        thread.run.scheduler.switch()


def release(block: Block, waiting: list[Thread]) -> None:
    """Opens the barrier, even a divergent one, so that the rest of the launch is checked too."""
    site = waiting[0].wait[1]
    if len(waiting) < len(block.threads) or len({thread.wait[1] for thread in waiting}) > 1:
        _report_divergence(block, site, waiting)
    tally = next((thread.wait[2] for thread in waiting if thread.wait[2]), None)
    reply = tally and Int32(tally([bool(thread.wait[3]) for thread in waiting]))
    order_block(block)
    block.barriers.append(site)
    block.phase += 1
    for thread in waiting:
        thread.wait = thread.last_site = None
        thread.reply = reply
        thread.steps = 0
    block.ready = waiting


def _loops_over(thread: Thread, site: Site) -> bool:
    first, last = thread.loop_lines
    return any(first <= call.line <= last for call in site.calls)


def _report_divergence(block: Block, site: Site, waiting: list[Thread]) -> None:
    arrived = [thread for thread in waiting if thread.wait[1] is site]
    elsewhere = [thread for thread in waiting if thread.wait[1] is not site]
    gone = [thread for thread in block.threads if thread.done]
    carried_on = [t for t in gone if t.last_site and t.last_site.kernel_line > site.kernel_line]
    went_round = [thread for thread in gone if thread.steps > waiting[0].steps and _loops_over(thread, site)]
    severity: Severity = "error"
    repair = "move the barrier out of the branch or loop, so that every thread of the block reaches it."
    if elsewhere:
        other = elsewhere[0].wait[1]
        absent, fate = elsewhere, f"another barrier (line {other.kernel_line}) holds"
    elif carried_on:
        other = carried_on[0].last_site or site
        absent, fate = carried_on, f"it is skipped on the way to line {other.line} by"
    elif went_round:
        other, absent, fate = site, went_round, "it is skipped, in a loop that goes on, by"
    else:
        other, severity = site, "warning"
        absent, fate = gone, "it is never reached, after an early exit, by"
        repair = "bring every thread to the barrier, and guard only the memory accesses: some GPUs hang here."

    def describe() -> Finding:
        def name(threads: list[Thread]) -> str:
            return block.run.geometry.threads_name(block.number, (thread.index for thread in threads))

        message = f"the barrier is reached by {name(arrived)}, but {fate} {name(absent)}"
        return Finding("barrier-divergence", severity, message, repair, source_lines(site.place, other.place))

    key = "barrier-divergence", site.place, other.place, severity
    block.run.findings.add(key, describe, *(thread.mark() for thread in absent))


def report_missing_blocks(waiter: Thread, finished: int) -> None:
    site = waiter.wait[1]

    def describe() -> Finding:
        message = (
            f"{waiter.name} waits for the whole grid, but {finished} of its blocks ended without arriving"
        )
        repair = "let every thread of every block reach the grid sync."
        return Finding("barrier-divergence", "error", message, repair, source_lines(site.place))

    waiter.run.findings.add(("grid-divergence", site.place), describe, waiter.mark())
