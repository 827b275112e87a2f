"""Synthetic sections that never repeat, and known ways to distort them."""

import cv2
import numpy as np

from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Channel


def nuclei(width, height, seed=0):
    """A density from 0 to 1, with detail at every scale."""
    random = np.random.default_rng(seed)
    scales = [scale for scale in (4, 12, 36, 100, 300) if scale < min(width, height) / 3]
    layers = [
        random.standard_normal((height // scale, width // scale), np.float32) for scale in scales
    ]
    total = sum(
        cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers
    )
    return np.clip(0.3 + total / 5, 0, 1)


def brightfield(density, colour=(70, 80, 160)):
    return (240 * (np.array(colour, np.float32) / 240) ** density[..., None]).astype(np.uint8)


def fluorescence(density, pixel_size_um=None):
    other = nuclei(*density.shape[::-1], seed=99) * (density > 0)
    pixels = (np.dstack([density**1.5, other]) * 4000 + 100).astype(np.uint16)
    return ArraySlide(
        pixels, pixel_size_um, "fluorescence", channels=[Channel("DAPI", "#0000ff"), Channel("CD3")]
    )


def distorted(pixels, degrees, mirror=False, zoom=(1, 1), wave=0.0, seed=0, border=0):
    """The pixels turned about their centre and gently bent, and the map from the result's positions to their own."""
    height, width = pixels.shape[:2]
    size = (np.array(zoom) * max(width, height) * 1.1).astype(int)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin], [sin, cos]]) * (-1 if mirror else 1, 1) / zoom
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, 2)

    def to_source(xy):
        turned = (np.asarray(xy) - size / 2) @ matrix.T + (width / 2, height / 2)
        return turned + wave * np.sin(turned[..., ::-1] * 2 * np.pi / max(width, height) + phase)

    places = to_source(np.moveaxis(np.indices(size[::-1])[::-1], 0, -1) + 0.5) - 0.5
    return cv2.remap(
        pixels, places.astype(np.float32), None, cv2.INTER_CUBIC, borderValue=(border,) * 4
    ), to_source


def misses(registration, to_source):
    """How far points of the moving image land from their true places, in fixed pixels, away from the border."""
    points = np.random.default_rng(0).uniform(0, registration.moving.size, (2000, 2))
    truth = to_source(points)
    inside = (np.abs(truth / registration.fixed.size - 0.5) < 0.4).all(axis=1)
    return np.hypot(*(registration.transform_points(points[inside]) - truth[inside]).T)
