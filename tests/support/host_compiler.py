"""A pytest plugin for an emulated Python, whose LLVM is ten times slower: the host's compiles for it.

HOST_PYTHON names the host's interpreter, which runs this file as a program.
"""

import dataclasses
import os
import pickle
import subprocess
import sys
from functools import cache

from lanewise.jit import compiler


@cache
def _host(owner_pid):
    """A forked child must not share its parent's pipes."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    command = [os.environ["HOST_PYTHON"], "-P", __file__]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _send(message, pipe):
    pickle.dump(message, pipe)
    pipe.flush()


def _compile_on_host(text, target):
    host, triple = _host(os.getpid()), target.triple or compiler._llvm().get_process_triple()
    _send((text, dataclasses.replace(target, triple=triple)), host.stdin)
    if isinstance(answer := pickle.load(host.stdout), RuntimeError):
        raise answer
    return answer


def pytest_configure():
    compiler.object_file = _compile_on_host


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        try:
            _send(compiler.object_file(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        except RuntimeError as error:
            _send(error, sys.stdout.buffer)
