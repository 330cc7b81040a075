"""The three transforms along one axis: four outputs of three taps, from six products.

They evaluate at 0, 1, -1, 2, -1/2 and ∞. That has under half the error of the usual ±1, ±2, and a constant
input reaches the point 1 alone, so a flat region stays exactly flat.
"""

from collections.abc import Sequence

from lanewise.jit import Value, multiply_add

TAPS, TILE = 3, 4
PATCH = TILE + TAPS - 1
POINTS = PATCH * PATCH


def transform_inputs(x: Sequence[Value]) -> list[Value]:
    gaps = [x[n + 2] - x[n] for n in range(TILE)]
    odd, even = multiply_add(x[2], -1.5, gaps[1]), multiply_add(x[3], -1.5, gaps[2])
    return [
        multiply_add(gaps[1], -1.5, gaps[2] - gaps[0]),
        even + odd,
        even - odd,
        multiply_add(gaps[1], 0.5, gaps[2]),
        multiply_add(gaps[2], 0.5, -gaps[1]),
        multiply_add(gaps[2], -1.5, gaps[3] - gaps[1]),
    ]


def transform_taps(w: Sequence[Value]) -> list[Value]:
    """Leaves all divisors to `transform_sums`, so that its one constant takes one register."""
    ends = w[0] + w[2]
    at_two = multiply_add(multiply_add(w[2], 2.0, w[1]), 2.0, w[0])
    at_half = multiply_add(multiply_add(w[0], 2.0, -w[1]), 2.0, w[2])
    return [w[0], ends + w[1], ends - w[1], at_two, at_half, w[2]]


def transform_sums(sums: Sequence[Value]) -> list[Value]:
    even, odd = sums[1] - sums[2], sums[1] + sums[2]
    outputs = []
    for n, end in enumerate((sums[0], None, None, sums[5])):
        at_half = -8 / 15 * (-0.5) ** n
        y = sums[4] * at_half if end is None else multiply_add(sums[4], at_half, end)
        outputs.append(multiply_add(odd if n % 2 else even, -1 / 3, multiply_add(sums[3], 2**n / 15, y)))
    return outputs
