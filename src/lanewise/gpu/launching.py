"""Launches kernels, and runs one public call on the device and the stream of its input."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from lanewise.gpu.arrays import CudaArray, as_cuda_array, as_cuda_out
from lanewise.gpu.binding import Cuda, find_cuda
from lanewise.gpu.kernels.copying import scatter
from lanewise.gpu.kernels.dialect import THREADS, Function
from lanewise.gpu.kernels.elements import stored_dtype
from lanewise.gpu.kernels.indexing import joined
from lanewise.operands.dtypes import DType
from lanewise.operands.windows import Shape
from lanewise.runtime.rounding import ceil_div

_changing_warnings = threading.Lock()


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def launch(kernel: Any, blocks: int, threads: int, stream: Any, *arguments: Any) -> None:
    # Numba warns of every small grid, but a last pass is meant to be one.
    with _changing_warnings, warnings.catch_warnings(action="ignore"):
        configured = kernel[blocks, threads, stream]
    configured(*arguments)


class Call:
    """Kernels see an array as the flat run of elements from its lowest address to its highest."""

    def __init__(self, cuda: Cuda, x: CudaArray) -> None:
        self.cuda = cuda
        self.warp_size: int = cuda.get_current_device().WARP_SIZE
        self.stream = cuda.external_stream(x.stream)
        self.source = self.flat(x)
        self._in_use: list[Any] = []

    def flat(self, array: CudaArray) -> Any:
        interface = {
            "shape": (len(array.span) // array.dtype.itemsize,),
            "typestr": stored_dtype(array.dtype).str,
            "data": (array.span.start, array.read_only),
            "version": 3,
        }
        return self.cuda.from_cuda_array_interface(interface, owner=array.owner)

    def scratch(self, count: int, dtype: DType) -> Any:
        self._in_use.append(self.cuda.device_array(count, stored_dtype(dtype)))
        return self._in_use[-1]

    def launch(self, kernel: Function, blocks: int, threads: int, *arguments: Any) -> None:
        launch(kernel, blocks, threads, self.stream, *arguments)

    def launch_each(self, kernel: Function, count: int, *arguments: Any) -> None:
        """At least `count` threads."""
        threads = min(ceil_div(count, self.warp_size) * self.warp_size, THREADS)
        self.launch(kernel, ceil_div(count, threads), threads, *arguments)

    def new_array(self, shape: Shape, dtype: DType) -> CudaArray:
        return as_cuda_array("the result", self.cuda.device_array(shape, dtype))


@contextmanager
def call_on(x: CudaArray) -> Iterator[Call]:
    """Work joins the stream of `x`, and has ended on leaving, so a result needs neither of them."""
    cuda = find_cuda(f"{x.name} is on a GPU", x.owner)
    with nullcontext() if x.device is None else cuda.gpus[x.device]:
        if not x.names_stream:
            cuda.synchronize()
        call = Call(cuda, x)
        try:
            yield call
        finally:
            call.stream.synchronize()


def compute(x: CudaArray, shape: Shape, dtype: DType, out: Any, fill: Callable[[Call, Any], None]) -> Any:
    """Has `fill` write a result, flat, in C order and perhaps empty. Returns it, or `out`."""
    target = as_cuda_out(out, x, shape, dtype)
    with call_on(x) as call:
        if target and not target.names_stream:
            call.cuda.synchronize()
        elif target and target.stream != x.stream:
            call.cuda.external_stream(target.stream).synchronize()
        direct = target and target.is_dense and not target.overlaps(x)
        result = target if target and direct else call.new_array(shape, dtype)
        fill(call, call.flat(result))
        if target and target.size and not direct:
            arguments = call.flat(result), call.flat(target), target.first, joined(zip(shape, target.strides))
            call.launch_each(scatter(call.cuda), result.size, *arguments)
    return (target or result).owner
