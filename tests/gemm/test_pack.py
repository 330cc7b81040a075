"""`pack`: a snapshot, for any M and any instruction set, that can be stored."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.naive_matmul import assert_product
from support.random_arrays import random_array, random_quantized

import lanewise as lw


def layer(kind):
    rng = np.random.default_rng(0)
    if kind == "quantised":
        return random_quantized(rng, (9, 37), np.uint8, axis=0), random_quantized(
            rng, (37, 70), np.int8, axis=1
        )
    return random_array(rng, (9, 37), kind), random_array(rng, (37, 70), kind)


KINDS = ["float32", "bfloat16", "int8", "quantised"]


@pytest.mark.parametrize("rows", [1, 4, 100])
def test_later_changes_to_the_source_are_not_seen(rows):
    source = np.ones((4, 4), np.float32)
    packed = lw.pack(source)
    source *= 2
    assert (lw.matmul(np.ones((rows, 4), np.float32), packed) == 4).all()


def test_later_changes_to_codes_and_scales_are_not_seen():
    codes, scales = np.ones((4, 3), np.int8), np.ones(3, np.float32)
    packed = lw.pack(lw.Quantized(codes, scales, axis=1))
    codes *= 2
    scales *= 2
    assert (lw.matmul(np.ones((2, 4), np.float32), packed) == 4).all()
    assert (lw.matmul(lw.Quantized(np.ones((2, 4), np.uint8), 1), packed) == 4).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_matmul_operator(kind):
    a, b = layer(kind)
    packed = lw.pack(b)
    assert packed.shape == (37, 70)
    assert_product(a @ packed, a, b)


@pytest.mark.parametrize("kind", KINDS)
def test_packed_or_pickled_under_one_instruction_set_and_used_under_another(isa, kind):
    a, b = layer(kind)
    here = lw.pack(b)
    stored = pickle.dumps(here)
    for other in ("portable", lw.info().available_isas[0], lw.info().available_isas[-1]):
        with lw.Context(isa=other):
            for packed in (here, pickle.loads(stored), copy.deepcopy(here)):
                assert_product(lw.matmul(a, packed), a, b)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_holds_nothing_of_the_instruction_set(kind):
    pickles = set()
    for isa in lw.info().available_isas:
        with lw.Context(isa=isa):
            pickles.add(pickle.dumps(lw.pack(layer(kind)[1])))
    assert len(pickles) == 1


def test_one_packed_operand_serves_every_kind_of_left_operand():
    rng = np.random.default_rng(1)
    b = layer("quantised")[1]
    packed = lw.pack(b)
    for dtype in (np.uint8, np.int8, np.int16):
        a = random_quantized(rng, (9, 37), dtype)
        assert_product(lw.matmul(a, packed), a, b)
    for dtype in (np.float32, np.float64, np.float16):
        a = random_array(rng, (9, 37), dtype)
        result = lw.matmul(a, packed)
        assert result.dtype == lw.matmul(a, b).dtype
        assert_product(result, a, b, eps=np.finfo(np.float32).eps)


def test_scales_along_the_summed_axis_do_not_cost_a_copy_in_every_call(rng):
    a, b = random_array(rng, (1, 500), np.float32), random_quantized(rng, (500, 500), np.int8, axis=0)
    source = copy.deepcopy(b)
    packed = lw.pack(source)
    source.values[...] = packed.unpack().values[...] = 0
    assert_product(a @ packed, a, b)
    assert_product(a @ pickle.loads(pickle.dumps(packed)), a, b)
    tracemalloc.start()
    lw.matmul(a, packed)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < packed.nbytes // 4


def test_pickles_that_version_1_stored_still_open():
    stored = pickle.loads((Path(__file__).parent / "data" / "version-1.pickle").read_bytes())
    codes, a = np.arange(6).reshape(2, 3), np.float32([[1, 10]])
    real = (codes - [1, 2, 3]) * [0.5, 2, 4]
    q = stored["quantized"]
    assert (q.dtype, q.axis) == (np.uint8, 1)
    np.testing.assert_array_equal(q.dequantize(), real)
    np.testing.assert_array_equal(a @ stored["packed quantized"], a @ real)
    for dtype in ("float32", "bfloat16"):
        assert stored[f"packed {dtype}"].dtype == dtype
        np.testing.assert_array_equal(a @ stored[f"packed {dtype}"], a @ codes)
    assert lw.matmul(a, q, requantize=stored["requantize"]).values.tolist() == [[20, 77, 127]]
    assert lw.matmul(np.int8([1, 10]), q, requantize=stored["fixed point"]).tolist() == [7, 7, 7]


def test_a_pickle_of_a_later_format_asks_for_a_newer_version(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("lanewise.gemm.packed._PICKLE_FORMAT", 2)
        stored = pickle.dumps(lw.pack(np.ones((2, 2), np.float32)))
    with pytest.raises(ValueError, match="newer"):
        pickle.loads(stored)
