"""numba-cuda with the driver taken out, for a machine with no GPU.

Its arrays, copies, argument passing, compiler and linker run as they do for an H100. Device memory is host
memory, and a launch does nothing.
"""

import ctypes
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np
from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices, driver


class Context:
    device = MagicMock(id=0, compute_capability=(9, 0), WARP_SIZE=32)
    create_external_stream = driver.Context.create_external_stream
    create_module_image = get_primary_context = synchronize = MagicMock()

    def memalloc(self, size):
        memory = np.zeros(size, np.uint8)
        return driver.MemoryPointer(self, driver.binding.CUdeviceptr(memory.ctypes.data), size, owner=memory)


def copy(target, source, size):
    ctypes.memmove(int(target), int(source), size)


@contextmanager
def driverless():
    """Gives a list that gains the name, PTX and argument count of each launch."""
    launches, context, real_launch = [], Context(), dispatcher._Kernel.launch

    def launch(kernel, *arguments):
        with patch.object(dispatcher, "launch") as to_driver:
            real_launch(kernel, *arguments)
        launches.append((kernel.py_func.__name__, kernel.inspect_asm(None), to_driver.call_args.args[3:]))

    calls = SimpleNamespace(cuMemcpyHtoD=copy, cuMemcpyDtoH=copy, cuStreamSynchronize=lambda stream: None)
    with ExitStack() as stack:
        for replacement in (
            patch.multiple(cuda, is_available=lambda: True, gpus=[context.device]),
            patch.multiple(
                devices._runtime, get_or_create_context=lambda _: context, ensure_context=nullcontext
            ),
            patch.object(driver, "driver", calls),
            patch.object(dispatcher._Kernel, "launch", launch),
        ):
            stack.enter_context(replacement)
        yield launches
