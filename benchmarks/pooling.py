"""Pools of real models, at batch 1. The peer is the fastest of oneDNN, torch and onnxruntime, each with the
image already in whichever layout suits it best. In channels-first the peers take that layout too."""

from functools import partial

import numpy as np

import lanewise as lw
from benchmarks import _pooling_peers as peers
from benchmarks._convolution_peers import channels_first, channels_last
from benchmarks._pooling_peers import Pool
from benchmarks.harness import Case, Contest, Contestant, as_numpy, close_to

POOLS = {
    "first": {
        "resnet_max": Pool("max", (112, 112), 64, 3, 2, 1),
        "resnet_max_uint8": Pool("max", (112, 112), 64, 3, 2, 1, dtype=np.uint8),
        "resnet_global": Pool("avg", (7, 7), 512),
        "r3d_global": Pool("avg", (2, 7, 7), 512),
        "unet_max": Pool("max", (64, 64, 64), 32, 2, 2),
        "googlenet_max": Pool("max", (112, 112), 64, 3, 2, ceil_mode=True),
        "inception_avg": Pool("avg", (35, 35), 192, 3, 1, 1),
    },
    # Never tune on these: they show whether a gain holds for shapes that it was not made for.
    "second": {
        "vgg_max": Pool("max", (56, 56), 256, 2, 2),
        "alexnet_max_uint8": Pool("max", (55, 55), 96, 3, 2, dtype=np.uint8),
        "yolo_max": Pool("max", (20, 20), 256, 5, 1, 2),
        "efficientnet_global": Pool("avg", (56, 56), 144),
        "densenet_avg": Pool("avg", (28, 28), 256, 2, 2),
        "i3d_max": Pool("max", (16, 28, 28), 40, 3, 2, 1),
        "sincnet_max": Pool("max", (2950,), 80, 3, 3),
    },
}


def cases(settings):
    for group, layout in [("pools", "channels_last"), ("channels-first pools", "channels_first")]:
        for name, pool in POOLS[settings.shapes].items():
            yield Case(group, name, partial(contest, pool, layout))


def contest(pool, layout):
    rng, shape = np.random.default_rng(0), (1, *pool.sizes, pool.channels)
    x = rng.integers(0, 256, shape, np.uint8) if pool.dtype == np.uint8 else rng.standard_normal(shape, "f")
    expected = peers.exact(pool, x)
    if layout == "channels_last":
        image, convert = x, as_numpy
        rivals = [*peers.in_own_layouts(pool, x), *peers.in_channels_first(pool, x)]
    else:
        image, convert, rivals = channels_first(x), channels_last, peers.in_channels_first(pool, x)
    arguments = {"stride": pool.stride, "padding": pool.padding, "ceil_mode": pool.ceil_mode}
    ours = partial(
        getattr(lw, f"{pool.kind}_pool"), image, pool.window or pool.sizes, **arguments, layout=layout
    )
    return Contest(
        [
            Contestant("lanewise", lambda: ours, convert),
            Contestant("lanewise out=", lambda: partial(ours, out=ours() * 0), convert, reuses_output=True),
        ],
        rivals,
        close_to(expected, absolute=1e-6 * (pool.kind == "avg")),
    )
