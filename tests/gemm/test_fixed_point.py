"""`FixedPoint`, against vectors recorded from ruy and against integer arithmetic."""

import json

import numpy as np
import pytest
from support.naive_epilogue import apply_fixed_point
from support.naive_matmul import exact_sums
from support.random_arrays import random_quantized, random_size, scattered

import lanewise as lw


@pytest.fixture(scope="module")
def ruy(shared_data):
    return json.loads((shared_data / "vectors" / "ruy_requantize.json").read_text())


def requantised(accumulators, fixed_point):
    """A product of zeros, whose bias is the accumulator."""
    a, b = np.zeros((1, 1), np.int8), np.zeros((1, len(accumulators)), np.int8)
    return lw.matmul(a, b, bias=np.int32(accumulators), requantize=fixed_point)[0]


def test_ruys_scalars(isa, ruy):
    rows = [row[:4] for group in ruy["scalars"].values() for row in group]
    accumulators, multipliers, exponents, results = np.array(rows).T
    assert len(results) == 416
    got = requantised(accumulators, lw.FixedPoint(np.int32, multipliers, exponents))
    np.testing.assert_array_equal(got, results.astype(np.int32), strict=True)
    got = requantised(accumulators, lw.FixedPoint(np.int16, multipliers, exponents))
    np.testing.assert_array_equal(got, results.clip(-32768, 32767).astype(np.int16), strict=True)


def test_ruys_products(isa, ruy):
    assert len(ruy["matmuls"]) == 14
    for case in ruy["matmuls"]:
        orders = ["C" if order == "row_major" else "F" for order in case["storage_orders"]]
        a, b = (
            lw.Quantized(
                np.array(case[side], case[f"{side}_dtype"], order=order), 1, case[f"{side}_zero_point"]
            )
            for side, order in zip(("lhs", "rhs"), orders)
        )
        bias, multiplier, exponent = (
            np.int32(case[key]).reshape((-1, 1) if case["channel_dimension"] == "row" else -1)
            if isinstance(case[key], list)
            else case[key]
            for key in ("bias", "multiplier_fixedpoint", "multiplier_exponent")
        )
        expected = np.array(case["expected"], case["dst_dtype"], order=orders[2])
        if multiplier is None:
            convert = {"dtype": np.int32}
        else:
            stage = lw.FixedPoint(expected.dtype, multiplier, exponent, case["dst_zero_point"], case["clamp"])
            convert = {"requantize": stage}
        result = lw.matmul(a, b, bias=bias, out=np.zeros_like(expected), **convert)
        np.testing.assert_array_equal(result, expected, case["name"], strict=True)


def test_any_shape_with_parameters_by_row_or_column(isa):
    rng = np.random.default_rng(1)
    for turn in range(15):
        m, k, n = (random_size(rng, 70) for _ in "mkn")
        a, b = random_quantized(rng, (m, k), np.uint8, axis=0), random_quantized(rng, (k, n), np.int8, axis=1)
        shape = [(), (n,), (m, 1)][turn % 3]
        bias = rng.integers(-9999, 9999, shape, np.int32)
        multiplier, exponent = rng.integers(2**30, 2**31, shape), rng.integers(-12, -7, shape)
        stage = (np.int8, multiplier, exponent, rng.integers(-9, 9, shape), (-100, 90))
        result = lw.matmul(scattered(rng, a), b, bias=scattered(rng, bias), requantize=lw.FixedPoint(*stage))
        np.testing.assert_array_equal(result, apply_fixed_point(exact_sums(a, b) + bias, *stage), strict=True)


@pytest.mark.parametrize(
    ("scale", "multiplier", "exponent"),
    [
        (0.25, 2**30, -1),
        (3.0, 3 * 2**29, 2),
        (0.1, 1717986918, -3),
        ((2**30 + 0.5) / 2**31, 2**30 + 1, 0),  # a tie goes away from zero
        (1 - 2.0**-40, 2**30, 1),  # rounds up to 2³¹, which does not fit
        (2.0**-32, 2**30, -31),
        (2.0**-34, 0, 0),
        (0.0, 0, 0),
    ],
)
def test_from_scale_derives_litert_pairs(scale, multiplier, exponent):
    stage = lw.FixedPoint.from_scale(np.int8, scale, zero_point=3)
    assert (stage.multiplier, stage.exponent, stage.zero_point) == (multiplier, exponent, 3)


def test_from_scale_takes_a_scale_for_each_channel():
    result = requantised([100, 100, -6], lw.FixedPoint.from_scale(np.int8, [0.5, 2.0, 0.25], zero_point=1))
    assert result.tolist() == [51, 127, 0]
