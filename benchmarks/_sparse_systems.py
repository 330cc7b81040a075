"""The large matrices of the sparse suite. All are weighted graph Laplacians, made positive definite."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree


def laplacian(first, second, rows, seed=0):
    weights = np.random.default_rng(seed).uniform(0.5, 1.5, len(first))
    edges = sp.csr_array((weights, (first.astype(np.int32), second.astype(np.int32))), shape=(rows, rows))
    edges = edges + edges.T
    return sp.csr_array(sp.diags_array(edges.sum(axis=1) + 1e-3) - edges)


def grid(*shape):
    """The 5- or 7-point stencil, with random coefficients."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    axes = range(len(shape))
    first = np.concatenate([np.delete(cells, -1, axis).ravel() for axis in axes])
    second = np.concatenate([np.delete(cells, 0, axis).ravel() for axis in axes])
    return laplacian(first, second, cells.size)


def point_cloud(rows, dimensions, neighbours):
    """Random points, each joined to its nearest, and numbered along a k-d tree as a mesher might."""
    points = np.random.default_rng(0).random((rows, dimensions))
    points = points[KDTree(points).indices]
    nearest = KDTree(points).query(points, neighbours + 1, workers=-1)[1][:, 1:]
    return laplacian(np.repeat(np.arange(rows), neighbours), nearest.ravel(), rows)
