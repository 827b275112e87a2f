"""The true area of each band of distance from the target, within the tissue.

A buffer of a ragged nest takes minutes, and a distance map is off by a share of its pixel. So exact distances are taken
at the points of a lattice, which is halved until each band is sampled finely enough. A square of the lattice is
divided only if it could hold part of a band that is not yet settled.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.outline import SKEW, Outline, Points

_STANDARD_ERROR = 0.0015
_SMALLEST_BAND_UM2 = 5000.0
"""A smaller band is measured to the same absolute precision as one of this area."""
_SMOOTH_PITCH = 0.35
"""In band widths. On a lattice this fine, a sample can be shared between bands as if their edge were straight."""
_LEAST_RAGGEDNESS = 0.01
"""µm of the tissue's outline in a µm² of band. A band may have more than its share."""
_FIRST_SAMPLES = 1000
_SHORE_STEP_UM = 4.0
_OPEN_BAND_UM = 10.0
"""The width that an open-ended band is sampled as if it had."""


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
    return np.bincount(np.searchsorted(edges_um, signed_um, side="right"), minlength=len(edges_um) + 1)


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
    lows, highs = np.append(-np.inf, edges), np.append(edges, np.inf)
    widths = np.array([_OPEN_BAND_UM, *np.diff(edges), _OPEN_BAND_UM])
    areas, unsettled = np.zeros(len(lows)), totals > 0
    squares = _Squares.over(split.tissue, _SMOOTH_PITCH * widths.min())
    shore = split.tissue.divided(_SHORE_STEP_UM)
    raggedness = max(shore.length / split.tissue_um2, _LEAST_RAGGEDNESS)
    while len(squares.row):
        pitch, in_tissue = squares.pitch, squares.inside(split.tissue)
        relevant = in_tissue.copy()
        relevant[~in_tissue] = shore.has_vertex_within(squares.centres()[~in_tissue], pitch + _SHORE_STEP_UM / 2)
        squares, in_tissue = squares.only(relevant), in_tissue[relevant]
        signed = split.edge.rough_distance(squares.centres())
        signed[squares.inside(split.target)] *= -1
        smooth = pitch <= _SMOOTH_PITCH * widths * 1.001
        areas[unsettled] = _estimate(np.sort(signed[in_tissue]), edges, pitch, smooth)[unsettled]
        unsettled &= ~_is_settled(areas, totals, pitch, np.where(smooth, 0, 2 / widths) + raggedness)
        could_hold = (signed[:, None] + pitch >= lows[unsettled]) & (signed[:, None] - pitch < highs[unsettled])
        squares = squares.only(could_hold.any(axis=1)).quartered()
    return areas


def _estimate(signed: NDArray, edges: NDArray, pitch: float, smooth: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each band's area from sorted samples: counted whole, or each spread over the distances in its square."""
    sums = np.append(0, np.cumsum(signed))

    def below_edges(spread: float) -> NDArray[np.float64]:
        first, last = np.searchsorted(signed, edges - spread / 2), np.searchsorted(signed, edges + spread / 2)
        return first + ((last - first) * (edges + spread / 2) - (sums[last] - sums[first])) / spread

    # Spreading blurs the profile in proportion to its square, which two spreads cancel.
    below = (4 * below_edges(pitch) - below_edges(2 * pitch)) / 3
    return np.where(smooth, np.diff([0, *below, len(signed)]).clip(0), band_counts(signed, edges)) * pitch**2


def _is_settled(areas: NDArray, totals: NDArray, pitch: float, perimeter: NDArray) -> NDArray[np.bool_]:
    """`perimeter` is the length of sharp boundary in each µm² of a band."""
    samples = np.maximum(areas, np.minimum(_SMALLEST_BAND_UM2, totals)).clip(1) / pitch**2
    # Counting lattice points in a figure has a variance of 0.073 × perimeter × pitch³ (Matheron), binomial at worst.
    settled = np.minimum(0.073 * perimeter * pitch, 1) / samples <= _STANDARD_ERROR**2
    for open_end in (0, -1):  # where this is most of its side, it is what the other bands leave
        settled[open_end] |= areas[open_end] > 0.6 * totals[open_end] and samples[open_end] >= 100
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
    def over(cls, tissue: Outline, finest: float) -> "_Squares":
        """A coarse lattice whose halving leads to the pitch `finest`."""
        low, high = tissue.extent(SKEW)
        span = high - low
        pitch = finest * 2.0 ** np.floor(np.log2(np.sqrt(span.real * span.imag / _FIRST_SAMPLES) / finest))
        size = int(span.real / pitch) + 1, int(span.imag / pitch) + 1
        return cls(low, pitch, size, *np.indices(size[::-1]).reshape(2, -1))

    def centres(self) -> Points:
        return (self.corner + (self.column + 0.5 + 1j * (self.row + 0.5)) * self.pitch) / SKEW

    def inside(self, outline: Outline) -> NDArray[np.bool_]:
        crossings = outline.scan(self.corner + (0.5 + 0.5j) * self.pitch, (self.pitch, self.pitch), self.size, SKEW)
        return np.searchsorted(crossings, self.row * self.size[0] + self.column) % 2 == 1

    def only(self, kept: NDArray[np.bool_]) -> "_Squares":
        return replace(self, row=self.row[kept], column=self.column[kept])

    def quartered(self) -> "_Squares":
        row, column = 2 * self.row[:, None] + (0, 0, 1, 1), 2 * self.column[:, None] + (0, 1, 0, 1)
        return _Squares(self.corner, self.pitch / 2, (2 * self.size[0], 2 * self.size[1]), row.ravel(), column.ravel())
