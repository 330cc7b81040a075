"""`cache=`. Breaking the promise not to change an operand is how these tests see that it was kept."""

import gc
import weakref

import numpy as np
import pytest
from support.naive_matmul import assert_product
from support.random_arrays import random_array

import lanewise as lw

SIZE = 192
IDENTITY = np.eye(SIZE, dtype=np.float32)


@pytest.fixture(autouse=True)
def empty_cache():
    with lw.Context(cache_bytes=64 << 20):
        yield


def ones():
    return np.ones((SIZE, SIZE), np.float32)


def is_kept(b):
    b += 1
    return not np.array_equal(lw.matmul(IDENTITY, b, cache="b"), b)


def test_nothing_is_cached_unasked():
    b = ones()
    lw.matmul(IDENTITY, b)
    assert not is_kept(b)
    b += 1
    np.testing.assert_array_equal(lw.matmul(IDENTITY, b), b)


def test_only_the_promised_operand_is_kept():
    a, b = IDENTITY.copy(), ones()
    lw.matmul(a, b, cache="b")
    a *= 2
    assert (lw.matmul(a, b, cache="b") == 2).all()
    assert is_kept(b)
    b = ones()
    lw.matmul(a, b, cache="a")
    b *= 3
    assert (lw.matmul(a, b, cache="a") == 6).all()


@pytest.mark.parametrize("cache", ["a", "b", "both"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_views_of_one_array_are_told_apart(cache, dtype):
    base = random_array(np.random.default_rng(0), (80, 80), dtype)
    views = [base[:40, :40], base[:40, :40].T, base[1:41, :40], base[::2, ::2], base[39::-1, :40]]
    for a in views * 2:
        for b in [*views, base[:40, :33], base[:40, 0], base.reshape(4, 40, 40)]:
            assert_product(lw.matmul(a, b, cache=cache), a, b)


def test_dtypes_zero_points_and_scales_are_told_apart():
    rng = np.random.default_rng(1)
    a, codes = lw.Quantized(random_array(rng, (9, 40), np.uint8), 1, 3), random_array(rng, (40, 40), np.int8)
    for b in [
        lw.Quantized(codes, 1),
        lw.Quantized(codes.view(np.uint8), 1),
        lw.Quantized(codes, 1, 5),
        lw.Quantized(codes, 2, 5),
        lw.Quantized(codes, np.arange(1, 41), np.arange(40), axis=1),
        lw.Quantized(codes, np.arange(2, 42), -np.arange(40), axis=1),
    ]:
        for left in (a, a.dequantize()):
            assert_product(lw.matmul(left, b, cache="both"), left, b)


def test_instruction_sets_are_told_apart():
    a, b = random_array(np.random.default_rng(2), (2, 70, 70), np.float32)
    for isa in lw.info().available_isas:
        with lw.Context(isa=isa):
            assert_product(lw.matmul(a, b, cache="both"), a, b)


def test_the_cache_keeps_no_operand_alive():
    b = ones()
    lw.matmul(IDENTITY, b[:, 1:], cache="b")
    reference = weakref.ref(b)
    del b
    gc.collect()
    assert reference() is None


def test_a_new_array_at_a_freed_address_is_packed_anew():
    addresses = set()
    for value in range(20):
        b = np.full((64, 64), value, np.float32)
        addresses.add(b.ctypes.data)
        assert (lw.matmul(IDENTITY[:64, :64], b, cache="b") == value).all()
        del b
    assert len(addresses) < 20


def test_a_view_made_anew_for_each_call_is_found_again():
    b = ones()
    lw.matmul(IDENTITY, b.T, cache="b")
    assert is_kept(b.T)


def test_the_least_recently_used_goes_first():
    first, second, third = ones(), ones(), ones()
    with lw.Context(cache_bytes=int(2.6 * first.nbytes)):
        for b in (first, second, first, third):
            lw.matmul(IDENTITY, b, cache="b")
        assert is_kept(first) and is_kept(third) and not is_kept(second)


def test_an_operand_larger_than_the_cache_is_not_kept():
    b = ones()
    with lw.Context(cache_bytes=1000):
        lw.matmul(IDENTITY, b, cache="b")
        assert not is_kept(b)


def test_operands_that_do_not_own_their_memory():
    b = np.frombuffer(ones().tobytes(), np.float32).reshape(SIZE, SIZE)
    for right in (b, b, b.tolist(), lw.pack(b)):
        assert (lw.matmul(IDENTITY, right, cache="both") == 1).all()
