"""Where in the tissue the cells lie: its separate fragments, and its densest high-power field."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.grid import Grid
from qpmihc.spatial.outline import Outline, Points

FIELD_DIAMETER_UM = 550.0
"""A 40× objective with an eyepiece of field number 22: 0.24 mm²."""
GAP_UM = 100.0
"""Pieces of tissue nearer to each other than this are one fragment."""

_PITCH_UM = 20.0
_MOST_PIXELS = 4e6


class Fragments(NamedTuple):
    of_cell: NDArray[np.intp]
    areas_um2: NDArray[np.float64]
    """Largest first."""
    centres: Points


class TissueMap:
    def __init__(self, tissue: Outline, area_um2: float, cells: Points) -> None:
        self.cells, self.area_um2 = cells, area_um2
        places = tissue + Outline.of_points(cells)
        self.grid = Grid.over(*places.extent(), _PITCH_UM, _MOST_PIXELS)
        self.mask = self.grid.fill(tissue)

    def fragments(self) -> Fragments:
        pixels = self.grid.locate(self.cells)
        occupied = self.mask.astype(np.uint8)
        occupied[pixels] = 1
        side = max(round(GAP_UM / self.grid.pitch[0]), 1)
        count, labels, _, centres = cv2.connectedComponentsWithStats(cv2.dilate(occupied, np.ones((side, side))))
        sizes = np.bincount(labels[self.mask], minlength=count)[1:]
        order = np.argsort(-sizes, kind="stable")
        return Fragments(
            np.argsort(order)[labels[pixels].astype(np.intp) - 1],
            sizes[order].astype(float) * self._pixel_um2,
            self.grid.centres(*centres[1:][order].T[::-1]),
        )

    def hottest_field(self, wanted: NDArray[np.bool_]) -> tuple[complex, NDArray[np.bool_], float]:
        """The field with most of the wanted cells: its centre, the cells in it, and its tissue in µm²."""
        counts = self.grid.sum_within(self.grid.count(self.cells[wanted]), FIELD_DIAMETER_UM / 2)
        rows, columns = np.nonzero(counts == counts.max())
        best = self.grid.centres(rows, columns)
        middle = np.argmin(np.abs(best - np.median(best.real) - 1j * np.median(best.imag)))
        centre, place = complex(best[middle]), (rows[middle], columns[middle])
        return centre, np.abs(self.cells - centre) <= FIELD_DIAMETER_UM / 2, self._in_field[place] * self._pixel_um2

    @cached_property
    def _in_field(self) -> NDArray[np.float64]:
        return self.grid.sum_within(self.mask, FIELD_DIAMETER_UM / 2).astype(float)

    @cached_property
    def _pixel_um2(self) -> float:
        """Scaled so that the pixels add up to the tissue's exact area."""
        return self.area_um2 / max(int(np.count_nonzero(self.mask)), 1)
