"""A bounded sample of an image's tissue, and what it shows: colours, the size of nuclei, sharpness, where DAB lies."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, scale
from qpmihc.slides.slide import Patch, Slide, Window
from qpmihc.slides.unreadable import optical_density

_ANGLES = np.arange(16) * np.pi / 8
DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
"""In the plane of hues, which has grey at 0, blue along x and purple along y."""

_SIDE, _MOST_WINDOWS, _LATTICE = 288, 6, 32
_PALE, _STAINED, _CLIPPED = 0.08, 0.25, 0.9
"""Mean optical densities, in natural logarithms. Scanners disagree on the colour of anything darker than the last."""
_TO_DEPTH_AND_TINT = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[1], [2], [6]]) / 3
_BLOB_LEVELS, _DAB_LEVELS = 0.11 * 1.4 ** np.arange(9), 0.35 * 1.2 ** np.arange(13)
_BROWN, _DARK, _BLACK = 0.05, 0.5, 1.5
"""How much more blue than red DAB absorbs; the mean density of a strong stain, and of one too dark to have a hue."""
_FEWEST_HUES, _FEWEST_BLOBS = 1000, 8


class Dab(NamedTuple):
    """Where the strong brown stain lies."""

    area_um2: float
    in_nuclei_um2: float
    """The part of it that fills solid bodies of a nucleus's size."""
    nuclei: float
    """How many those are."""
    enclosed_um2: float
    """The paler bodies of that size that it surrounds, as a stained membrane or cytoplasm does its nucleus."""


class Sample(NamedTuple):
    windows: list[Window]
    """Those that held tissue, on the grid of the sample's pixel size."""
    bulk: NDArray
    """How far nine tenths of the tissue's hues reach in each of `DIRECTIONS`."""
    palette: NDArray
    """How far its rarest stains reach."""
    ground: NDArray
    """The median hue."""
    breadth: float
    """The least width of the stained pixels' hues. Mixtures of two stains lie on a line, on any scanner."""
    diameters_um: NDArray
    """The commonest and the middle size of round, dark things. NaN where there are too few."""
    sharpness: float
    """Fine detail over coarser detail: about 0.65 in focus, and 0.25 with no detail left."""
    dab: Dab
    light: NDArray
    """The red, green and blue of the brightest pixels."""


class _Reading(NamedTuple):
    """Of one window."""

    stain_hues: NDArray
    tissue_hues: NDArray
    diameters: NDArray
    sharpness: float
    dab: Dab


