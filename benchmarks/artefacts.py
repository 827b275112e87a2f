"""Synthetic pen strokes, blur and folds, laid over real or drawn tissue. Each takes a mask of where it lies."""

import cv2
import numpy as np

INKS = {
    "black": (20, 20, 25),
    "green": (20, 130, 80),
    "blue": (30, 50, 160),
    "red": (200, 30, 45),
    "purple": (110, 30, 140),
    "orange": (240, 140, 20),
    "brown": (100, 60, 30),
}


def band(shape, width_px, angle=1.1):
    """A straight band through the middle of an image."""
    rows, columns = np.indices(shape[:2], np.float32)
    across = (columns - shape[1] / 2) * np.sin(angle) - (rows - shape[0] / 2) * np.cos(angle)
    return np.abs(across) < width_px / 2


def inked(
    pixels, where, pixel_size_um, color=INKS["black"], opacity=0.8, grain_um=6.0, dye=False, seed=0
):
    """Ink with a soft edge, whose opacity varies by a fifth either way over `grain_um`.

    A pigment covers what lies under it, and a `dye` filters it.
    """
    shape = np.maximum(np.multiply(where.shape, pixel_size_um / grain_um), 2).astype(int)
    grain = np.random.default_rng(seed).uniform(0.8, 1.2, shape).astype(np.float32)
    cover = np.clip(
        opacity * cv2.resize(grain, where.shape[::-1], interpolation=cv2.INTER_CUBIC), 0, 1
    )
    over = pixels * np.float32(color) / 255 if dye else np.float32(color)
    return _blended(pixels, over, cover * _softened(where, 3 / pixel_size_um))


def blurred(pixels, where, pixel_size_um, sigma_um=2.0, seed=0):
    """A Gaussian blur, and then a sensor's noise, which no blur removes."""
    noise = (
        np.random.default_rng(seed)
        .normal(0, 0.5 / pixel_size_um, (*where.shape, 1))
        .astype(np.float32)
    )
    soft = cv2.GaussianBlur(pixels, (0, 0), sigma_um / pixel_size_um) + noise
    return _blended(pixels, soft, _softened(where, 3 / pixel_size_um))


def folded(pixels, where, pixel_size_um, layers=3):
    """Further layers of the same section, from elsewhere in it and a little out of focus."""
    glass = np.percentile(pixels[::4, ::4], 98, axis=(0, 1)).astype(np.float32)
    stack = pixels.astype(np.float32)
    for layer in range(1, layers):
        other = np.roll(pixels, (97 * layer, 151 * layer), axis=(0, 1))
        stack *= cv2.GaussianBlur(other, (0, 0), 0.7 / pixel_size_um) / glass
    return _blended(pixels, stack, _softened(where, 1 / pixel_size_um))


def _softened(where, sigma_px):
    return cv2.GaussianBlur(where.astype(np.float32), (0, 0), sigma_px)


def _blended(pixels, over, cover):
    return np.clip(pixels + cover[..., None] * (over - pixels), 0, 255).round().astype(np.uint8)
