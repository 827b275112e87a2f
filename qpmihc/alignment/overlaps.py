"""Measure how two neighbouring fields overlap."""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpmihc.alignment.correlation import Correlator, blur, finite, texture, vertex
from qpmihc.slides.slide import Slide, Window

# Heights of a correlation peak, in standard deviations of the surface around it.
CLEAR, FAINT = 6.0, 4.5

_SEARCH = 0.15
"""How far a field may be from its stated place, as a share of its side."""
_SEARCH_SIDE = 512
_NARROWEST = 3
_PEAKS = 8


class Overlap(NamedTuple):
    shifts: NDArray
    """(_PEAKS, 2): where the second field may lie on the first, the likeliest first."""
    heights: NDArray
    has_detail: bool

    @property
    def is_clear(self) -> bool:
        return bool(self.heights[0] > max(CLEAR, 1.25 * self.heights[1]))


def neighbours(corners: NDArray, size: NDArray) -> NDArray[np.int64]:
    """Pairs that share a good part of a side, in the order that reopens the fewest files."""
    pairs = KDTree(corners / size).query_pairs(1, p=np.inf, output_type="ndarray")
    shared = size - np.abs(corners[pairs[:, 1]] - corners[pairs[:, 0]])
    pairs = pairs[(shared.min(axis=1) >= _NARROWEST) & ((shared / size).max(axis=1) > 0.4)]
    return pairs[np.lexsort(pairs.T[::-1])]


def match(first: Slide, second: Slide, step: NDArray) -> Overlap:
    factor = 2 ** max(0, int(np.log2(max(first.size) / _SEARCH_SIDE) + 0.5))
    # A thin overlap would vanish at a reduced scale.
    while factor > 1 and (first.size - np.abs(step)).min() < 12 * factor:
        factor //= 2
    found = _peaks(first, second, step, _SEARCH * np.array(first.size), factor)
    if factor > 1 and found.heights[0] > FAINT:
        exact = _peaks(first, second, found.shifts[0], np.full(2, factor + 1), 1)
        found.shifts[0] = exact.shifts[0] if exact.heights[0] > 0 else found.shifts[0]
    return found


def _peaks(first: Slide, second: Slide, step: NDArray, reach: NDArray, factor: int) -> Overlap:
    (a, a_valid, a_corner, a_detail), (b, b_valid, b_corner, b_detail) = (
        _strip(field, sign * step / factor, reach / factor, factor)
        for field, sign in ((first, 1), (second, -1))
    )
    correlator = Correlator(a, a_valid, b.shape)
    coefficient, count = correlator(b, b_valid)
    y, x = (
        (shift + a_corner[axis] - b_corner[axis]) * factor
        for shift, axis in zip(correlator.shifts, (1, 0), strict=True)
    )
    surface = (coefficient * np.sqrt(count)).astype(np.float32)
    allowed = np.outer(np.abs(y - step[1]) <= reach[1], np.abs(x - step[0]) <= reach[0]) & (
        count >= 100
    )
    noise = max(1.48 * np.median(np.abs(surface[count >= count.max() / 10])), 1.0)
    # The surface wraps round, and a peak at no sideways shift lies on both its first and its last row.
    is_peak = (
        surface
        >= cv2.dilate(np.pad(surface, 2, mode="wrap"), np.ones((5, 5), np.uint8))[2:-2, 2:-2]
    )
    rows, columns = np.nonzero(allowed & is_peak & (surface > 0))
    highest = np.argsort(-surface[rows, columns])[:_PEAKS]
    rows, columns = rows[highest], columns[highest]

    def near(down: int, across: int) -> NDArray:
        return coefficient[(rows + down) % len(y), (columns + across) % len(x)]

    shifts, heights = np.tile(step.astype(float), (_PEAKS, 1)), np.zeros(_PEAKS)
    shifts[: len(rows), 0] = x[columns] + factor * vertex(near(0, -1), near(0, 0), near(0, 1))
    shifts[: len(rows), 1] = y[rows] + factor * vertex(near(-1, 0), near(0, 0), near(1, 0))
    heights[: len(rows)] = surface[rows, columns] / noise
    return Overlap(shifts, heights, a_detail and b_detail)


def _strip(
    field: Slide, step: NDArray, reach: NDArray, factor: int
) -> tuple[NDArray, NDArray, Window, bool]:
    """The texture of the part of a field that its neighbour may cover, its mask, its window, and if it has detail."""
    grid = field.grid((factor, factor))
    (x, y), (across, down) = (
        np.round(step).astype(int).tolist(),
        np.ceil(reach).astype(int).tolist(),
    )
    window = grid.intersection(
        Window(x - across, y - down, grid.width + 2 * across, grid.height + 2 * down)
    )
    window = Window(0, 0, 1, 1) if window.is_empty else window
    pixels, imaged = field.read_scaled(window, (factor, factor))
    if not imaged.any():
        return np.zeros(imaged.shape, np.float32), imaged, window, False
    values = reduce(np.add, np.moveaxis(finite(pixels), 2, 0))
    found = texture(values, imaged, 3.0)
    return found, imaged, window, _has_detail(values)


def _has_detail(values: NDArray) -> bool:
    """Whether most of a strip holds more than noise, which fades with smoothing as detail does not."""
    fine, middle, coarse = (blur(values, sigma) for sigma in (0.7, 1.5, 4))
    return bool(
        np.median(np.abs(middle - coarse))
        > 0.8 * np.median(np.abs(fine - middle))
        > 1e-4 * np.abs(fine).max()
    )
