import re

import numpy as np
import pytest

import lanewise as lw

X, W = np.ones((1, 6, 8, 4), np.float32), np.ones((3, 3, 4, 4), np.float32)
CODES = {"x": lw.quantize(X), "w": lw.quantize(W)}


@pytest.mark.parametrize("convolve", [lw.conv, lw.conv_transpose])
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"x": X[..., :3]}, ValueError, "x has shape (1, 6, 8, 3) and w has shape (3, 3, 4, 4)"),
        ({"x": X.transpose(0, 3, 1, 2), "w": W.T}, ValueError, "layout='channels_first' would fit"),
        ({"layout": "channels_first"}, ValueError, "layout='channels_last' would fit"),
        ({"groups": 3}, ValueError, "groups=3 does not divide"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"x": X[0]}, ValueError, "the same number of axes"),
        ({"w": W[:0]}, ValueError, "empty kernel"),
        ({"stride": 0}, ValueError, "stride must be at least 1, not 0; x has shape (1, 6, 8, 4)"),
        ({"stride": 1.0}, TypeError, "stride takes integers, not 1.0"),
        ({"stride": (1, 1, 1)}, ValueError, "per spatial axis (2)"),
        ({"dilation": True}, TypeError, "dilation takes integers"),
        ({"padding": [1, (0, -1)]}, ValueError, "padding must be at least 0, not -1"),
        ({"layout": "NHWC"}, ValueError, "not 'NHWC'"),
        ({"x": X.astype("U1")}, TypeError, "U1"),
        ({"x": np.ma.masked_array(X)}, TypeError, "masked"),
        ({"w": None}, TypeError, "w"),
        ({"w": lw.pack(W[0, 0])}, TypeError, "packed"),
        ({"bias": np.ones(5, np.float32)}, ValueError, "bias has shape (5,)"),
        ({"residual": X[:, :5]}, ValueError, "residual has shape (1, 5, 8, 4)"),
        ({"activation": "swish"}, ValueError, "not 'swish'"),
        ({"requantize": lw.Requantize(np.int8, [1, 2, 3]), "out": None}, ValueError, "(3,)"),
        (CODES | {"x": lw.quantize(X * [1, 2, 3, 4], axis=3)}, ValueError, "varies along a summed axis"),
        (CODES | {"w": lw.quantize(W.cumsum(0), axis=0)}, ValueError, "varies along a summed axis"),
        ({"out": X[:, 1:].copy()}, ValueError, "the result has shape (1, 6, 8, 4)"),
        ({"out": X.astype(np.float64)}, TypeError, "the result has dtype float32"),
        ({"out": np.broadcast_to(X, X.shape)}, ValueError, "out"),
    ],
)
def test_bad_arguments_are_explained_before_anything_is_written(convolve, arguments, error, words):
    out = np.zeros_like(X)
    convolve(X, W, padding=1, out=out.copy())  # a remembered plan must not let a look-alike argument through
    with pytest.raises(error, match=re.escape(words)):
        convolve(**{"x": X, "w": W, "padding": 1, "out": out} | arguments)
    assert not out.any()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: lw.conv(X[:, :2], W), "the kernel (3, 3) is larger than the padded input (2, 8)"),
        (lambda: lw.conv(X, W, dilation=3), "dilated to (7, 7)"),
        (lambda: lw.conv(X, W, algorithm="fft"), "'auto' or 'direct', not 'fft'"),
        (lambda: lw.conv_transpose(X, W, stride=2, output_padding=2), "less than the stride (2)"),
        (lambda: lw.conv_transpose(X, W, padding=4), "leaves nothing"),
        (lambda: lw.conv_transpose(X, W, stride=2**31 - 1), "the result would have shape"),
        (lambda: lw.conv(X, W, padding=2**31 - 1), "the result would have shape"),
        (lambda: lw.conv(X, lw.pack_filter(W), groups=2), "packed with groups=1"),
        (lambda: lw.conv(X, lw.pack_filter(W), layout="channels_first"), "packed with layout"),
        (lambda: lw.conv(X, lw.pack_filter(W, transposed=True)), "transposed=True"),
        (lambda: lw.conv_transpose(X, lw.pack_filter(W)), "transposed=False"),
        (lambda: lw.pack_filter(W[0, 0]), "w has shape (4, 4)"),
    ],
)
def test_arguments_that_do_not_fit_each_other(call, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        call()
