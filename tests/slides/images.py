"""Synthetic pictures for the tests of slides and alignment."""

import numpy as np


def noise(height, width, count=3, dtype=np.uint8, seed=0):
    return (np.random.default_rng(seed).random((height, width, count)) * 255).astype(dtype)


def blob(width, height, centre, sigma=6):
    """A dark spot on white."""
    x, y = (
        np.exp(-((np.arange(side) + 0.5 - at) ** 2) / (2 * sigma**2))
        for side, at in zip((width, height), centre, strict=True)
    )
    return np.dstack([np.round(255 - 220 * np.outer(y, x)).astype(np.uint8)] * 3)


def centre_of(pixels):
    darkness = np.maximum(250.0 - pixels[..., 1], 0)
    return np.array(
        [
            np.average(np.arange(darkness.shape[1 - axis]) + 0.5, weights=darkness.sum(axis))
            for axis in (0, 1)
        ]
    )
