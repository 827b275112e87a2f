"""Where in the tissue the cells lie: its separate fragments, and the high-power field with the highest share."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.grid import Grid, distance_from
from qpmihc.spatial.outline import Outline, Points

FIELD_DIAMETER_UM = 550.0
"""A 40× objective with an eyepiece of field number 22: 0.24 mm²."""
FEWEST_IN_A_FIELD, ENOUGH_IN_A_FIELD = 100, 500
"""A hot spot needs half the cells of the fullest field, within these limits: a sliver's share is high by chance."""
GAP_UM = 100.0
"""Pieces of tissue nearer to each other than this are one fragment."""
WELL_APART_UM = 1200.0

_PITCH_UM = 20.0
_MOST_PIXELS = 4e6
_FEWEST_TO_BRIDGE = 20
"""A crumb with fewer cells does not join the fragments on either side of it."""
_CORE_DIAMETERS_UM = (300.0, 2600.0)
_LEAST_ROUNDNESS = 0.72
"""The share of its enclosing circle that a TMA core fills. A square fills 0.64."""


class Fragments(NamedTuple):
    """Each array but the first has a value for each fragment, largest first."""

    of_cell: NDArray[np.intp]
    areas_um2: NDArray[np.float64]
    centres: Points
    cells: NDArray[np.intp]
    islands: NDArray[np.intp]
    """Fragments that lie well apart have different numbers. A crumb has 0."""


class HighPowerField(NamedTuple):
    centre: complex
    cells: int
    hits: int
    """The cells of the wanted class."""
    tissue_um2: float


class TissueMap:
    """Tissue and its cells on a coarse grid. Lengths are in µm."""

    def __init__(self, tissue: Outline, area_um2: float, cells: Points) -> None:
        self.cells, self.area_um2 = cells, area_um2
        places = tissue + Outline.of_points(cells)
        self.grid = Grid.over(*places.extent(), _PITCH_UM, _MOST_PIXELS)
        self.mask = self.grid.fill(tissue)

    def fragments(self) -> Fragments:
        pixels = self.grid.locate(self.cells)
        occupied = self.mask.copy()
        occupied[pixels] = True
        side = max(round(GAP_UM / self.grid.pitch[0]), 1)
        joined = cv2.dilate(occupied.view(np.uint8), np.ones((side, side)))
        count, labels, _, centres = cv2.connectedComponentsWithStats(joined)
        sizes = np.bincount(labels[self.mask], minlength=count)[1:]
        order = np.argsort(-sizes, kind="stable")
        fragment_at = np.append(-1, np.argsort(order))[np.asarray(labels, np.intp)]
        cells = np.bincount(fragment_at[pixels], minlength=len(order))
        column, row = centres[1:][order].T
        return Fragments(
            of_cell=fragment_at[pixels],
            areas_um2=sizes[order].astype(float) * self._pixel_um2,
            centres=self.grid.centres(row, column),
            cells=cells,
            islands=self._islands(np.where(occupied, fragment_at, -1), cells),
        )

    def _islands(self, fragment_at: NDArray[np.intp], cells: NDArray[np.intp]) -> NDArray[np.intp]:
        sizeable = np.append(cells >= _FEWEST_TO_BRIDGE, False)[fragment_at]
        near = distance_from(sizeable) * self.grid.pitch[0] <= WELL_APART_UM / 2
        islands = np.zeros(len(cells), np.intp)
        islands[fragment_at[sizeable]] = cv2.connectedComponents(near.view(np.uint8))[1][sizeable]
        return islands

    def hottest_field(self, wanted: NDArray[np.bool_]) -> HighPowerField | None:
        """The field with the highest share of wanted cells, among those with enough cells. None if none has."""
        enough = np.clip(self._cells_in_field.max() / 2, FEWEST_IN_A_FIELD, ENOUGH_IN_A_FIELD)
        rows, columns = np.nonzero(self._cells_in_field >= enough)
        if not len(rows):
            return None
        hits = self._sum_in_field(self.grid.count(self.cells[wanted]))[rows, columns]
        shares = hits / self._cells_in_field[rows, columns]
        tied = np.flatnonzero(shares == shares.max())
        centres = self.grid.centres(rows[tied], columns[tied])
        middle = np.argmin(np.abs(centres - np.median(centres.real) - 1j * np.median(centres.imag)))
        in_field = np.abs(self.cells - centres[middle]) <= FIELD_DIAMETER_UM / 2
        tissue_um2 = (
            self._tissue_in_field[rows[tied[middle]], columns[tied[middle]]] * self._pixel_um2
        )
        return HighPowerField(
            complex(centres[middle]), int(in_field.sum()), int(wanted[in_field].sum()), tissue_um2
        )

    def _sum_in_field(self, values: NDArray) -> NDArray[np.float32]:
        return self.grid.sum_within(values, FIELD_DIAMETER_UM / 2)

    @cached_property
    def _cells_in_field(self) -> NDArray[np.float32]:
        return self._sum_in_field(self.grid.count(self.cells))

    @cached_property
    def _tissue_in_field(self) -> NDArray[np.float64]:
        return self._sum_in_field(self.mask).astype(float)

    @cached_property
    def _pixel_um2(self) -> float:
        """Scaled so that the pixels add up to the tissue's exact area."""
        return self.area_um2 / max(int(np.count_nonzero(self.mask)), 1)


def count_cores(analysed: Outline, other_tissue: Outline) -> int:
    """How many of the analysed pieces of tissue are round, alike in size and as large as TMA cores.

    It is 0 unless they make up half of those pieces' area. `other_tissue` is what was not analysed: circles drawn on
    one section are no pieces of their own.
    """
    low, high = analysed.extent()
    margin = _CORE_DIAMETERS_UM[1] * (1 + 1j)
    grid = Grid.over(low - margin, high + margin, _PITCH_UM, _MOST_PIXELS)
    is_analysed = grid.fill(analysed)
    tissue = cv2.morphologyEx(
        (is_analysed | grid.fill(other_tissue)).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))
    )
    labels = cv2.connectedComponents(tissue)[1]
    touched = set(np.unique(labels[is_analysed]).tolist())
    rims = cv2.findContours(tissue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    rims = [rim for rim in rims if labels[rim[0, 0, 1], rim[0, 0, 0]] in touched]
    areas = np.array([cv2.contourArea(rim) for rim in rims]) * grid.pixel_um2
    diameters = np.array([2 * cv2.minEnclosingCircle(rim)[1] for rim in rims]) * grid.pitch[0]
    is_core = (diameters >= _CORE_DIAMETERS_UM[0]) & (diameters <= _CORE_DIAMETERS_UM[1])
    is_core &= areas >= _LEAST_ROUNDNESS * np.pi * diameters**2 / 4
    if is_core.any():
        is_core &= np.abs(diameters / np.median(diameters[is_core]) - 1) <= 0.25
    return int(is_core.sum()) if areas[is_core].sum() >= areas.sum() / 2 else 0
