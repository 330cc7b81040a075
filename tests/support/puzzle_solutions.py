"""A reference solution for each puzzle, under the puzzle's name."""

from lanewise.sim import cuda
from lanewise.sim.types import float32


def add_ten(out, a):
    out[cuda.threadIdx.x] = a[cuda.threadIdx.x] + 10


def add(out, a, b):
    i = cuda.threadIdx.x
    out[i] = a[i] + b[i]


def guarded(out, a, size):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if i < size:
        out[i] = a[i] + 10


def guarded_2d(out, a, size):
    column, row = cuda.grid(2)
    if row < size and column < size:
        out[row, column] = a[row, column] + 10


def broadcast(out, a, b, size):
    column, row = cuda.grid(2)
    if row < size and column < size:
        out[row, column] = a[row, 0] + b[0, column]


def mirror(out, a):
    tile = cuda.shared.array(4, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    tile[t] = a[i]
    cuda.syncthreads()
    out[i] = tile[t] + tile[3 - t]


def pooling(out, a, size):
    tile = cuda.shared.array(8, float32)
    t = cuda.threadIdx.x
    tile[t] = a[t]
    cuda.syncthreads()
    total = 0.0
    for j in range(max(t - 2, 0), t + 1):
        total += tile[j]
    out[t] = total


def dot(out, a, b, size):
    products = cuda.shared.array(8, float32)
    t = cuda.threadIdx.x
    if t < size:
        products[t] = a[t] * b[t]
    cuda.syncthreads()
    if t == 0:
        total = 0.0
        for j in range(size):
            total += products[j]
        out[0] = total


def convolution(out, a, b, a_size, b_size):
    tile = cuda.shared.array(11, float32)
    taps = cuda.shared.array(4, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    tile[t] = a[i] if i < a_size else 0
    if t < 3:
        tile[8 + t] = a[i + 8] if i + 8 < a_size else 0
    elif t - 3 < b_size:
        taps[t - 3] = b[t - 3]
    cuda.syncthreads()
    if i < a_size:
        total = 0.0
        for j in range(b_size):
            total += tile[t + j] * taps[j]
        out[i] = total


@cuda.jit(device=True)
def fold(value):
    sums = cuda.shared.array(8, float32)
    t = cuda.threadIdx.x
    sums[t] = value
    for half in (4, 2, 1):
        cuda.syncthreads()
        if t < half:
            sums[t] += sums[t + half]
    return sums[0] if t == 0 else 0.0


def tree_sum(out, a, size):
    i = cuda.grid(1)
    total = fold(a[i] if i < size else 0)
    if cuda.threadIdx.x == 0:
        out[cuda.blockIdx.x] = total


def axis_sum(out, a, size):
    t, row = cuda.threadIdx.x, cuda.blockIdx.y
    total = fold(a[row, t] if t < size else 0)
    if t == 0:
        out[row, 0] = total


def matmul(out, a, b, size):
    a_tile = cuda.shared.array((3, 3), float32)
    b_tile = cuda.shared.array((3, 3), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = 0.0
    for k in range(0, size, 3):
        a_tile[y, x] = a[row, k + x] if row < size and k + x < size else 0
        b_tile[y, x] = b[k + y, column] if column < size and k + y < size else 0
        cuda.syncthreads()
        for j in range(3):
            total += a_tile[y, j] * b_tile[j, x]
        cuda.syncthreads()
    if row < size and column < size:
        out[row, column] = total


@cuda.jit(device=True)
def sum_lanes(value):
    for delta in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, delta)
    return value


def warp_sum(out, a, size):
    parked = cuda.shared.array(4, float32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    total = sum_lanes(a[i] if i < size else float32(0))
    if cuda.laneid == 0:
        parked[t // 32] = total
    cuda.syncthreads()
    if t == 0:
        out[cuda.blockIdx.x] = parked[0] + parked[1] + parked[2] + parked[3]


def scan(out, a, size):
    sums = cuda.shared.array(16, float32)
    t = cuda.threadIdx.x
    total = a[t] if t < size else float32(0)
    for distance in (1, 2, 4, 8):
        sums[t] = total
        cuda.syncthreads()
        if t >= distance:
            total += sums[t - distance]
        cuda.syncthreads()
    if t < size:
        out[t] = total


def sparse_product(out, starts, columns, values, x):
    row, total = cuda.grid(1) // 32, float32(0)
    for k in range(starts[row] + cuda.laneid, starts[row + 1], 32):
        total += values[k] * x[columns[k]]
    total = sum_lanes(total)
    if cuda.laneid == 0:
        out[row] = total


SOLUTIONS = {
    "map": add_ten,
    "zip": add,
    "guard": guarded,
    "map-2d": guarded_2d,
    "broadcast": broadcast,
    "blocks": guarded,
    "blocks-2d": guarded_2d,
    "shared": mirror,
    "pooling": pooling,
    "dot": dot,
    "convolution": convolution,
    "tree-sum": tree_sum,
    "axis-sum": axis_sum,
    "matmul": matmul,
    "warp-sum": warp_sum,
    "scan": scan,
    "sparse-product": sparse_product,
}
