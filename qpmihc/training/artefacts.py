"""Synthetic dust, pigment, pen, folds, bubbles and burnt-in graphics: dark things that are not cells."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

_INKS = np.array([(15, 15, 20), (15, 15, 20), (20, 40, 140), (15, 110, 70), (170, 25, 45)])
_BLACK = np.array([12, 12, 12])
_SUBPIXELS = 3


def add_artefact(pixels: NDArray, pixel_size_um: float, rng: Generator) -> tuple[NDArray, NDArray]:
    """A square crop with one kind of artefact, and how far that hides each pixel, from 0 to 1."""
    canvas = np.zeros(pixels.shape[:2], np.uint8)
    draw = (_dust, _dust, _fibre, _pigment, _pen, _bubble, _graphics, _fold)[rng.integers(8)]
    color, opacity, blur_um = draw(canvas, 1 / pixel_size_um, rng)
    cover = cv2.GaussianBlur(canvas / np.float32(255), (0, 0), max(blur_um / pixel_size_um, 0.3))
    if color is None:
        other_layer = np.rot90(pixels, int(rng.integers(1, 4))) / np.float32(235)
        over = pixels * other_layer ** rng.uniform(1, 2) * rng.uniform(0.45, 0.85)
        # The layers of a fold hold real stain, so only what is bare in both is known to be no cell.
        hides = cover * np.where(other_layer.min(axis=2) < 0.6, np.float32(0.3), np.float32(0.9))
    else:
        over, hides = (
            pixels * (1 - opacity) + opacity * (color + rng.uniform(-12, 25) + rng.normal(0, 3, 3)),
            cover,
        )
        hides = hides * np.float32(1 if opacity > 0.9 else 0.9)
    return np.clip(pixels + cover[..., None] * (over - pixels), 0, 255).astype(np.uint8), hides


Look = tuple[NDArray | None, float, float]
"""Colour, opacity and blur in µm."""


def _fill(canvas: NDArray, outline: NDArray) -> None:
    cv2.fillPoly(
        canvas, [np.rint(outline * 2**_SUBPIXELS).astype(np.int32)], (255,), cv2.LINE_AA, _SUBPIXELS
    )


def _grain(centre: NDArray, radius: float, rng: Generator) -> NDArray:
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(5, 12)))
    return centre + radius * rng.uniform(0.5, 1.2, (len(angles), 1)) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )


def _arc(canvas: NDArray, radius: float, width: float, rng: Generator) -> None:
    """Part of a large circle that passes through the crop."""
    rows, columns = np.indices(canvas.shape)
    angle = rng.uniform(0, 2 * np.pi)
    x, y = rng.uniform(0, len(canvas), 2) + radius * np.array([np.cos(angle), np.sin(angle)])
    canvas[:] = 255 * np.clip(
        width / 2 + 0.5 - np.abs(np.hypot(columns - x, rows - y) - radius), 0, 1
    )


def _dust(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    for _ in range(rng.integers(1, 4)):
        _fill(
            canvas,
            _grain(rng.uniform(0, len(canvas), 2), np.exp(rng.uniform(0.7, 3)) * px_per_um, rng),
        )
    return _BLACK, rng.uniform(0.7, 1), rng.choice([0, 0, 0.8, 1.5, 3])


def _fibre(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    _arc(canvas, rng.uniform(25, 200) * px_per_um, rng.uniform(1.5, 10) * px_per_um, rng)
    return _BLACK, rng.uniform(0.6, 1), rng.uniform(0, 2)


def _pigment(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    centre, spread = rng.uniform(0, len(canvas), 2), rng.uniform(2, 9, 2) * px_per_um
    for place in rng.normal(centre, spread, (rng.integers(8, 70), 2)):
        _fill(canvas, _grain(place, rng.uniform(0.4, 1.8) * px_per_um, rng))
    return _BLACK - 6, 1.0, 0.0


def _pen(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    _arc(canvas, 400 * px_per_um, rng.uniform(25, 200) * px_per_um, rng)
    texture = cv2.resize(
        rng.uniform(rng.uniform(0.5, 1), 1, (rng.integers(3, 24),) * 2), canvas.shape
    )
    canvas[:] = canvas * texture
    return rng.choice(_INKS), rng.uniform(0.6, 1), rng.uniform(0.5, 4)


def _bubble(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    _arc(canvas, np.exp(rng.uniform(2.6, 5.5)) * px_per_um, rng.uniform(2, 12) * px_per_um, rng)
    return _BLACK + 20, rng.uniform(0.5, 0.95), rng.uniform(0.5, 2.5)


def _graphics(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    """A scale bar with its label, or the edge of an eyepiece's field."""
    if rng.random() < 0.3:
        side = np.tensordot(
            rng.normal(size=2), np.indices(canvas.shape) - rng.uniform(0, len(canvas)), 1
        )
        canvas[side > 0] = 255
        return _BLACK - 12, 1.0, rng.uniform(0, 4)
    x, y = (
        rng.integers(-len(canvas) // 4, len(canvas) * 3 // 4),
        rng.integers(len(canvas) // 4, len(canvas)),
    )
    cv2.rectangle(
        canvas,
        (int(x), int(y), int(rng.integers(30, 120)), int(rng.integers(2, 12))),
        (255,),
        cv2.FILLED,
    )
    text = f"{rng.choice([10, 20, 25, 50, 68, 100, 200])} um"
    cv2.putText(
        canvas,
        text,
        (int(x), int(y) - 4),
        cv2.FONT_HERSHEY_SIMPLEX,
        rng.uniform(0.3, 1.1),
        (255,),
        int(rng.integers(1, 4)),
        cv2.LINE_AA,
    )
    return (_BLACK - 12 if rng.random() < 0.7 else _BLACK + 243), 1.0, 0.0


def _fold(canvas: NDArray, px_per_um: float, rng: Generator) -> Look:
    _arc(canvas, 300 * px_per_um, rng.uniform(8, 50) * px_per_um, rng)
    return None, 1.0, rng.uniform(0.3, 1.5)
