"""Tests whether an operator is Hermitian, from two products. With no transpose, it works across ranks."""

import math

import numpy as np

from lanewise.sparse.backend import Array
from lanewise.sparse.krylov.space import CORRECTION, FIRST_FREE, RESIDUAL, SPARE, Space


def is_hermitian(space: Space, rows: int, seed: int, diagonal: Array | None) -> bool:
    """Compare u·Av with Au·v for random u and v, to half the working precision."""
    probes = np.random.Generator(np.random.SFC64(seed)).random((2, rows)) - 0.5
    weights: Array | float = 1.0
    if diagonal is not None:
        # Give every row the same say, whatever its units.
        weights = 1 / np.sqrt(np.where(diagonal == 0, 1.0, np.abs(diagonal)))
    backend, u, v, image = space.backend, CORRECTION, RESIDUAL, FIRST_FREE
    backend.write(u, probes[0] * weights)
    backend.write(v, probes[1] * weights)

    backend.product(v, image, None)
    forward = space.dot(u, image)
    if diagonal is not None:
        backend.write(SPARE, np.asarray(weights))
        backend.multiply(image, image, SPARE)
    unit, norm = space.normalise(image, space.dot(image, image).real)
    backend.product(u, image, None)
    return abs(forward - space.dot(image, v)) <= math.sqrt(space.epsilon) / 8 * unit * norm
