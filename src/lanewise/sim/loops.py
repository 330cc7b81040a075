"""Counts loop iterations, so that an endless loop stops and a spin-wait lets other threads run.

A call is compiled into each loop where the source can be found. Elsewhere a trace function does the same,
more slowly.
"""

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from lanewise.sim.state import current

STEP_NAME = "<step>"
POLLING = ("polling",)


class StepLimitReached(BaseException):
    """Not an `Exception`, so that a kernel's own handlers let it through."""


def step(lines: tuple[int, int] = (0, 0), frame: FrameType | None = None) -> None:
    """`lines` are the loop's first and last, where they are known."""
    thread = current.thread
    run = thread.run
    thread.steps += 1
    thread.loop_lines = lines
    run.steps_left -= 1
    if run.steps_left < 0:
        raise StepLimitReached(run.sites.at(frame or sys._getframe(1)))
    if not thread.steps & 31:
        # Reading one cell over and over may be a wait for another thread.
        if thread.polled_cell == thread.last_cell >= 0:
            thread.wait = POLLING
            run.scheduler.switch()
        thread.polled_cell, thread.last_cell = thread.last_cell, -1


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


@lru_cache(maxsize=1024)
def has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in op.opname for inner in nested_codes(code) for op in dis.get_instructions(inner))


@lru_cache(maxsize=32)
def _counted_codes(file: str, source: str) -> dict[CodeType, CodeType]:
    """Maps each function of a file, as it compiles today, to its form that counts steps."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        plain = compile(tree, file, "exec", dont_inherit=True)
        for loop in [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]:
            lines: list[ast.expr] = [ast.Constant(loop.lineno), ast.Constant(loop.end_lineno)]
            call = ast.Expr(ast.Call(ast.Name(STEP_NAME, ast.Load()), [ast.Tuple(lines, ast.Load())], []))
            call.lineno = call.end_lineno = loop.lineno
            call.col_offset = call.end_col_offset = loop.col_offset
            loop.body.insert(0, call)
        counted = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    pairs = zip(nested_codes(plain), nested_codes(counted))
    return {a: b for a, b in pairs if (a.co_qualname, a.co_firstlineno) == (b.co_qualname, b.co_firstlineno)}


def counting_steps(code: CodeType) -> CodeType | None:
    """None if the source is missing, or is not what `code` was compiled from."""
    if not has_loop(code):
        return code
    try:
        return _counted_codes(code.co_filename, "".join(linecache.getlines(code.co_filename))).get(code)
    except SyntaxError:
        return None


@lru_cache(maxsize=1024)
def _jumps_to_itself(code: CodeType) -> bool:
    return any("BACKWARD" in op.opname and op.argval == op.offset for op in dis.get_instructions(code))


def _step_with_tracing_on(frame: FrameType) -> None:
    """Other threads may run within a step. They inherit whether tracing is on, and a tracer has it off."""
    sys.settrace(sys.gettrace())
    step(frame=frame)


def tracer(codes: set[int]) -> Any:
    """A trace function that counts the backward jumps of the code objects with these ids."""

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if id(frame.f_code) not in codes:
            return None
        previous = -1
        frame.f_trace_opcodes = _jumps_to_itself(frame.f_code)  # `while True: pass` gives no line events

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            if event in ("line", "opcode"):
                jumped_back, previous = frame.f_lasti <= previous, frame.f_lasti
                if jumped_back:
                    sys.call_tracing(_step_with_tracing_on, (frame,))
            return on_line

        return on_line

    return on_call
