"""Crops as other stains would show them.

Open sets of nucleus outlines are all H&E. Their tissue is drawn again here as immunohistochemistry:
with a counterstain alone, often a pale one, and with chromogens in, round and between the nuclei.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

# Optical densities in red, green and blue. Haematoxylin and DAB are from Ruifrok and Johnston (2001).
_HAEMATOXYLIN, _SKY_BLUE, _GREY_BLUE = np.array(
    [[0.65, 0.70, 0.29], [0.87, 0.46, 0.12], [0.66, 0.62, 0.43]]
)
_DAB, _DARK_DAB, _ORANGE_DAB = np.array(
    [[0.25, 0.57, 0.78], [0.45, 0.60, 0.66], [0.18, 0.45, 0.88]]
)
_GREY, _STRAW = np.array([[0.63, 0.65, 0.43], [0.52, 0.58, 0.62]])
"""Of red blood cells, which take up little of any stain."""
_OTHER_CHROMOGENS = np.array(
    [
        [0.15, 0.85, 0.50],
        [0.48, 0.83, 0.27],
        [0.85, 0.38, 0.36],
        [0.20, 0.26, 0.94],
        [0.58, 0.58, 0.58],
    ]
)
"""Red, purple, teal, yellow and black."""
_STAINS = np.array([_HAEMATOXYLIN, _DAB, [0.71, -0.42, 0.56]])
_UNMIX = np.linalg.inv(_STAINS)
_DENSITIES = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)

_REDRAWN_SHARE, _REDRAWN_SHARE_UNOUTLINED = 0.5, 0.25
_DIM_SHARE = 0.2


class Anatomy(NamedTuple):
    """Where a crop's outlined nuclei are."""

    cover: NDArray
    """The share of each pixel that is nucleus."""
    owner: NDArray[np.int32]
    """The number of the nearest nucleus."""
    gap: NDArray
    """Pixels to the nearest outline, from outside."""


class Exposure(NamedTuple):
    """An image's own levels, in optical density."""

    clear: NDArray
    """Of its palest parts, in each colour."""
    nuclear: float
    """Of its typical nucleus in red, beyond `clear`."""


def exposure_of(pixels: NDArray, in_nuclei: NDArray) -> Exposure:
    """From (n, 3) pixels of a whole image, and those that lie in its nuclei."""
    clear = _DENSITIES[np.percentile(pixels, 99, axis=0).astype(int)]
    nuclear = np.median(_DENSITIES[in_nuclei[:, 0]]) - clear[0] if len(in_nuclei) else 1.0
    return Exposure(clear, max(float(nuclear), 0.2))


def restained(
    pixels: NDArray, exposure: Exposure, anatomy: Anatomy | None, rng: Generator
) -> NDArray[np.uint8]:
    """8-bit RGB in another stain and another light. With no anatomy, no chromogen is added."""
    density = cv2.LUT(pixels, _DENSITIES)
    if rng.random() >= (_REDRAWN_SHARE if anatomy else _REDRAWN_SHARE_UNOUTLINED):
        return _lit(_shifted(density - exposure.clear.min(), rng), rng)
    amounts, colors = zip(
        *_as_ihc((density - exposure.clear).clip(0), exposure, anatomy, rng), strict=True
    )
    return _lit(np.stack(amounts, axis=-1, dtype=np.float32) @ np.array(colors, np.float32), rng)


def _as_ihc(
    density: NDArray, exposure: Exposure, anatomy: Anatomy | None, rng: Generator
) -> list[tuple[NDArray, NDArray]]:
    """The amount and colour of each stain."""
    # Haematoxylin absorbs red and eosin hardly does, so red shows what a counterstain alone would.
    chromatin = density[..., 0] / exposure.nuclear
    tissue = density[..., 1] / (density[..., 1].mean() + 0.1)
    strength = _log_uniform(0.16, 1.2, rng)
    counterstain, layers = strength * _counterstain(chromatin, tissue, anatomy, rng), []
    if rng.random() < 0.3:
        layers.append((_haze(tissue, rng), _chromogen(rng)))
    if anatomy and rng.random() < 0.3:
        red_cells = _discs(anatomy, 24, (4, 7), rng)
        counterstain *= 1 - 0.8 * red_cells
        rim = rng.uniform(0, 1) * (red_cells - _blurred(red_cells, 1.5)).clip(0)
        layers.append(
            (
                strength * rng.uniform(0.15, 0.5) * (red_cells + 2 * rim),
                _between(_GREY, _STRAW, rng),
            )
        )
    marker_kind = rng.random()  # mostly one kind or the other, seldom both
    if anatomy and marker_kind < 0.53:
        marker, is_positive = _in_nuclei(chromatin, anatomy, rng)
        layers.append((marker, _chromogen(rng)))
        # A chromogen often keeps haematoxylin out, so that a positive nucleus has no blue at all.
        counterstain *= 1 - min(1, rng.uniform(0, 1.5)) * is_positive
    if anatomy and 0.5 < marker_kind < 0.92:
        pattern = _in_sheets if rng.random() < 0.4 else _round_nuclei
        layers.append((pattern(tissue, anatomy, rng), _chromogen(rng)))
    return [
        *layers,
        (counterstain, _between(rng.choice([_HAEMATOXYLIN, _GREY_BLUE]), _SKY_BLUE, rng)),
    ]


