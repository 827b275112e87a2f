"""The true area of each band of distance from the target, within the tissue.

A buffer of a ragged nest takes minutes, and a distance map is off by a share of its pixel. So the tissue is cut into
squares. One that lies in a single band counts whole, and any other by its centre, which is unbiased. Those others are
quartered until the error left in each band is small.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.outline import SKEW, Outline, Points

_STANDARD_ERROR = 0.0015
_SMALLEST_BAND_UM2 = 10_000.0
"""A smaller band is measured to the same absolute precision as one of this area."""
_VARIANCE_OF_A_CUT_SQUARE = 0.06
"""In squares². Counting lattice points in a figure has a variance of 0.073 × perimeter × pitch³ (Matheron)."""
_FIRST_SQUARES = 1000
_SHORE_STEP_UM = 3.0


@dataclass(frozen=True)
class Split:
    """Tissue, and the target that divides it."""

    tissue: Outline
    tissue_um2: float
    target: Outline
    target_um2: float
    """The part of the target that lies in the tissue."""
    edge: Outline
    """What distances are measured to: the target's outline in short edges, less where a region's border cut it."""


def band_counts(signed_um: NDArray[np.float64], edges_um: NDArray[np.float64]) -> NDArray[np.intp]:
    """How many values lie in each band [a, b). The first and the last band are open-ended."""
    return np.bincount(
        np.searchsorted(edges_um, signed_um, side="right"), minlength=len(edges_um) + 1
    )


def band_areas(split: Split, edges_um: NDArray[np.float64]) -> NDArray[np.float64]:
    """The area in µm² of each band of `band_counts`, whose edges include 0. They add up to the tissue's area."""
    areas = np.zeros(len(edges_um) + 1)
    inside = np.append(edges_um <= 0, False)
    totals = np.where(inside, split.target_um2, max(split.tissue_um2 - split.target_um2, 0))
    if split.tissue_um2 > 0 and len(split.edge.vertices):
        areas = _sample(split, edges_um, totals)
    for side, open_end in ((inside, 0), (~inside, -1)):
        total = totals[open_end]
        if areas[open_end] >= areas[side].sum() / 2:
            areas[open_end] = max(total - (areas[side].sum() - areas[open_end]), 0)
        if areas[side].any():
            areas[side] *= total / areas[side].sum()
    return areas


def _sample(split: Split, edges: NDArray, totals: NDArray) -> NDArray[np.float64]:
    areas, whole, unsettled = np.zeros(len(totals)), np.zeros(len(totals)), totals > 0
    squares, shore = _Squares.over(split.tissue), split.tissue.divided(_SHORE_STEP_UM)
    on_shore = np.ones(len(squares.row), bool)
    while len(squares.row):
        size, reach, centres = squares.pitch**2, squares.pitch * 0.5**0.5, squares.centres()
        in_tissue = squares.inside(split.tissue)
        on_shore[on_shore] = shore.has_vertex_within(centres[on_shore], reach + _SHORE_STEP_UM / 2)
        relevant = in_tissue | on_shore
        squares, in_tissue, on_shore = (
            squares.only(relevant),
            in_tissue[relevant],
            on_shore[relevant],
        )
        signed = split.edge.rough_distance(centres[relevant])
        signed[squares.inside(split.target)] *= -1
        first, last = (
            np.searchsorted(edges, signed + side * reach, side="right") for side in (-1, 1)
        )
        is_cut = on_shore | (first < last)
        whole += band_counts(signed[~is_cut], edges) * size
        counted = band_counts(signed[is_cut & in_tissue], edges)
        areas[unsettled] = (whole + counted * size)[unsettled]

        spans = np.bincount(first[is_cut], minlength=len(totals) + 1) - np.bincount(
            last[is_cut] + 1, minlength=len(totals) + 1
        )
        variance = (
            np.minimum(_VARIANCE_OF_A_CUT_SQUARE * np.cumsum(spans)[:-1], counted + 1) * size**2
        )
        unsettled &= ~_is_settled(areas, np.sqrt(variance), totals)
        unsettled_below = np.append(0, np.cumsum(unsettled))
        needed = is_cut & (unsettled_below[last + 1] > unsettled_below[first])
        squares, on_shore = squares.only(needed).quartered(), on_shore[needed].repeat(4)
    return areas


def _is_settled(areas: NDArray, errors: NDArray, totals: NDArray) -> NDArray[np.bool_]:
    settled = errors <= _STANDARD_ERROR * np.maximum(
        areas, np.clip(totals, 100, _SMALLEST_BAND_UM2)
    )
    for open_end in (0, -1):  # where this is most of its side, it is what the other bands leave
        settled[open_end] |= areas[open_end] - 3 * errors[open_end] > 0.6 * totals[open_end]
    return settled


@dataclass(frozen=True)
class _Squares:
    """Some squares of a lattice in the skewed plane."""

    corner: complex
    pitch: float
    size: tuple[int, int]
    row: NDArray[np.intp]
    column: NDArray[np.intp]

    @classmethod
    def over(cls, tissue: Outline) -> "_Squares":
        low, high = tissue.extent(SKEW)
        span = high - low
        pitch = (span.real * span.imag / _FIRST_SQUARES) ** 0.5
        size = int(span.real / pitch) + 1, int(span.imag / pitch) + 1
        return cls(low, pitch, size, *np.indices(size[::-1]).reshape(2, -1))

    def centres(self) -> Points:
        return (self.corner + (self.column + 0.5 + 1j * (self.row + 0.5)) * self.pitch) / SKEW

    def inside(self, outline: Outline) -> NDArray[np.bool_]:
        crossings = outline.scan(
            self.corner + (0.5 + 0.5j) * self.pitch, (self.pitch, self.pitch), self.size, SKEW
        )
        return np.searchsorted(crossings, self.row * self.size[0] + self.column) % 2 == 1

    def only(self, kept: NDArray[np.bool_]) -> "_Squares":
        return replace(self, row=self.row[kept], column=self.column[kept])

    def quartered(self) -> "_Squares":
        row, column = 2 * self.row[:, None] + (0, 0, 1, 1), 2 * self.column[:, None] + (0, 1, 0, 1)
        return _Squares(
            self.corner,
            self.pitch / 2,
            (2 * self.size[0], 2 * self.size[1]),
            row.ravel(),
            column.ravel(),
        )
