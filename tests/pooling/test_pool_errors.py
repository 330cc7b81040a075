import re

import numpy as np
import pytest

import lanewise as lw

X = np.ones((1, 6, 8, 3), np.float32)


@pytest.mark.parametrize("pool", [lw.max_pool, lw.avg_pool, lw.rms_pool])
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (
            {"window": 7},
            ValueError,
            "(7, 7) is larger than the padded input (6, 8); x has shape (1, 6, 8, 3)",
        ),
        ({"window": 3, "dilation": 3}, ValueError, "dilated to (7, 7)"),
        ({"window": (7, 3)}, ValueError, "layout='channels_first' would fit"),
        ({"window": 0}, ValueError, "window must be at least 1, not 0"),
        ({"window": (2, 2, 2)}, ValueError, "per spatial axis (2)"),
        ({"window": 2.0}, TypeError, "window takes integers, not 2.0"),
        ({"window": (2, 2.0)}, TypeError, "window takes integers, not 2.0"),
        ({"x": X[None], "window": 2**30, "padding": 2**29}, ValueError, "must hold at most"),
        ({"stride": 0}, ValueError, "stride must be at least 1, not 0"),
        ({"stride": 2**63}, ValueError, "stride must be at most"),
        ({"dilation": True}, TypeError, "dilation takes integers"),
        ({"padding": -1}, ValueError, "padding must be at least 0, not -1"),
        ({"padding": "full"}, ValueError, "'valid', 'same' or integers"),
        ({"layout": "NHWC"}, ValueError, "'channels_last' or 'channels_first', not 'NHWC'"),
        ({"ceil_mode": "yes"}, TypeError, "ceil_mode must be True or False"),
        ({"x": X[0, 0]}, ValueError, "1, 2 or 3 spatial axes"),
        ({"x": X.astype(np.complex64)}, TypeError, "complex64"),
        ({"x": np.ma.masked_array(X)}, TypeError, "masked"),
        ({"out": np.zeros((1, 3, 4, 4), np.float32)}, ValueError, "(1, 3, 4, 3)"),
        ({"out": np.zeros((1, 3, 4, 3))}, TypeError, "float32"),
        ({"out": np.broadcast_to(np.float32(0), (1, 3, 4, 3))}, ValueError, "out"),
    ],
)
def test_bad_arguments_are_explained_before_anything_is_written(pool, arguments, error, words):
    out = np.zeros((1, 3, 4, 3), np.float32)
    for window in (2, (2, 2)):  # a remembered plan must not let a look-alike argument through
        pool(X, window, out=out.copy())
    with pytest.raises(error, match=re.escape(words)):
        pool(**{"x": X, "window": 2, "out": out} | arguments)
    assert not out.any()


def test_scales_that_a_pool_cannot_use():
    with pytest.raises(ValueError, match="varies along a spatial axis"):
        lw.max_pool(lw.Quantized(X.astype(np.int8), np.arange(1, 7), axis=1), 2)
    with pytest.raises(TypeError, match=r"requantize must be a lanewise\.Requantize"):
        lw.avg_pool(X, 2, requantize=0.5)
    with pytest.raises(ValueError, match="one for each of x's 3 channels"):
        lw.avg_pool(X, 2, requantize=lw.Requantize(np.int8, np.arange(1, 5)))
