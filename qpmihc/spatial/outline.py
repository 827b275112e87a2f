"""The outline of an area as plain arrays: how far millions of points lie from it, and on which side.

Points are complex numbers, x + iy, in µm.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, Shapes
from qpmihc.core.machine import in_threads, usable_cores
from qpmihc.core.units import PixelSize
from qpmihc.spatial.merging import single_polygons
from qpmihc.spatial.nearest import distances_to_edges

Points = NDArray[np.complex128]

SKEW = complex(np.exp(-0.5536j))
"""Turns the plane so that rows of samples run along neither the pixels' axes nor their diagonals."""

_BATCH = 30_000
_ROWS_FOR_AN_AREA = 4000


def as_points(xy: NDArray) -> Points:
    return np.ascontiguousarray(xy, np.float64).view(np.complex128)[..., 0]


def as_xy(points: Points) -> NDArray[np.float64]:
    return np.ascontiguousarray(points).view(np.float64).reshape(-1, 2)


@dataclass(frozen=True)
class Outline:
    vertices: Points
    joined: NDArray[np.bool_]
    """Whether an edge runs from each vertex to the next."""

    @classmethod
    def of(cls, shapes: Shapes | Geometry, pixel_size_um: PixelSize = (1.0, 1.0)) -> "Outline":
        """The rings of polygons that do not overlap."""
        polygons = single_polygons(np.asarray(shapes, object).reshape(-1))
        holed = shapely.get_num_interior_rings(polygons) > 0
        rings = np.append(polygons[~holed], shapely.get_rings(polygons[holed]))
        xy = shapely.get_coordinates(rings)
        xy *= pixel_size_um
        joined = np.ones(len(xy), bool)
        joined[np.cumsum(shapely.get_num_coordinates(rings)) - 1] = False
        return cls(as_points(xy), joined)

    @classmethod
    def of_points(cls, points: Points) -> "Outline":
        return cls(points, np.zeros(len(points), bool))

    def __add__(self, other: "Outline") -> "Outline":
        return Outline(
            np.append(self.vertices, other.vertices), np.append(self.joined, other.joined)
        )

    def extent(self, turn: complex = 1) -> tuple[complex, complex]:
        """The corners of the box round the outline, once it is turned."""
        turned = self.vertices * turn
        return complex(turned.real.min(), turned.imag.min()), complex(
            turned.real.max(), turned.imag.max()
        )

    def scan(
        self, origin: complex, pitch: tuple[float, float], size: tuple[int, int], turn: complex = 1
    ) -> NDArray:
        """Where the outline crosses the rows of a lattice, in reading order: entering, leaving, entering and so on.

        Point (column, row) of the lattice lies at `origin + (column, row) × pitch` in the turned plane, and has the
        position `row × columns + column`. It is inside if an odd number of crossings come before it.
        """
        columns, rows = size
        height = (
            self.vertices.imag * turn.real + self.vertices.real * turn.imag - origin.imag
        ) / pitch[1]
        above = np.ceil(height).clip(0, rows).astype(np.int32)
        edges = np.flatnonzero((above[:-1] != above[1:]) & self.joined[:-1])
        counts = np.abs(above[edges + 1] - above[edges])
        edge = edges.repeat(counts)
        row = np.minimum(above[edge], above[edge + 1]) + _counting_within(counts)
        along = (row - height[edge]) / (height[edge + 1] - height[edge])
        crossing = self.vertices[edge] + along * (self.vertices[edge + 1] - self.vertices[edge])
        column = ((crossing * turn).real - origin.real) / pitch[0]
        return np.sort(row * float(columns) + column.clip(-0.5, columns - 0.5))

    def divided(self, longest: float) -> "Outline":
        """The same outline with no edge longer than this."""
        parts = [
            self._divided(slice(start, start + _BATCH), longest)
            for start in range(0, len(self.joined), _BATCH)
        ]
        return Outline(*map(np.concatenate, zip(*parts, strict=True))) if parts else self

    def without(self, strip: Geometry) -> "Outline":
        """The outline, less the edges whose middles lie in an area. It is no longer closed."""
        shapely.prepare(strip)
        joined = self.joined.copy()
        for start in range(0, len(joined), _BATCH):
            middles = self.vertices[part := slice(start, start + _BATCH)] + self._steps(part) / 2
            joined[part] &= ~shapely.intersects_xy(strip, middles.real, middles.imag)
        used = joined | np.roll(joined, 1)
        return Outline(self.vertices[used], joined[used])

    def distance(self, points: Points) -> NDArray[np.float64]:
        """From each point to the nearest edge, or to the nearest of an outline of points; infinite if there is none."""
        if not self.joined.any():
            return self.rough_distance(points)
        line = np.append(0, np.cumsum(~self.joined[:-1]))
        lines = shapely.linestrings(as_xy(self.vertices), indices=line)
        return distances_to_edges(shapely.points(as_xy(points)), lines)[0]

    def rough_distance(self, points: Points) -> NDArray[np.float64]:
        """As `distance`, in a fifth of the time, by trying only the edges at the nearest vertex. They must be short."""
        if not len(self.vertices):
            return np.full(len(points), np.inf)
        parts = np.array_split(points, len(points) // _BATCH + 1)
        return np.concatenate(
            list(in_threads(partial(self._at_nearest_vertex, self._tree), parts, usable_cores()))
        )

    def has_vertex_within(self, points: Points, radius: float) -> NDArray[np.bool_]:
        return np.isfinite(self._tree.query(as_xy(points), distance_upper_bound=radius)[0])

    def _steps(self, part: slice) -> Points:
        """From each vertex to the next, or 0 where no edge leads there."""
        at = np.arange(*part.indices(len(self.joined)))
        return self.vertices[at + self.joined[part]] - self.vertices[part]

    def _divided(self, part: slice, longest: float) -> tuple[Points, NDArray[np.bool_]]:
        steps = self._steps(part)
        counts = np.ceil(np.abs(steps) / longest).clip(1).astype(np.intp)
        vertices = self.vertices[part].repeat(counts) + (steps / counts).repeat(
            counts
        ) * _counting_within(counts)
        return vertices, self.joined[part].repeat(counts)

    def _at_nearest_vertex(self, tree: Any, points: Points) -> NDArray[np.float64]:
        vertex = tree.query(as_xy(points))[1]
        offset = points - (at := self.vertices[vertex])
        squares = _squared(offset)
        for other in (vertex + self.joined[vertex], vertex - self.joined[vertex - 1]):
            step = self.vertices[other] - at
            along = (offset * step.conj()).real / np.maximum(_squared(step), 1e-300)
            squares = np.minimum(squares, _squared(offset - along.clip(0, 1) * step))
        return np.sqrt(squares)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(as_xy(self.vertices), leafsize=24, balanced_tree=False, compact_nodes=False)


def shared_area(shapes: Outline, area: float, window: Outline) -> float:
    """How much of shapes with this area lies in a window: exactly `area` if all of it, or else to about 1 in 10,000.

    An overlay would take minutes on a slide's nests and tissue. This compares the two along thousands of lines.
    """
    if not (len(shapes.vertices) and len(window.vertices)):
        return 0.0
    (own_low, own_high), (low, high) = shapes.extent(SKEW), window.extent(SKEW)
    top, bottom = max(own_low.imag, low.imag), min(own_high.imag, high.imag)
    if (pitch := (bottom - top) / _ROWS_FOR_AN_AREA) <= 0:
        return 0.0
    lattice = (
        complex(own_low.real, top + pitch / 2),
        (own_high.real - own_low.real, pitch),
        (2, _ROWS_FOR_AN_AREA),
    )
    own, other = shapes.scan(*lattice, SKEW), window.scan(*lattice, SKEW)
    if not (len(own) and len(other)):
        return 0.0
    covered_before = np.append(0, np.cumsum(np.diff(other) * (np.arange(len(other) - 1) % 2 == 0)))
    inside = np.diff(np.interp(own, other, covered_before))[::2].sum()
    if own_low.imag > top - pitch and own_high.imag < bottom + pitch:
        return area * round(inside / np.diff(own)[::2].sum(), 7)
    return float(inside * lattice[1][0] * pitch)


def _counting_within(counts: NDArray) -> NDArray[np.intp]:
    """0, 1, 2, 0, 1 for counts of 3 and 2."""
    return np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)


def _squared(values: Points) -> NDArray[np.float64]:
    return values.real**2 + values.imag**2
