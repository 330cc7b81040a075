"""Matrix products, as M×K×N. Where NumPy has no fast product for a dtype, it gets the float32 one."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise.cli.bench.row import Row, Trial


def rows() -> Iterator[Row]:
    yield Row("matmul float32 1024×1024×1024", lambda: _floats(1024, 1024, 1024, packed=False))
    yield Row("matmul float32 128×384×1152 packed", lambda: _floats(128, 384, 1152, packed=True))
    yield Row("matmul float32 16×384×384 packed", lambda: _floats(16, 384, 384, packed=True))
    yield Row("matmul float16 512×768×768", lambda: _halves(512, 768, 768))
    yield Row("matmul int8 512×768×3072 packed", lambda: _integers(512, 768, 3072))
    yield Row("matmul 1×4096×16384, int8 weights", lambda: _int8_weights(4096, 16384))


def _normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _codes(*shape: int) -> NDArray[np.int8]:
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def _floats(m: int, k: int, n: int, packed: bool) -> Trial:
    a, b = _normal(m, k), _normal(k, n)
    weights = lw.pack(b) if packed else b
    return Trial(lambda: lw.matmul(a, weights), lambda: a @ b, float32_ops=2 * m * k * n)


def _halves(m: int, k: int, n: int) -> Trial:
    a, b = _normal(m, k).astype(np.float16), _normal(k, n).astype(np.float16)
    return Trial(
        lambda: lw.matmul(a, b),
        lambda: (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16),
        tolerance=1e-3,
        float32_ops=2 * m * k * n,
    )


def _integers(m: int, k: int, n: int) -> Trial:
    """At this depth every sum is below 2²⁴, so float32 is exact."""
    a, b = _codes(m, k), _codes(k, n)
    packed, widened = lw.pack(b), b.astype(np.float32)
    return Trial(
        lambda: lw.matmul(a, packed),
        lambda: (a.astype(np.float32) @ widened).astype(np.int32),
        tolerance=0,
        int8_ops=2 * m * k * n,
    )


def _int8_weights(k: int, n: int) -> Trial:
    x, weights = _normal(1, k), lw.Quantized(_codes(k, n), 0.01)
    packed, real = lw.pack(weights), weights.dequantize()
    return Trial(lambda: lw.matmul(x, packed), lambda: x @ real, float32_ops=2 * k * n, bytes_moved=k * n)
