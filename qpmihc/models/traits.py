"""Measure an image's colours, the size of its nuclei and its sharpness, on a bounded sample of its tissue."""

from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, scale
from qpmihc.slides.slide import Patch, Slide, Window

DIRECTIONS = np.column_stack([f(np.arange(16) * np.pi / 8) for f in (np.cos, np.sin)]).astype(np.float32)

_SIDE, _MOST_FIELDS, _LATTICE = 288, 6, 32
_PALE, _STAINED, _CLIPPED = 0.08, 0.25, 0.9
"""Mean optical densities, in natural logarithms. Scanners disagree on the colour of anything darker than the last."""
_TO_DEPTH_AND_TINT = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[1], [2], [6]]) / 3
_BLOB_LEVELS = 0.11 * 1.4 ** np.arange(9)
_BROWN, _DARK = 0.05, 0.5
"""How much more blue than red DAB absorbs at least, and the least mean density of a strong stain."""
_FEWEST_HUES, _FEWEST_BLOBS = 1000, 8


class Traits(NamedTuple):
    """A hue is a point in a plane of optical densities: grey at 0, blue along x and purple along y."""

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
    blurriest: float
    """The sharpness that three quarters of the fields reach."""
    brown_um2: NDArray
    """The area of strong DAB, and the part of it that fills nuclei."""


class _Field(NamedTuple):
    stain_hues: NDArray
    tissue_hues: NDArray
    diameters: NDArray
    sharpness: float
    brown: NDArray