def _shifted(density: NDArray, rng: Generator) -> NDArray:
    """The same stains, stronger or weaker and a little off in colour."""
    strength = np.exp(rng.uniform(-0.5, 0.3) + rng.uniform(-0.25, 0.25, 3))
    mix = (_UNMIX * strength) @ (_STAINS + rng.normal(0, 0.04, (3, 3)))
    return cv2.transform(density, mix.T)


def _counterstain(
    chromatin: NDArray, tissue: NDArray, anatomy: Anatomy | None, rng: Generator
) -> NDArray:
    amount = chromatin ** rng.uniform(0.7, 1.5) + rng.uniform(0, 0.25) * tissue
    if anatomy:
        nuclei = _blurred(anatomy.cover, 1.0)
        # Without eosin the cytoplasm is paler, and antigen retrieval leaves some nuclei faint.
        faded = _for_each(anatomy, rng.uniform(0.6, 1.15, 64))
        amount *= nuclei * faded + (1 - nuclei) * rng.uniform(0.45, 0.9)
    return amount


def _in_nuclei(chromatin: NDArray, anatomy: Anatomy, rng: Generator) -> tuple[NDArray, NDArray]:
    """A nuclear marker, from a blush to black, smooth or speckled; and the nuclei that have it."""
    shape = chromatin.shape
    is_positive = _for_each(anatomy, rng.random(64) < rng.uniform(0.1, 1.05)) * anatomy.cover
    strengths = _log_uniform(0.4, 4, rng) * np.exp(rng.normal(0, rng.uniform(0.3, 0.9), 64))
    grain = rng.uniform(0, 0.45) * _noise(shape, rng.uniform(2, 4), rng) + rng.uniform(
        0, 0.45
    ) * _noise(shape, 8, rng)
    texture = (chromatin.clip(0, 2) + 0.1) ** rng.uniform(0.2, 1.2) * np.exp(grain)
    if rng.random() < 0.4:  # dark nucleoli, as Ki-67 shows them
        texture *= 1 + rng.uniform(1, 4) * (_noise(shape, rng.uniform(2, 4), rng) - 1).clip(0, 1)
    amount = _blurred(
        _for_each(anatomy, strengths.clip(0.2)) * is_positive * texture, _log_uniform(0.5, 1.5, rng)
    )
    return amount + rng.uniform(0, 0.3) * _blurred(amount, 2.5), _blurred(is_positive, 1.0)


def _round_nuclei(tissue: NDArray, anatomy: Anatomy, rng: Generator) -> NDArray:
    """A marker of membrane or cytoplasm, which also lies over the nucleus in a section's depth."""
    shape = tissue.shape
    widths = _log_uniform(1.5, 9, rng) * rng.uniform(0.6, 1.4, 64)
    edge = _for_each(anatomy, widths) * np.exp(0.45 * _noise(shape, 12, rng))
    cell = (edge - anatomy.gap).clip(0, 1)
    owner = anatomy.owner.astype(np.float32)
    seam = cv2.dilate(owner, np.ones((2, 2))) != cv2.erode(owner, np.ones((2, 2)))
    membrane = np.maximum(
        (1 - np.abs(edge - anatomy.gap) / rng.uniform(1, 3.5)).clip(0), seam * cell
    )
    amount = rng.uniform(0.1, 1) * membrane + _log_uniform(0.08, 0.8, rng) * cell * (
        0.4 + 0.6 * tissue
    )
    amount *= 1 - rng.uniform(0.4, 1) * _blurred(anatomy.cover, 1.0)
    amount *= _for_each(
        anatomy, rng.uniform(0.4, 1.3, 64) * (rng.random(64) < rng.uniform(0.15, 1.2))
    )
    if rng.random() < 0.5:  # the ends of cells whose nuclei lie in another section
        ends = _discs(anatomy, 10, (2, 6), rng)
        amount = np.maximum(amount, ends - rng.uniform(0.4, 0.9) * cv2.erode(ends, np.ones((4, 4))))
    beads = np.exp(rng.uniform(0.15, 0.6) * _noise(shape, 6, rng) + 0.2 * _noise(shape, 2, rng))
    return _blurred(_log_uniform(0.7, 5, rng) * amount * beads, rng.uniform(0.6, 1.2))


