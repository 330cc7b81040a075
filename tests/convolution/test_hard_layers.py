"""Convolutions that other libraries get wrong, and the rules that hold for every operator."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.guard_pages import guarded
from support.naive_convolution import assert_convolution, filter_in_layout, naive_conv
from support.naive_windows import in_layout
from support.random_arrays import byte_swapped, random_array, random_quantized, unaligned

import lanewise as lw

both_layouts = pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
# The shapes of x and w in channels-last, and the placing. Each is cut into several tasks.
LAYERS = {
    "three by three": ((2, 29, 31, 40), (3, 3, 40, 72), {"padding": 1}),
    "volume": ((1, 9, 18, 21, 32), (3, 3, 3, 32, 32), {"padding": 1}),
    "deep": ((1, 7, 7, 600), (3, 3, 600, 130), {"padding": 1}),
    "long": ((1, 4001, 24), (5, 24, 40), {"stride": 2, "dilation": 2}),
    "stem": ((1, 99, 131, 3), (7, 7, 3, 40), {"stride": 2, "padding": 3}),
    "pointwise": ((3, 30, 30, 50), (1, 1, 50, 70), {}),
    "depthwise": ((2, 45, 47, 150), (3, 3, 1, 150), {"padding": 1, "groups": 150}),
}


def layer(rng, name, layout="channels_last"):
    x_shape, w_shape, placing = LAYERS[name]
    x, w = random_array(rng, x_shape, np.float32), random_array(rng, w_shape, np.float32)
    return in_layout(x, layout).copy(), filter_in_layout(w, layout).copy(), placing | {"layout": layout}


@pytest.mark.parametrize(("code", "expected"), [(np.uint8(255), 129540), (np.int8(127), 64516)])
def test_pairs_of_products_do_not_saturate(isa, code, expected):
    result = lw.conv(np.full((1, 9, 4), code), np.full((1, 4, 20), 127, np.int8))
    np.testing.assert_array_equal(result, np.full((1, 9, 20), expected, np.int32), strict=True)


def test_depthwise_products_do_not_saturate(isa):
    x = lw.Quantized(np.full((1, 8, 8, 144), 255, np.uint8), 1.0)
    w = lw.Quantized(np.full((3, 3, 1, 144), 127, np.int8), 1.0)
    assert (lw.conv(x, w, groups=144, requantize=lw.Requantize(np.uint8, 2048.0)).values == 142).all()


def test_ties_round_to_even_before_the_zero_point_is_added(isa):
    x, w = lw.Quantized(np.uint8([[[1], [3], [5]]]), 1.0), lw.Quantized(np.int8([[[1]]]), 1.0)
    assert lw.conv(x, w, requantize=lw.Requantize(np.uint8, 2.0, 1)).values.ravel().tolist() == [1, 3, 3]


def test_an_image_does_not_depend_on_its_batch_mates():
    images, w = np.float32([[0.1, 0.2, 0.3], [900, 0, 0]])[..., None], lw.quantize(np.ones((2, 1, 1)))
    together, alone = (lw.conv(lw.quantize(x, np.uint8, axis=0), w, padding=1) for x in (images, images[:1]))
    np.testing.assert_array_equal(together[:1], alone)


def test_a_sum_past_int32_is_right_or_an_error():
    x, w = np.full((1, 7, 10_000), 255, np.uint8), np.full((7, 10_000, 1), 127, np.int8)
    with pytest.raises(OverflowError, match="int64"):
        lw.conv(x, w)
    assert lw.conv(x, w, dtype=np.int64).item() == 2266950000
    assert lw.conv(lw.Quantized(x, 1.0), lw.Quantized(w, 1.0)).item() == np.float32(2266950000)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_near_dead_channel_keeps_its_bias(rng, groups):
    w = random_array(rng, (3, 3, 8 // groups, 8), np.float32)
    w[..., 5] = 1e-15
    x, w, bias = random_quantized(rng, (1, 6, 6, 8), np.uint8), lw.quantize(w, axis=3), np.full(8, 0.5, "f")
    assert bias[5] / (x.scale * w.scale[5]) > 2**31
    placing = {"padding": 1, "groups": groups}
    result = lw.conv(x, w, **placing, bias=bias, requantize=lw.Requantize(np.uint8, 0.125, 128))
    assert (result.dequantize()[..., 5] == 0.5).all()
    assert_convolution(result, x, w, placing, {"bias": bias})


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_sixteen_bit_floats_add_up_in_float32(dtype):
    result = lw.conv(np.ones((1, 4, 4, 4, 128), dtype), np.ones((3, 3, 3, 128, 2), dtype))
    assert result.dtype == dtype and (result == 27 * 128).all()


@pytest.mark.parametrize("name", LAYERS)
def test_nan_and_infinity_reach_their_own_windows_only(rng, name):
    x, w, placing = layer(rng, name)
    x.flat[[0, x.size // 3, x.size - 1]] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = naive_conv(x.astype(np.float64), w.astype(np.float64), **placing)
    allowed = 1e-5 * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(lw.conv(x, w, **placing), expected, rtol=0, atol=allowed)


def test_large_values_overflow_no_transform(rng):
    x, w, placing = layer(rng, "three by three")
    x, w = x * np.float32(4e37), w / 1000
    assert_convolution(lw.conv(x, w, **placing), x, w, placing)


def test_the_direct_algorithm_is_exact_on_small_whole_numbers(rng):
    x, w, placing = layer(rng, "three by three")
    x, w = np.rint(9 * x), np.rint(9 * w)
    np.testing.assert_array_equal(lw.conv(x, w, **placing, algorithm="direct"), naive_conv(x, w, **placing))


@pytest.mark.parametrize("quantised", [False, True])
@both_layouts
@pytest.mark.parametrize("name", LAYERS)
def test_many_tasks_give_the_same_bits_on_any_thread_count(rng, name, layout, quantised):
    x, w, placing = layer(rng, name, layout)
    x, results = guarded(x), []
    if quantised:
        x, w = lw.quantize(x, np.uint8), lw.quantize(w, axis=-1 if layout == "channels_last" else 0)
    for threads in (1, 3):
        with lw.Context(threads=threads):
            results.append(lw.conv(x, w, **placing))
    np.testing.assert_array_equal(*results)
    assert_convolution(results[0], x, w, placing)


@pytest.mark.parametrize("form", [unaligned, byte_swapped, np.ndarray.tolist, memoryview])
def test_any_form_of_input(rng, form):
    x, w, bias = rng.standard_normal((2, 9, 5)), rng.standard_normal((3, 5, 4)), rng.standard_normal(4)
    assert_convolution(lw.conv(form(x), form(w), bias=form(bias)), x, w, {}, {"bias": bias}, eps=2.0**-52)


@pytest.mark.parametrize("name", ["three by three", "stem", "depthwise"])
def test_broadcast_inputs(rng, name):
    x, w, placing = layer(rng, name)
    x, w = np.broadcast_to(x[:, :1, :, :1], x.shape), np.broadcast_to(w[:1], w.shape)
    assert_convolution(lw.conv(x, w, **placing), x, w, placing)


@pytest.mark.parametrize("name", ["volume", "depthwise"])
@pytest.mark.parametrize("overlapped", ["x", "residual"])
def test_out_may_be_an_input(rng, name, overlapped):
    x, w, placing = layer(rng, name)
    inputs = {"x": x.copy(), "residual": x.copy()}
    result = lw.conv(inputs["x"], w, **placing, residual=inputs["residual"], out=inputs[overlapped])
    assert result is inputs[overlapped]
    assert_convolution(result, x, w, placing, {"residual": x})


@both_layouts
def test_out_may_be_a_slice_of_channels(rng, layout):
    x, w = random_array(rng, (1, 3, 4, 5, 6), np.float32), random_array(rng, (2, 2, 2, 7, 6), np.float32)
    x, w, placing = in_layout(x, layout), filter_in_layout(w, layout), {"stride": 2, "layout": layout}
    joined = np.full((1, 6, 8, 10, 12), 9, np.float32)
    lw.conv_transpose(x, w, **placing, out=in_layout(joined[..., 2:9], layout))
    assert_convolution(in_layout(joined[..., 2:9], layout), x, w, placing, transposed=True)
    assert (joined[..., :2] == 9).all() and (joined[..., 9:] == 9).all()


@both_layouts
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize(
    ("batch", "size", "inputs", "outputs"), [(0, 5, 2, 3), (1, 0, 2, 3), (1, 5, 0, 3), (1, 5, 2, 0)]
)
def test_an_empty_sum_is_its_bias(layout, dtype, batch, size, inputs, outputs):
    x, w = np.ones((batch, size, inputs), dtype), np.ones((3, inputs, outputs), dtype)
    bias = np.arange(1, outputs + 1, dtype=np.float32)
    result = lw.conv(in_layout(x, layout), filter_in_layout(w, layout), padding=2, layout=layout, bias=bias)
    expected = np.broadcast_to(bias, (batch, size + 2, outputs))
    np.testing.assert_array_equal(result, in_layout(expected, layout), strict=True)


@both_layouts
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    "placing",
    [
        {"stride": 2**31 - 1},
        {"stride": 2**30, "padding": 2**30},
        {"dilation": 2**30, "padding": 2**30},
        {"padding": [0, 20_000]},
    ],
    ids=str,
)
def test_far_reaching_windows_need_no_room_for_their_padding(rng, layout, groups, placing):
    x, w = random_array(rng, (1, 4, 5, 4), np.float32), random_array(rng, (3, 3, 4 // groups, 4), np.float32)
    x, w, placing = (
        in_layout(x, layout),
        filter_in_layout(w, layout),
        placing | {"groups": groups, "layout": layout},
    )
    assert_convolution(lw.conv(guarded(x.copy()), w, **placing), x, w, placing)


def test_conv_transpose_is_the_adjoint_of_conv(rng):
    x, w = rng.standard_normal((2, 9, 10, 6)), rng.standard_normal((3, 2, 3, 4))
    placing = {"stride": (2, 3), "padding": 1, "dilation": (2, 1), "groups": 2}
    y = lw.conv(x, w, **placing)
    back = lw.conv_transpose(y, w, **placing, output_padding=(0, 1))
    assert np.vdot(back, x) == pytest.approx(np.vdot(y, y), rel=1e-12)
