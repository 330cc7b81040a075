"""What the pools should give, tap by tap in float64."""

import numpy as np
from support.naive_epilogue import assert_converted, real_values
from support.naive_windows import Windows, channels_last, in_layout

import lanewise as lw


def naive_max_pool(x, window, *, layout="channels_last", **placing):
    """The maxima in x's own dtype, and their indices: the first of equal values, but the last NaN."""
    x = channels_last(x, layout)
    values = x if x.dtype.kind in "iub" else x.astype(np.float64)
    windows = Windows(x.shape[1:-1], window, **{"stride": window} | placing)
    shape = (len(x), *windows.outputs, x.shape[-1])
    lowest = -np.inf if values.dtype.kind == "f" else np.iinfo(x.dtype).min if x.dtype.kind == "i" else 0
    maxima, indices = np.full(shape, lowest, values.dtype), np.full(shape, -1)
    flat = np.arange(np.prod(x.shape[1:-1])).reshape(1, *x.shape[1:-1], 1)
    for _, inputs, outputs in windows.taps():
        tap = values[inputs]
        wins = (tap > maxima[outputs]) | (tap != tap) | (indices[outputs] < 0)
        maxima[outputs] = np.where(wins, tap, maxima[outputs])
        indices[outputs] = np.where(wins, flat[inputs], indices[outputs])
    return in_layout(maxima.astype(x.dtype), layout), in_layout(indices, layout)


def naive_mean(real, window, *, layout="channels_last", count_include_pad=False, **placing):
    real = channels_last(real, layout)
    windows = Windows(real.shape[1:-1], window, **{"stride": window} | placing)
    sums, counts = np.zeros((len(real), *windows.outputs, real.shape[-1])), np.zeros((1, *windows.outputs, 1))
    for _, inputs, outputs in windows.taps():
        sums[outputs] += real[inputs]
    for _, _, outputs in (windows.over_padding() if count_include_pad else windows).taps():
        counts[outputs] += 1
    return in_layout(sums / np.maximum(counts, 1), layout)


def assert_average(result, pool, x, window, **arguments):
    real = real_values(x)
    if pool is lw.rms_pool:
        expected = size = np.sqrt(naive_mean(real**2, window, **arguments))
    else:
        expected, size = (naive_mean(values, window, **arguments) for values in (real, np.abs(real)))
    eps = np.finfo(np.float64 if result.dtype == np.float64 else np.float32).eps
    assert_converted(result, expected, 8 * eps * size)