def _in_sheets(tissue: NDArray, anatomy: Anatomy, rng: Generator) -> NDArray:
    """A marker that fills whole cells, up to black, and leaves their nuclei as paler holes."""
    shape = tissue.shape
    edge = _for_each(anatomy, rng.uniform(3, 12) * rng.uniform(0.7, 1.3, 64)) * np.exp(
        0.25 * _noise(shape, 8, rng)
    )
    cells = (edge - anatomy.gap).clip(0, 1) * _for_each(
        anatomy, rng.random(64) < rng.uniform(0.2, 1.4)
    )
    ragged = _blurred(anatomy.cover, rng.uniform(1, 2)) + 0.12 * _noise(shape, 4, rng)
    holes = ((ragged - rng.uniform(0.3, 0.55)) / 0.4).clip(0, 1) * _for_each(
        anatomy, rng.uniform(0.6, 1.15, 64)
    )
    grain = np.exp(rng.uniform(0.1, 0.4) * _noise(shape, 5, rng)) * (0.6 + 0.4 * tissue.clip(0, 2))
    return _blurred(
        rng.uniform(1.5, 5) * cells * (1 - holes).clip(0.02) * grain, rng.uniform(0.6, 1.1)
    )


def _discs(
    anatomy: Anatomy, most: int, radii: tuple[int, int], rng: Generator
) -> NDArray[np.float32]:
    """A loose cluster of ovals between the nuclei, with radii in pixels."""
    side = len(anatomy.gap)
    canvas = np.zeros((side, side), np.uint8)
    places = (
        rng.normal(rng.uniform(0, side, 2), rng.uniform(8, 40), (rng.integers(2, most), 2)) % side
    )
    for x, y in places.astype(int).tolist():
        axes = rng.integers(*radii, size=2, endpoint=True).tolist()
        if anatomy.gap[y, x] > 0.8 * max(axes):
            cv2.ellipse(
                canvas,
                (x, y),
                axes,
                rng.uniform(0, 180),
                0,
                360,
                (int(rng.integers(170, 256)),),
                cv2.FILLED,
            )
    return _blurred(canvas / np.float32(255), 0.7)


def _haze(tissue: NDArray, rng: Generator) -> NDArray:
    """Stain that belongs to no nucleus: an even tint, or patches and shreds."""
    patches = (_noise(tissue.shape, _log_uniform(4, 40, rng), rng) - rng.uniform(-1.5, 0.3)).clip(
        0, 1.5
    )
    return (
        _log_uniform(0.04, 0.6, rng) * tissue * patches * np.exp(0.3 * _noise(tissue.shape, 2, rng))
    )


def _chromogen(rng: Generator) -> NDArray:
    if rng.random() < 0.75:
        return _between(rng.choice([_DAB, _ORANGE_DAB]), _DARK_DAB, rng)
    return _between(rng.choice(_OTHER_CHROMOGENS), _DARK_DAB, rng, most=0.3)


def _lit(density: NDArray, rng: Generator) -> NDArray[np.uint8]:
    """Through a scanner, which may burn out the glass, or a camera with a dim and tinted lamp."""
    is_dim = rng.random() < _DIM_SHARE
    level, tint = (rng.uniform(120, 225), 0.1) if is_dim else (rng.uniform(225, 268), 0.02)
    light, glare = level * np.exp(rng.normal(0, tint, 3)), rng.uniform(-0.05, 0.1)
    saturation = np.exp(rng.uniform(-0.2, 0.35))
    camera = (saturation * np.eye(3) + (1 - saturation) / 3) * (light * (1 - glare))[:, None]
    levels = cv2.transform(cv2.exp(-density), np.column_stack([camera, light * glare]))
    return levels.clip(0, 255).astype(np.uint8)


def _between(one: NDArray, other: NDArray, rng: Generator, most: float = 1.0) -> NDArray:
    return (one + rng.uniform(0, most) * (other - one) + rng.normal(0, 0.04, 3)).clip(0.02)


def _for_each(anatomy: Anatomy, values: NDArray) -> NDArray[np.float32]:
    """A map in which each nucleus, and all that is nearest to it, has one of the values."""
    return values.astype(np.float32).take(anatomy.owner % len(values))


def _noise(shape: tuple[int, ...], grain: float, rng: Generator) -> NDArray:
    coarse = rng.standard_normal([int(side / grain) + 2 for side in shape], np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _blurred(image: NDArray, sigma: float) -> NDArray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _log_uniform(least: float, most: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))
