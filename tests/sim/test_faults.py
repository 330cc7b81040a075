"""Faulty kernels and their repaired twins. One source serves both: `faulty` switches the fault on."""

import numpy as np
import pytest

from lanewise.sim import cuda, launch
from lanewise.sim.types import float32, int32

PAIRS = []


def pair(kind, grid, block, arguments, want, severity="error", **options):
    def register(kernel):
        case = kernel, kind, severity, grid, block, arguments, want, options
        PAIRS.append(pytest.param(*case, id=kernel.__name__))
        return kernel

    return register


def ramp(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pair("out-of-bounds", 1, (4, 4), lambda: (zeros(3, 3), ramp(3, 3)), lambda a: 2 * a)
def loose_guard(out, a, faulty):
    x, y = cuda.grid(2)
    fits = (y < 3 or x < 3) if faulty else (y < 3 and x < 3)
    if fits:
        out[y, x] = 2 * a[y, x]


@pair("out-of-bounds", 1, 4, lambda: (zeros(3), ramp(3, 2)), lambda a: a[:, 1])
def row_past_the_end(out, a, faulty):
    t = cuda.threadIdx.x
    if t < 3 + faulty:
        out[t % 3] = a[t][1] if t < 3 else a[t][0] + a[0][1]


@pair("out-of-bounds", 1, 4, lambda: (zeros(4), ramp(8)), lambda a: a[2:6])
def slice_overrun_inside_the_parent(out, a, faulty):
    t = cuda.threadIdx.x
    out[t] = a[2:6][t + faulty]


@pair("negative-index", 1, 4, lambda: (zeros(4), ramp(4)), lambda a: [4, 5, 6, 7], "warning")
def left_neighbour(out, a, faulty):
    t = cuda.threadIdx.x
    out[t] = a[-1] + (a[t - 1] if faulty or t > 0 else 0)


@pair("race", 1, 8, lambda: (zeros(8), ramp(16)), lambda a: a.reshape(2, 8).sum(0)[::-1])
def tile_refilled_too_soon(out, a, faulty):
    tile = cuda.shared.array(8, float32)
    t, total = cuda.threadIdx.x, 0.0
    for start in range(0, a.size, 8):
        tile[t] = a[start + t]
        cuda.syncthreads()
        total += tile[7 - t]
        if not faulty:
            cuda.syncthreads()
    out[t] = total


@pair("race", 1, 8, lambda: (zeros(8), ramp(8)), lambda a: a[::-1])
def missing_first_barrier(out, a, faulty):
    tile = cuda.shared.array(8, float32)
    t = cuda.threadIdx.x
    tile[t] = a[t]
    if not faulty:
        cuda.syncthreads()
    out[t] = tile[7 - t]


@pair("race", 1, 8, lambda: (zeros(8), ramp(8)), lambda a: np.full(8, a[0]))
def right_only_by_luck_of_the_schedule(out, a, faulty):
    first = cuda.shared.array(1, float32)
    if cuda.threadIdx.x == 0:
        first[0] = a[0]
    if not faulty:
        cuda.syncthreads()
    out[cuda.threadIdx.x] = first[0]


@pair("race", 2, 8, lambda: (zeros(3, dtype=np.int32), np.arange(16) % 3), np.bincount)
def plain_histogram(out, keys, faulty):
    key = keys[cuda.grid(1)]
    if faulty:
        out[key] += 1
    else:
        cuda.atomic.add(out, key, 1)


@pair("race", 3, 4, lambda: (zeros(12), ramp(12), zeros(12)), lambda a, _: a[::-1])
def block_barrier_for_the_grid(out, a, scratch, faulty):
    i = cuda.grid(1)
    scratch[i] = a[i]
    if faulty:
        cuda.syncthreads()
    else:
        cuda.cg.this_grid().sync()
    out[i] = scratch[11 - i]


@pair("race", 1, 32, lambda: (zeros(1), ramp(32)), lambda a: [a.sum()])
def lockstep_warp(out, a, faulty):
    part = cuda.shared.array(32, float32)
    t = cuda.threadIdx.x
    part[t] = a[t]
    for half in (16, 8, 4, 2, 1):
        if not faulty:
            cuda.syncwarp()
        if t < half:
            part[t] += part[t + half]
    if t == 0:
        out[0] = part[0]


@pair("race", 1, 64, lambda: (zeros(64), ramp(64)), lambda a: a[::-1])
def warp_barrier_for_the_block(out, a, faulty):
    tile = cuda.shared.array(64, float32)
    t = cuda.threadIdx.x
    tile[t] = a[t]
    if faulty:
        cuda.syncwarp()
    else:
        cuda.syncthreads()
    out[t] = tile[63 - t]


@pair("race", 1, 64, lambda: (zeros(1), ramp(1)), lambda a: [5])
def early_reader_in_another_warp(out, a, faulty):
    t = cuda.threadIdx.x
    if t >= 32 or faulty:
        a[0]
    cuda.syncwarp()
    if t == 63:
        a[0] = 5
        out[0] = a[0]


@pair("race", 1, 8, lambda: (zeros(2, dtype=np.int32), np.arange(8) % 2), np.bincount)
def read_while_atomics_go_on(out, keys, faulty):
    bins = cuda.shared.array(2, int32)
    t = cuda.threadIdx.x
    if t < 2:
        bins[t] = 0
    cuda.syncthreads()
    cuda.atomic.add(bins, keys[t], 1)
    if not faulty:
        cuda.syncthreads()
    if t < 2:
        out[t] = bins[t]


@pair("race", 4, 4, lambda: (zeros(1), zeros(4, 4), zeros(1, dtype=np.int32)), lambda *_: [120])
def last_block_without_a_fence(out, partial, tickets, faulty):
    is_last = cuda.shared.array(1, int32)
    t = cuda.threadIdx.x
    partial[cuda.blockIdx.x, t] = cuda.grid(1)
    if not faulty:
        cuda.threadfence()
    cuda.syncthreads()
    if t == 0:
        is_last[0] = cuda.atomic.add(tickets, 0, 1) == cuda.gridDim.x - 1
    cuda.syncthreads()
    if is_last[0]:
        for value in partial[:, t]:
            cuda.atomic.add(out, 0, value)


@pair("race", 3, 5, lambda: (zeros(1), zeros(1, dtype=np.int32)), lambda _: [15])
def lock_with_too_weak_a_fence(out, lock, faulty):
    while cuda.atomic.cas(lock, 0, 0, 1) != 0:
        pass
    out[0] += 1
    if faulty:
        cuda.threadfence_block()
    else:
        cuda.threadfence()
    cuda.atomic.exch(lock, 0, 0)


@pair("race", 1, 4, lambda: (zeros(4),), lambda: [0, 1, 2, 3], shared_bytes=48)
def overlapping_dynamic_arrays(out, faulty):
    wide = cuda.shared.array(0, np.float64)
    narrow = cuda.shared.array(0, int32)[0 if faulty else 8 :]
    t = cuda.threadIdx.x
    wide[t] = t
    narrow[t] = 7
    cuda.syncthreads()
    out[t] = wide[t]


@pair("race", 1, 4, lambda: (zeros(1),), lambda: [1], "warning")
def all_store_the_same_flag(out, faulty):
    if faulty or cuda.threadIdx.x == 0:
        out[0] = 1


@pair("race", 1, 4, lambda: (zeros(1), ramp(4)), lambda a: [4], "warning")
def peek_before_an_atomic(out, a, faulty):
    value = a[cuda.threadIdx.x]
    if not faulty or value > out[0]:
        cuda.atomic.max(out, 0, value)


@pair("uninitialised-read", 2, 4, lambda: (zeros(2), ramp(6)), lambda a: [10, 11])
def ragged_last_block(out, a, faulty):
    part = cuda.shared.array(4, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    if i < a.size:
        part[t] = a[i]
    elif not faulty:
        part[t] = 0
    cuda.syncthreads()
    if t == 0:
        out[cuda.blockIdx.x] = part[0] + part[1] + part[2] + part[3]


@pair("uninitialised-read", 1, 2, lambda: (zeros(2),), lambda: [1, 1])
def local_array_not_cleared(out, faulty):
    sums = cuda.local.array(2, float32)
    if not faulty:
        sums[:] = 0
    sums[1] += 1
    out[cuda.threadIdx.x] = sums[1]


@pair("uninitialised-read", 1, 4, lambda: (zeros(1), cuda.device_array(1)), lambda _: [4])
def accumulating_into_a_new_device_array(out, total, faulty):
    if cuda.threadIdx.x == 0 and not faulty:
        total[0] = 0
    cuda.syncthreads()
    cuda.atomic.add(total, 0, 1)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        out[0] = total[0]


@pair("barrier-divergence", 1, 8, lambda: (zeros(8),), lambda: np.arange(8))
def barrier_under_a_guard(out, faulty):
    t = cuda.threadIdx.x
    if t < 5 or not faulty:
        cuda.syncthreads()
    out[t] = t


def wait_for_the_block():
    cuda.syncthreads()


@pair("barrier-divergence", 1, 8, lambda: (zeros(8),), lambda: np.arange(8))
def a_barrier_in_each_branch(out, faulty):
    t = cuda.threadIdx.x
    if t % 2 and faulty:
        wait_for_the_block()
        out[t] = t
    else:
        wait_for_the_block()
        out[t] = t


@pair("barrier-divergence", 1, 8, lambda: (zeros(5),), lambda: np.arange(5), "warning")
def early_return(out, faulty):
    t = cuda.threadIdx.x
    if t >= 5 and faulty:
        return
    cuda.syncthreads()
    if t < 5:
        out[t] = t


@pair("barrier-divergence", 2, 2, lambda: (zeros(4),), lambda: np.ones(4))
def block_skips_the_grid_sync(out, faulty):
    if cuda.blockIdx.x or not faulty:
        cuda.cg.this_grid().sync()
    out[cuda.grid(1)] = 1


@pair("shuffle-inactive-lane", 1, 32, lambda: (zeros(1), ramp(20)), lambda a: [a.sum()])
def spare_lanes_leave_the_sum(out, a, faulty):
    t = cuda.threadIdx.x
    if t >= a.size and faulty:
        return
    value = a[t] if t < a.size else float32(0)
    for delta in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, delta)
    if t == 0:
        out[0] = value


@pair("shuffle-inactive-lane", 1, 8, lambda: (zeros(1), -ramp(8)), lambda a: [-1])
def undefined_value_decides_a_branch(out, a, faulty):
    best = a[cuda.threadIdx.x]
    for delta in (8, 4, 2, 1) if faulty else (4, 2, 1):  # the twin too fetches undefined values
        other = cuda.shfl_down_sync(0xFF, best, delta)
        if other > best:
            best = other
    if cuda.threadIdx.x == 0:
        out[0] = best


@pair("shuffle-inactive-lane", 1, 32, lambda: (zeros(32),), lambda: np.r_[np.arange(16) ^ 1, 16:32])
def full_mask_in_a_branch(out, faulty):
    value = t = cuda.threadIdx.x
    if t < 16:
        value = cuda.shfl_xor_sync(0xFFFFFFFF if faulty else 0xFFFF, value, 1)
    cuda.syncthreads()
    out[t] = value


@pair("shuffle-inactive-lane", 1, 64, lambda: (zeros(64),), lambda: np.full(64, 3), warp_size=64)
def narrow_mask_on_a_wide_warp(out, faulty):
    out[cuda.threadIdx.x] = cuda.shfl_sync(0xFFFFFFFF if faulty else -1, cuda.laneid, 3)


@pair("step-limit", 1, 4, lambda: (zeros(4),), lambda: np.full(4, 8), step_limit=2000)
def stride_never_shrinks(out, faulty):
    stride, rounds = 128, 0
    while stride > 0:
        cuda.syncthreads()
        stride //= 1 if faulty else 2
        rounds += 1
    out[cuda.threadIdx.x] = rounds


@pair("step-limit", 3, 2, lambda: (zeros(1), zeros(1, dtype=np.int32)), lambda _: [1], step_limit=2000)
def waiting_for_a_later_block(out, flag, faulty):
    if cuda.grid(1) == 0:
        while cuda.atomic.add(flag, 0, 0) == 0:
            cuda.nanosleep(10)
        out[0] = 1
    elif cuda.grid(1) == 5 and not faulty:
        cuda.atomic.exch(flag, 0, 1)


@pair("uncoalesced", (1, 32), (32, 1), lambda: (zeros(32, 32), ramp(32, 32)), lambda a: -a, "note")
def lanes_walk_down_a_column(out, a, faulty):
    x, y = cuda.grid(2)
    at = (x, y) if faulty else (y, x)
    out[at] = -a[at]


@pair("bank-conflict", 1, 32, lambda: (zeros(32),), lambda: np.arange(32), "note")
def unpadded_tile(out, faulty):
    tile = cuda.shared.array(32 * 33, float32)
    t = cuda.threadIdx.x
    tile[t * (32 if faulty else 33)] = t
    cuda.syncthreads()
    out[t] = tile[t * (32 if faulty else 33)] + tile[0]  # the second read is a broadcast


FIELDS = "kernel, kind, severity, grid, block, arguments, want, options"


@pytest.mark.parametrize(FIELDS, PAIRS)
def test_fault_is_found(kernel, kind, severity, grid, block, arguments, want, options):
    findings = launch(kernel, grid, block, *arguments(), True, **options).findings
    assert (findings[0].kind, findings[0].severity) == (kind, severity)
    assert findings[0].file == __file__
    assert findings[0].repair and findings[0].threads and findings[0].lines[0].text


@pytest.mark.parametrize(FIELDS, PAIRS)
def test_twin_is_right_and_clean(kernel, kind, severity, grid, block, arguments, want, options):
    out, *inputs = arguments()
    assert launch(kernel, grid, block, out, *inputs, False, **options).findings == []
    np.testing.assert_array_equal(out, want(*inputs))


def test_race_names_both_lines_the_threads_and_the_cell_once():
    (finding,) = launch(tile_refilled_too_soon, 1, 8, zeros(8), ramp(16), True).findings
    assert {line.text for line in finding.lines} == {"tile[t] = a[start + t]", "total += tile[7 - t]"}
    assert (finding.cell, finding.count) == ("tile[3]", 8)
    assert finding.threads == {(0, thread) for thread in range(8)}
    assert "before the loop comes round" in finding.repair


def test_read_that_races_is_not_also_called_uninitialised():
    findings = launch(missing_first_barrier, 1, 8, zeros(8), ramp(8), True).findings
    assert [finding.kind for finding in findings] == ["race"]


def test_arguments_that_overlap_race_with_each_other():
    def shift(out, a):
        out[cuda.grid(1)] = a[cuda.grid(1)]

    a = ramp(9)
    assert [f.kind for f in launch(shift, 1, 8, a[1:], a[:-1]).findings] == ["race"]
    assert launch(shift, 1, 8, a, a).findings == []
    assert launch(shift, 1, 4, a[0:8:2], a[1:8:2]).findings == []


def test_write_past_the_end_leaves_the_neighbouring_bytes_alone():
    def fill(out):
        out[cuda.grid(1)] = 1

    whole = zeros(8)
    (finding,) = launch(fill, 1, 8, whole[:5]).findings
    assert finding.threads == {(0, 5), (0, 6), (0, 7)}
    assert whole.tolist() == [1] * 5 + [0] * 3


def test_costs_are_counted():
    assert launch(unpadded_tile, 1, 32, zeros(32), True).bank_conflicts == 2 * 31
    trace = launch(lanes_walk_down_a_column, (1, 32), 32, zeros(32, 32), ramp(32, 32), True)
    assert ["32 sectors of 32 bytes where 4 would do" in f.message for f in trace.findings] == [True, True]
