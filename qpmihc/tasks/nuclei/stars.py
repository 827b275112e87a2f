"""Nuclei and cells as star-shaped polygons: a centre, and a radius along each of the same rays.

In this form a whole chunk's cells are grown, parted and measured by a few operations on arrays.
"""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpmihc.core.geometry import Shapes

RAYS = 24
"""A multiple of 4, so that a ray points at each side of the image."""
_ANGLES = np.arange(RAYS) * 2 * np.pi / RAYS
HEADINGS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
"""The x and y of each ray."""

_QUARTER = RAYS // 4
_TURNS = range(1 - _QUARTER, _QUARTER)
"""From a ray to those that are less than a right angle from it."""
_CLEARANCE = 0.02
"""Pixels between a cell and its border, so that rounding in a file makes no overlap."""
_LEAST_RADIUS = 0.1


class Nuclei(NamedTuple):
    """Those of a chunk and of its margin, in the pixels of its view. A pixel's centre is at +0.5."""

    centres: NDArray
    """(nuclei, 2)"""
    radii: NDArray
    """(nuclei, RAYS)"""
    confidence: NDArray
    owned: NDArray[np.bool_]
    """Which of them this chunk reports."""


def polygons(centres: NDArray, radii: NDArray) -> Shapes:
    return np.asarray(
        shapely.polygons(centres[:, None] + radii[..., None] * HEADINGS), dtype=object
    )


def grow_cells(
    centres: NDArray, radii: NDArray, expansion: float, frame: NDArray
) -> tuple[NDArray, NDArray]:
    """The radii of the nuclei, and of cells that reach up to `expansion` pixels further and overlap no other.

    Two neighbours are parted by a straight border, midway between their nuclei. Nuclei that overlap are cut by it
    too, and everything is cut by `frame`, the image's top left and bottom right corners.
    """
    radii = radii.clip(min=_LEAST_RADIUS)
    grown = radii + expansion
    borders = _borders(centres, radii, grown.max(axis=1))
    to_frame = np.column_stack([frame[1] - centres, centres - frame[0]])
    borders[:, ::_QUARTER] = np.minimum(borders[:, ::_QUARTER], to_frame)
    borders -= _CLEARANCE
    for turn in _TURNS:
        grown = np.minimum(grown, np.roll(borders, turn, axis=1) / np.cos(_ANGLES[turn]))
    grown = grown.clip(min=_LEAST_RADIUS)
    return np.minimum(radii, grown), grown


def extents(radii: NDArray) -> NDArray:
    """How far each polygon reaches in the direction of each ray, as a caliper would find."""
    reach = radii.copy()
    for turn in _TURNS:
        np.maximum(reach, np.roll(radii, turn, axis=1) * float(np.cos(_ANGLES[turn])), out=reach)
    return reach


def opposite(by_ray: NDArray) -> NDArray:
    return np.roll(by_ray, RAYS // 2, axis=1)


def _borders(centres: NDArray, radii: NDArray, reach: NDArray) -> NDArray:
    """For each cell and ray, the distance to the nearest border that is square to that ray."""
    first, second = _neighbours(centres, reach)
    forwards = extents(radii.astype(np.float32))
    backwards = opposite(forwards)
    apart = (centres[second] - centres[first]).astype(np.float32) @ HEADINGS.T.astype(np.float32)
    taken = forwards[first] + backwards[second]
    # The border lies across the widest gap between the two nuclei or, if they overlap, where it cuts the least share.
    gaps = apart - taken
    ray = np.maximum(gaps, gaps / taken).argmax(axis=1)
    distance, own, other = (
        apart[np.arange(len(ray)), ray],
        forwards[first, ray],
        backwards[second, ray],
    )
    border = np.where(
        distance > own + other, (distance + own - other) / 2, distance * own / (own + other)
    )

    borders = np.full(radii.size, np.inf, np.float32)
    np.minimum.at(borders, first * RAYS + ray, border)
    np.minimum.at(borders, second * RAYS + (ray + RAYS // 2) % RAYS, distance - border)
    return borders.reshape(radii.shape)


def _neighbours(centres: NDArray, reach: NDArray) -> tuple[NDArray, NDArray]:
    """The pairs of cells that could meet."""
    first, second = KDTree(centres).query_pairs(2 * reach.max(initial=0), output_type="ndarray").T
    meet = np.hypot(*(centres[first] - centres[second]).T) < reach[first] + reach[second]
    return first[meet], second[meet]