def measure(slide: Slide, area: Geometry, pixel_size_um: float) -> Traits | None:
    """The traits of a few fields spread over the area, or None where they hold next to no stained tissue."""
    patches = [slide.read(window, pixel_size_um) for window in _windows(slide, area, pixel_size_um)]
    patches = [patch for patch in patches if patch.imaged.mean() > 0.1 and min(patch.imaged.shape) > 16]
    if not patches:
        return None
    glass = _glass(patches)
    fields = [field for patch in patches if len((field := _field(patch, glass)).tissue_hues) >= _FEWEST_HUES]
    if sum(len(field.stain_hues) for field in fields) < _FEWEST_HUES / 5:
        return None
    sharpness = [field.sharpness for field in fields]
    stained = [field.stain_hues for field in fields if len(field.stain_hues)]
    reaches = np.array([np.percentile(DIRECTIONS @ hues.T, 99.8, axis=1) for hues in stained])
    widths = reaches + np.roll(reaches, len(DIRECTIONS) // 2, axis=1)
    return Traits(
        # Medians over the fields, so that ink on one or two of them counts for nothing.
        np.median([np.percentile(DIRECTIONS @ field.tissue_hues[::8].T, 90, axis=1) for field in fields], axis=0),
        reaches.max(axis=0),
        np.median([np.median(field.tissue_hues[::8], axis=0) for field in fields], axis=0),
        float(np.median(widths.min(axis=1))),
        _typical(np.concatenate([field.diameters for field in fields])) * pixel_size_um,
        float(np.median(sharpness)),
        float(np.percentile(sharpness, 25)),
        np.sum([field.brown for field in fields], axis=0) * pixel_size_um**2,
    )


def _typical(diameters: NDArray) -> NDArray:
    if len(diameters) < _FEWEST_BLOBS:
        return np.full(2, np.nan)
    octaves = np.arange(1.5, 5, 0.02)
    # Weighted, or specks of chromogen would outvote the nuclei.
    votes = np.exp(-0.5 * ((octaves[:, None] - np.log2(diameters)) / 0.3) ** 2) @ (diameters**1.5 * (diameters < 32))
    return np.array(
        [2 ** octaves[votes.argmax()], np.quantile(diameters, 0.5, weights=diameters, method="inverted_cdf")]
    )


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
    if len(centres) < min(len(lattice) / 2, _MOST_FIELDS):  # Scattered fragments slip through the lattice.
        largest = sorted(shapely.get_parts(on_grid), key=shapely.area, reverse=True)[: _MOST_FIELDS - len(centres)]
        centres = np.vstack([centres, shapely.get_coordinates(shapely.point_on_surface(largest))])
    chosen = np.unique(np.linspace(0, len(centres), 2 * _MOST_FIELDS + 1)[1::2].astype(int))
    width, height = (int(size / step) for size, step in zip(slide.size, downsample, strict=True))
    corners = np.clip(centres[chosen] - _SIDE / 2, 0, [max(width - _SIDE, 0), max(height - _SIDE, 0)]).astype(int)
    sides = max(min(width, _SIDE), 1), max(min(height, _SIDE), 1)
    return [Window(x, y, *sides) for x, y in np.unique(corners, axis=0).tolist()]


def _glass(patches: list[Patch]) -> NDArray[np.float32]:
    """The colour of the brightest pixels, which takes the white balance out of every hue."""
    pixels = np.vstack([patch.pixels[::3, ::3][patch.imaged[::3, ::3]] for patch in patches])
    brightness = pixels @ np.ones(3, np.float32)
    return pixels[brightness >= np.percentile(brightness, 99)].mean(0, dtype=np.float32)


def _field(patch: Patch, glass: NDArray[np.float32]) -> _Field:
    density_of = np.log((glass + 8) / np.arange(8, 264, dtype=np.float32)[:, None])
    density = cv2.LUT(patch.pixels, density_of[None])
    density[~patch.imaged] = 0
    grey = cv2.transform(density, _TO_DEPTH_AND_TINT[:1])
    coarse = cv2.transform(cv2.resize(density, None, fx=0.5, fy=0.5), _TO_DEPTH_AND_TINT).reshape(-1, 3)
    tissue = coarse.compress((coarse[:, 0] > _PALE) & (coarse[:, 0] < _CLIPPED), axis=0)
    hues = tissue[:, 1:] / tissue[:, :1]
    smooth = cv2.GaussianBlur(grey, (0, 0), 0.7)
    brown = (cv2.GaussianBlur(density[..., 2] - density[..., 0], (0, 0), 1) > _BROWN) & (smooth > _DARK)
    return _Field(
        hues.compress(tissue[:, 0] > _STAINED, axis=0),
        hues,
        _diameters(smooth),
        _sharpness(np.exp(-grey)),
        np.array([brown.sum(), (brown & _solid_nuclei(smooth)).sum()]),
    )


def _diameters(density: NDArray) -> NDArray[np.float64]:
    """Outline the image at many densities and keep what is round: unlike a filter, this favours no size."""
    masks = ((density > level).view(np.uint8) for level in _BLOB_LEVELS)
    rings = [ring for mask in masks for ring in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]]
    # Holes wind the other way: fat and lumens are round too.
    blobs = [cv2.moments(ring) for ring in rings if 6 <= len(ring) <= 160 and cv2.contourArea(ring, True) < -2]
    area, spread = np.reshape([(blob["m00"], blob["mu20"] + blob["mu02"]) for blob in blobs], (-1, 2)).T
    return 2 * np.sqrt(area[area**2 > 0.9 * 2 * np.pi * spread] / np.pi) + 1


def _solid_nuclei(density: NDArray) -> NDArray[np.bool_]:
    """Dark convex things of a nucleus's size that are darkest in the middle, as a stained membrane never is."""
    found = np.zeros(density.shape, np.uint8)
    for level in _BLOB_LEVELS[4:]:
        for ring in cv2.findContours((density > level).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            if not 16 <= len(ring) <= 70:
                continue
            if -cv2.contourArea(ring, True) > max(25, 0.92 * cv2.contourArea(cv2.convexHull(ring))):
                centre = ring.mean(axis=0)
                x, y = np.rint(centre + (ring - centre) * [[0.2], [0.65]]).astype(int).T
                middle, rim = density[y, x].mean(axis=1)
                if middle > rim:
                    cv2.drawContours(found, [ring], 0, (1,), cv2.FILLED)
    return found > 0


def _sharpness(light: NDArray) -> float:
    fine, middle, coarse = (cv2.GaussianBlur(light, (0, 0), sigma) for sigma in (0.7, 1.4, 2.8))
    return cv2.norm(fine, middle) / max(cv2.norm(middle, coarse), 1e-6)
