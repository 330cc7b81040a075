"""Arm NN's Conv3d layer tests."""

import json

import numpy as np
import pytest
from support.naive_convolution import filter_in_layout

import lanewise as lw

CASES = 25


def tensor(given):
    values = np.array(given["data"], given["dtype"]).reshape(given["shape"])
    return lw.Quantized(values, given["scale"], given["zero_point"]) if "scale" in given else values


@pytest.fixture(scope="module")
def cases(shared_data):
    found = json.loads((shared_data / "vectors" / "armnn_conv3d.json").read_text())["cases"]
    assert len(found) == CASES
    return found


@pytest.mark.parametrize("number", range(CASES))
def test_conv3d(cases, number):
    case = cases[number]
    placing, expected, bias = dict(case["descriptor"]), tensor(case["expected"]), case["bias"]
    placing["layout"] = {"NDHWC": "channels_last", "NCDHW": "channels_first"}[placing["layout"]]
    x, w = tensor(case["input"]), filter_in_layout(tensor(case["weights"]), placing["layout"])
    if bias:  # Arm NN uses the bias's own scale
        bias = np.float32(bias["data"]) * np.float32(bias.get("scale", 1))
    if isinstance(expected, lw.Quantized):
        requantize = lw.Requantize(expected.dtype, expected.scale, expected.zero_point)
        result = lw.conv(x, w, **placing, bias=bias, requantize=requantize).values
        expected, allowed = expected.values, 1
    else:
        result, allowed = lw.conv(x, w, **placing, bias=bias), case["atol"]
    assert result.dtype == expected.dtype and result.shape == expected.shape
    np.testing.assert_allclose(np.float64(result), expected, rtol=0, atol=allowed, err_msg=case["name"])
