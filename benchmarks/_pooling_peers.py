"""The peers' pools, in every layout that each can take. `x` is always a channels-last array."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import lanewise as lw
from benchmarks._convolution_peers import channels_first, channels_last, torch_view
from benchmarks._matmul_peers import tensor
from benchmarks.harness import Contestant
from benchmarks.harness.onnx_peer import BLOCKED, CONTRIB, node, onnx_contestant


class Pool(NamedTuple):
    """Without a window it is global. An average does not count the padding."""

    kind: str
    sizes: tuple[int, ...]
    channels: int
    window: int | None = None
    stride: int | None = None
    padding: int = 0
    ceil_mode: bool = False
    dtype: type = np.float32

    @property
    def rank(self):
        return len(self.sizes)

    def torch_call(self, x):
        if self.window is None:
            return partial(getattr(torch.nn.functional, f"adaptive_{self.kind}_pool{self.rank}d"), x, 1)
        pool = getattr(torch.nn.functional, f"{self.kind}_pool{self.rank}d")
        counting = {"count_include_pad": False} if self.kind == "avg" else {}
        return partial(pool, x, self.window, self.stride, self.padding, ceil_mode=self.ceil_mode, **counting)

    def onnx_node(self, prefix="", domain=""):
        operator = prefix + {"max": "MaxPool", "avg": "AveragePool"}[self.kind]
        if self.window is None:
            return node(f"Global{operator}", "x", domain=domain)
        placing = {"kernel_shape": self.window, "strides": self.stride, "pads": self.padding}
        attributes = {name: [n] * self.rank * (1 + (name == "pads")) for name, n in placing.items()}
        return node(operator, "x", domain=domain, ceil_mode=int(self.ceil_mode), **attributes)


def exact(pool, x):
    return channels_last(pool.torch_call(torch_view(x.astype(np.float64)))())


def in_channels_first(pool, x):
    image = channels_first(x)
    return [
        Contestant("torch channels-first", lambda: pool.torch_call(tensor(image)), channels_last),
        onnx_contestant("onnxruntime channels-first", [pool.onnx_node()], {"x": image}, {}, channels_last),
    ]


def in_own_layouts(pool, x):
    yield Contestant("torch", lambda: pool.torch_call(torch_view(x)), channels_last)
    if x.dtype == np.uint8:
        quantised = torch._make_per_tensor_quantized_tensor(tensor(x), 1.0, 0).movedim(-1, 1)
        yield Contestant("torch quantised", lambda: pool.torch_call(quantised), channels_last)
        yield onnx_contestant("onnxruntime", [pool.onnx_node("Nhwc", CONTRIB)], {"x": x}, {})
        return
    if pool.window is None:
        yield Contestant("numpy", lambda: partial(x.mean, tuple(range(1, pool.rank + 1)), keepdims=True))
    elif pool.rank > 1:
        opaque = tensor(channels_first(x)).to_mkldnn()
        yield Contestant("oneDNN", lambda: pool.torch_call(opaque), lambda y: channels_last(y.to_dense()))
    if pool.rank == 2:
        yield _onnxruntime_blocked(pool, x)


def _onnxruntime_blocked(pool, x):
    """As inside a whole network, where images stay in blocks of one vector's channels."""
    block = 16 if "avx512" in lw.info().available_isas else 8
    blocked = np.moveaxis(x.reshape(*x.shape[:-1], -1, block), 3, 1).reshape(1, pool.channels, *pool.sizes)

    def unblocked(y):
        return np.moveaxis(y.reshape(1, -1, *y.shape[2:], block), 1, 3).reshape(1, *y.shape[2:], -1)

    return onnx_contestant("onnxruntime", [pool.onnx_node(domain=BLOCKED)], {"x": blocked}, {}, unblocked)
