"""A grid of pixels over part of the plane, in µm."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.outline import Outline, Points


@dataclass(frozen=True)
class Grid:
    corner: complex
    pitch: tuple[float, float]
    size: tuple[int, int]
    """Columns and rows."""

    @classmethod
    def over(cls, low: complex, high: complex, pitch: float, most_pixels: float) -> "Grid":
        """A grid that fills a box exactly, with nearly square pixels of about this pitch, or larger if need be."""
        width, height = max((high - low).real, pitch), max((high - low).imag, pitch)
        pitch = max(pitch, (width * height / most_pixels) ** 0.5)
        columns, rows = int(np.ceil(width / pitch)), int(np.ceil(height / pitch))
        return cls(low, (width / columns, height / rows), (columns, rows))

    @property
    def pixel_um2(self) -> float:
        return self.pitch[0] * self.pitch[1]

    def fill(self, outline: Outline) -> NDArray[np.bool_]:
        """Which pixels have their centres inside."""
        crossings = outline.scan(self.corner + complex(*self.pitch) / 2, self.pitch, self.size)
        runs = np.diff(np.ceil(crossings), prepend=0, append=self.size[0] * self.size[1]).astype(
            np.intp
        )
        return (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(self.size[::-1])

    def locate(self, points: Points) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The row and column of the pixel that each point is in, or is nearest to."""
        offset = points - self.corner
        row, column = offset.imag // self.pitch[1], offset.real // self.pitch[0]
        return row.clip(0, self.size[1] - 1).astype(np.intp), column.clip(
            0, self.size[0] - 1
        ).astype(np.intp)

    def centres(self, row: NDArray, column: NDArray) -> Points:
        return self.corner + (column + 0.5) * self.pitch[0] + 1j * (row + 0.5) * self.pitch[1]

    def count(self, points: Points) -> NDArray[np.float32]:
        """How many of the points lie in each pixel."""
        counts = np.zeros(self.size[::-1], np.float32)
        np.add.at(counts, self.locate(points), 1)
        return counts

    def sum_within(self, values: NDArray, radius_um: float) -> NDArray[np.float32]:
        """The sum over a disc round each pixel."""
        x, y = (
            np.arange(-(radius_um // pitch), radius_um // pitch + 1) * pitch for pitch in self.pitch
        )
        disc = (np.hypot(x, y[:, None]) <= radius_um).astype(np.float32)
        sums = cv2.filter2D(values.astype(np.float32), -1, disc, borderType=cv2.BORDER_CONSTANT)
        return np.rint(sums).astype(np.float32)


def distance_from(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Each pixel's distance, in pixels, from the nearest one of the mask."""
    return np.asarray(
        cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE),
        np.float32,
    )
