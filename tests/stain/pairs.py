"""Synthetic pairs of brightfield and fluorescence."""

import cv2
import numpy as np

from qpmihc.slides.array import ArraySlide
from qpmihc.slides.ometiff import write_ome_tiff
from qpmihc.slides.slide import Channel

CHANNELS = [Channel(name) for name in ("CD3", "DAPI", "panCK", "Noise")]


def draw_pair(seed, size=(320, 256)):
    """A synthetic section at 0.5 µm: dark nuclei have a ring of CD3, a pink band has panCK, and nothing shows Noise.

    Returns the brightfield, the 16-bit channels, and each nucleus's x, y and whether it has CD3.
    """
    rng, (width, height) = np.random.default_rng(seed), size
    pixels, values = (
        np.full((height, width, 3), (225, 200, 220), np.uint8),
        np.zeros((4, height, width), np.float32),
    )
    pixels[:, 40:120], values[2, :, 40:120] = (215, 130, 170), 1
    xy = np.mgrid[20 : width - 14 : 36, 20 : height - 14 : 36].reshape(2, -1).T
    xy, marked = xy + rng.integers(-7, 8, xy.shape), rng.random(len(xy)) < 0.3
    for centre, has_cd3 in zip(xy.tolist(), marked, strict=True):
        cv2.circle(pixels, centre, 6, (40, 30, 90) if has_cd3 else (130, 110, 180), -1)
        cv2.circle(values[1], centre, 6, 1, -1)
        cv2.circle(values[0], centre, 6, float(has_cd3), 6)
    values[3] = rng.random((height, width))
    channels = np.dstack([cv2.GaussianBlur(plane, (0, 0), 1) for plane in values]) * (
        900,
        40000,
        5000,
        300,
    )
    return (
        cv2.GaussianBlur(pixels, (0, 0), 1),
        channels.astype(np.uint16),
        np.column_stack([xy + 0.5, marked]),
    )


def write_pair(folder, name, pixels, values, imaged=None):
    (folder / "brightfield").mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(folder / "brightfield" / f"{name}.png"), pixels[..., ::-1])
    write_ome_tiff(
        ArraySlide(values, 0.5, imaged=imaged, channels=CHANNELS),
        folder / "fluorescence" / f"{name}.ome.tif",
    )
