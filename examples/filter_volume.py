"""Run a 3-D U-Net block over a noisy volume, and save a picture of slices.

    pip install matplotlib
    python examples/filter_volume.py [volume.npy] [--picture slices.png]

The block has seeded random weights. Only its 1×1×1 head is fitted, by least squares, to remove the noise
from a made-up volume. Without a file, it then filters another made-up one.
"""

import argparse
import sys
import time

import numpy as np
from matplotlib.figure import Figure

import lanewise as lw

CHANNELS, NOISE, SPACE = 32, 0.3, (1, 2, 3)


def phantom(rng, side):
    """Ellipsoids of several brightnesses inside a shell, clean and with noise."""
    places = np.stack(np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 3), axis=-1)
    distance = np.linalg.norm(places / [0.8, 0.9, 0.85], axis=-1)
    clean = np.select([distance < 0.85, distance < 1], [0.3, 1.0]).astype(np.float32)
    for brightness in np.linspace(0, 1, 12):
        centre, radii = rng.uniform(-0.35, 0.35, 3), rng.uniform(0.1, 0.3, 3)
        clean[np.linalg.norm((places - centre) / radii, axis=-1) < 1] = brightness
    return clean, clean + NOISE * rng.standard_normal(clean.shape, np.float32)


def random_weights(rng, side, *channels):
    """The taps of one pair of channels share a part, or the filters would pass little but noise."""
    taps = rng.standard_normal((side,) * 3 + channels, np.float32)
    return taps * (side > 2) + 2 * rng.standard_normal(channels, np.float32)


def normalise(x, out):
    """Instance norm and leaky ReLU in one pass, as a depthwise convolution with one tap."""
    gain = 1 / np.sqrt(lw.var(x, axis=SPACE)[0] + 1e-5)
    fused = {"bias": -lw.mean(x, axis=SPACE)[0] * gain, "activation": ("leaky_relu", 0.01)}
    return lw.conv(x, gain.reshape(1, 1, 1, 1, -1), groups=gain.size, **fused, out=out)


class Block:
    """One level of nnU-Net: down to half the size and back, joined with what came before."""

    def __init__(self, rng):
        self.stem = lw.pack_filter(random_weights(rng, 3, 1, CHANNELS))
        self.down = lw.pack_filter(random_weights(rng, 3, CHANNELS, 2 * CHANNELS))
        self.up = lw.pack_filter(random_weights(rng, 2, CHANNELS, 2 * CHANNELS) / CHANNELS, transposed=True)
        self.merge = lw.pack_filter(random_weights(rng, 3, 2 * CHANNELS, CHANNELS))

    def features(self, volume):
        # Both halves are written straight into their channels, so nothing is concatenated.
        joined = np.empty((1, *volume.shape, 2 * CHANNELS), np.float32)
        skip = normalise(lw.conv(volume[None, ..., None], self.stem, padding=1), out=joined[..., :CHANNELS])
        half = lw.conv(skip, self.down, stride=2, padding=1)
        surplus = [(0, size % 2) for size in volume.shape]
        lw.conv_transpose(
            normalise(half, half), self.up, stride=2, padding=surplus, out=joined[..., CHANNELS:]
        )
        merged = lw.conv(joined, self.merge, padding=1)
        return normalise(merged, merged)


def fit_head(features, target):
    columns = np.c_[features.reshape(-1, CHANNELS), np.ones(target.size, np.float32)]
    solution = np.linalg.lstsq(columns, target.ravel())[0]
    return solution[:-1].reshape(1, 1, 1, CHANNELS, 1), solution[-1:]


def save_slices(path, volumes):
    figure = Figure(figsize=(2.4 * len(volumes), 7.4), layout="constrained")
    for axis, row in enumerate(figure.subplots(3, len(volumes))):
        row[0].set_ylabel(f"middle of axis {axis}")
        for panel, (title, volume) in zip(row, volumes.items()):
            plane = volume.take(volume.shape[axis] // 2, axis)
            panel.imshow(plane, cmap="gray", clim=np.percentile(volume, [1, 99]))
            panel.set(xticks=[], yticks=[], title=title if axis == 0 else "")
    figure.savefig(path)


def read_volume(path):
    volume = np.lib.format.open_memmap(path, "r")
    if volume.ndim != 3 or not volume.size or volume.dtype.kind not in "biuf":
        raise ValueError(f"it holds {volume.dtype} of shape {volume.shape}")
    if not np.isfinite(volume := np.array(volume, np.float32)).all():
        raise ValueError("it holds NaN or infinity")
    return volume


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("volume", nargs="?", help="a .npy file of one 3-D array")
    parser.add_argument("--picture", default="slices.png")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    block, (target, training) = Block(rng), phantom(rng, 64)
    try:
        clean, noisy = (None, read_volume(arguments.volume)) if arguments.volume else phantom(rng, 96)
    except (OSError, ValueError) as error:
        parser.error(f"{arguments.volume} must be a .npy file of a finite, real 3-D array: {error}")
    head, bias = fit_head(block.features(training), target)

    start = time.perf_counter()
    filtered = lw.conv(block.features(noisy), head, bias=bias)[0, ..., 0]
    print(f"Filtered {'×'.join(map(str, noisy.shape))} voxels in {time.perf_counter() - start:.2f} s.")

    shown = {"input": noisy, "filtered": filtered}
    try:
        save_slices(arguments.picture, shown if clean is None else shown | {"without noise": clean})
    except (OSError, ValueError) as error:
        parser.error(f"cannot save {arguments.picture}: {error}")
    print(f"Saved {arguments.picture}.")
    if clean is not None:
        before, after = (np.sqrt(np.mean((volume - clean) ** 2)) for volume in (noisy, filtered))
        print(f"The root-mean-square error fell from {before:.3f} to {after:.3f}.")
        if not after < before / 2:
            sys.exit("it should have halved")


if __name__ == "__main__":
    main()