def take_sample(
    slide: Slide, area: Geometry, pixel_size_um: float, hidden: Geometry | None = None
) -> Sample | None:
    """Measure up to six windows spread over an area of an RGB slide, read at this pixel size.

    `area` and `hidden`, which is not looked at, are in the slide's pixels. Returns None where the windows hold next to
    no stained tissue.
    """
    patches = {
        window: read_visible(slide, window, pixel_size_um, hidden)
        for window in _windows(slide, area, pixel_size_um)
    }
    patches = {
        window: patch
        for window, patch in patches.items()
        if patch.imaged.mean() > 0.1 and min(patch.imaged.shape) > 16
    }
    if not patches:
        return None
    glass = _glass(list(patches.values()))
    by_window = {window: _reading(patch, glass, pixel_size_um) for window, patch in patches.items()}
    windows = [
        window for window, reading in by_window.items() if len(reading.tissue_hues) >= _FEWEST_HUES
    ]
    readings = [by_window[window] for window in windows]
    stained = [reading.stain_hues for reading in readings if len(reading.stain_hues)]
    if sum(map(len, stained)) < _FEWEST_HUES / 5:
        return None

    tissue = [reading.tissue_hues[::8] for reading in readings]
    reaches = np.array([np.percentile(DIRECTIONS @ hues.T, 99.8, axis=1) for hues in stained])
    widths = reaches + np.roll(reaches, len(DIRECTIONS) // 2, axis=1)
    # Medians over the windows, so that dirt on one or two of them counts for nothing.
    return Sample(
        windows=windows,
        bulk=np.median([np.percentile(DIRECTIONS @ hues.T, 90, axis=1) for hues in tissue], axis=0),
        palette=reaches.max(axis=0),
        ground=np.median([np.median(hues, axis=0) for hues in tissue], axis=0),
        breadth=float(np.median(widths.min(axis=1))),
        diameters_um=_typical(np.concatenate([reading.diameters for reading in readings]))
        * pixel_size_um,
        sharpness=float(np.median([reading.sharpness for reading in readings])),
        dab=Dab(*np.sum([reading.dab for reading in readings], axis=0)),
        light=glass,
    )


def read_visible(
    slide: Slide, window: Window, pixel_size_um: float, hidden: Geometry | None
) -> Patch:
    """Read a window of an RGB slide as if what is `hidden` had not been imaged."""
    pixels, imaged = slide.read(window, pixel_size_um)
    if hidden is None or hidden.is_empty:
        return Patch(pixels, imaged)
    across, down = slide.downsample(pixel_size_um)
    rows, columns = np.ogrid[
        window.y : window.y + window.height, window.x : window.x + window.width
    ]
    shapely.prepare(hidden)
    visible = imaged & ~shapely.contains_xy(hidden, (columns + 0.5) * across, (rows + 0.5) * down)
    return Patch(np.where(visible[..., None], pixels, np.uint8(255)), visible)


def _windows(slide: Slide, area: Geometry, pixel_size_um: float) -> list[Window]:
    if area.is_empty:
        return []
    downsample = slide.downsample(pixel_size_um)
    on_grid = scale(area, (1 / downsample[0], 1 / downsample[1]))
    low, high = np.reshape(on_grid.bounds, (2, 2))
    steps = np.clip(np.rint((high - low) / _SIDE), 1, _LATTICE)
    lattice = np.mgrid[: steps[0], : steps[1]].reshape(2, -1).T
    centres = low + (lattice + 0.5) * (high - low) / steps
    centres = centres[shapely.contains_xy(on_grid, centres)]
    if len(centres) < min(
        len(lattice) / 2, _MOST_WINDOWS
    ):  # Scattered fragments slip through the lattice.
        largest = sorted(shapely.get_parts(on_grid), key=shapely.area, reverse=True)[
            : _MOST_WINDOWS - len(centres)
        ]
        centres = np.vstack([centres, shapely.get_coordinates(shapely.point_on_surface(largest))])
    chosen = np.unique(np.linspace(0, len(centres), 2 * _MOST_WINDOWS + 1)[1::2].astype(int))

    size = np.divide(slide.size, downsample).astype(int)
    sides = size.clip(1, _SIDE)
    corners = np.clip(centres[chosen] - _SIDE / 2, 0, (size - _SIDE).clip(min=0)).astype(int)
    return [Window(x, y, *sides.tolist()) for x, y in np.unique(corners, axis=0).tolist()]


def _glass(patches: list[Patch]) -> NDArray[np.float32]:
    """The colour of the brightest pixels, which takes the white balance out of every hue."""
    pixels = np.vstack([patch.pixels[::3, ::3][patch.imaged[::3, ::3]] for patch in patches])
    brightness = pixels @ np.ones(3, np.float32)
    return pixels[brightness >= np.percentile(brightness, 99)].mean(0, dtype=np.float32)


def _reading(patch: Patch, glass: NDArray[np.float32], pixel_size_um: float) -> _Reading:
    density = optical_density(patch.pixels, glass)
    density[~patch.imaged] = 0
    grey = cv2.transform(density, _TO_DEPTH_AND_TINT[:1])
    smooth = cv2.GaussianBlur(grey, (0, 0), 0.7)
    brownness = cv2.GaussianBlur(density[..., 2] - density[..., 0], (0, 0), 1)

    coarse = cv2.transform(cv2.resize(density, None, fx=0.5, fy=0.5), _TO_DEPTH_AND_TINT).reshape(
        -1, 3
    )
    tissue = coarse.compress((coarse[:, 0] > _PALE) & (coarse[:, 0] < _CLIPPED), axis=0)
    hues = tissue[:, 1:] / tissue[:, :1]
    return _Reading(
        stain_hues=hues.compress(tissue[:, 0] > _STAINED, axis=0),
        tissue_hues=hues,
        diameters=_diameters(smooth),
        sharpness=_sharpness(np.exp(-grey)),
        dab=_dab(smooth, brownness, pixel_size_um),
    )


def _rings(
    density: NDArray, levels: NDArray, shortest: int, longest: int
) -> Iterator[tuple[NDArray, float]]:
    """The outlines of the image at each density, with their areas in pixels. A hole's area is negative."""
    for level in levels:
        for ring in cv2.findContours(
            (density > level).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
        )[0]:
            if shortest <= len(ring) <= longest:
                yield ring, -cv2.contourArea(ring, oriented=True)


def _diameters(density: NDArray) -> NDArray[np.float64]:
    """Of the dark things that are round at any density, in pixels. Unlike a filter, this favours no size."""
    blobs = [cv2.moments(ring) for ring, area in _rings(density, _BLOB_LEVELS, 6, 160) if area > 2]
    area, spread = np.reshape(
        [(blob["m00"], blob["mu20"] + blob["mu02"]) for blob in blobs], (-1, 2)
    ).T
    is_round = area**2 > 0.9 * 2 * np.pi * spread
    return 2 * np.sqrt(area[is_round] / np.pi) + 1


def _typical(diameters: NDArray) -> NDArray:
    """The commonest and the middle diameter. They are weighted, or specks of chromogen would outvote the nuclei."""
    if len(diameters) < _FEWEST_BLOBS:
        return np.full(2, np.nan)
    octaves = np.arange(1.5, 5, 0.02)
    nearness = np.exp(-0.5 * ((octaves[:, None] - np.log2(diameters)) / 0.3) ** 2)
    votes = nearness @ (diameters**1.5 * (diameters < 32))
    middle = np.quantile(diameters, 0.5, weights=diameters, method="inverted_cdf")
    return np.array([2 ** octaves[votes.argmax()], middle])


def _dab(density: NDArray, brownness: NDArray, pixel_size_um: float) -> Dab:
    is_dab = ((brownness > _BROWN) & (density > _DARK)) | (
        (brownness > -_BROWN) & (density > _BLACK)
    )
    solid, enclosed = np.zeros((2, *density.shape), np.uint8)
    for ring, area in _rings(density, _DAB_LEVELS if is_dab.any() else np.empty(0), 16, 90):
        if not 25 < abs(area) < 400:
            continue
        convexity = abs(area) / cv2.contourArea(cv2.convexHull(ring))
        if area > 0 and convexity > 0.93 and _is_filled(ring, density):
            cv2.drawContours(solid, [ring], 0, (1,), cv2.FILLED)
        elif area < 0 and convexity > 0.9 and is_dab[ring[:, 0, 1], ring[:, 0, 0]].mean() > 0.7:
            cv2.drawContours(enclosed, [ring], 0, (1,), cv2.FILLED)
    solid &= is_dab
    pixel_um2, count = pixel_size_um**2, cv2.connectedComponents(solid)[0] - 1
    return Dab(is_dab.sum() * pixel_um2, solid.sum() * pixel_um2, count, enclosed.sum() * pixel_um2)


def _is_filled(ring: NDArray, density: NDArray) -> bool:
    """Whether a body is as dark in the middle as towards its rim, which a stained membrane never is."""
    centre = ring.mean(axis=0)
    x, y = np.rint(centre + (ring - centre) * [[0.2], [0.65]]).astype(int).T
    middle, rim = density[y, x].mean(axis=1)
    return bool(middle > 0.98 * rim)


def _sharpness(light: NDArray) -> float:
    fine, middle, coarse = (cv2.GaussianBlur(light, (0, 0), sigma) for sigma in (0.7, 1.4, 2.8))
    return cv2.norm(fine, middle) / max(cv2.norm(middle, coarse), 1e-6)
