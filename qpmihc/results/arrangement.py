"""One image's objects and regions, arranged for measuring."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import Geometry, Shapes, centroids, scale
from qpmihc.core.regions import CASE_ID, UNCLASSIFIED
from qpmihc.results.store import ImageResult
from qpmihc.results.tallies import RegionLabel
from qpmihc.spatial.classes import reported_classes, with_distinct_colors, with_t_cells
from qpmihc.spatial.merging import merged
from qpmihc.spatial.outline import Outline, as_points, shared_area
from qpmihc.spatial.settings import SpatialSettings

_EDGE_STEP_UM = 2.0
_CUT_UM = 0.1
_NUDGE = (1.0e-6, 1.3e-6)


@dataclass(frozen=True, eq=False)
class ArrangedRegion:
    """A region, or the union of several, and the objects that belong to it."""

    label: RegionLabel
    drawn: Shapes
    tissue: Shapes
    rows: NDArray[np.intp]
    names: frozenset[str]
    """Those of the regions that it is made of."""


class Arrangement:
    """Which class each object is of, where it lies, and which regions it belongs to. Shapes stay in pixels."""

    def __init__(self, result: ImageResult, settings: SpatialSettings) -> None:
        info = result.info
        self.result, self.settings = result, settings
        self.pixel_size_um = info.pixel_size_um
        self.pixel_um2 = info.pixel_size_um[0] * info.pixel_size_um[1]
        self.shapes: Shapes = result.objects.geometry.to_numpy()
        self.bounds = shapely.bounds(self.shapes)

        self.members = with_distinct_colors(
            with_t_cells(reported_classes(info.classes, settings), info.t_cells)
        )
        self.classes: list[ObjectClass] = list(self.members)
        self.own_classes = self.classes[: len(info.classes)]
        """The objects' classes as the tables name and colour them, without the groups that follow."""
        self.cell_names = [one.name for one in self.classes if one.kind == "cells"]
        self.area_names = [one.name for one in self.classes if one.kind == "areas"]
        self.target = info.reported_name(info.target) if info.target else None

        codes, names = result.objects["class"].fillna(UNCLASSIFIED).factorize()
        codes[np.isnan(self.bounds[:, 0])] = -1  # an empty shape is of no class
        self.has = {
            one.name: np.append(names.isin(parts), False)[codes]
            for one, parts in self.members.items()
        }
        """Which objects are of each class or group."""
        self.is_cell, self.is_area = self.any_of(self.cell_names), self.any_of(self.area_names)
        self.xy = self._positions()
        self.points = as_points(self.xy * self.pixel_size_um)
        """The same positions in µm."""
        self._covers: dict[str, Shapes] = {}
        self._tissue: dict[ArrangedRegion, Outline] = {}

    def _positions(self) -> NDArray[np.float64]:
        """A cell's centroid (its nucleus's, if it has one, as in QuPath), or a point inside an area, in pixels."""
        xy = np.where((self.is_cell | self.is_area)[:, None], self.bounds[:, :2], np.nan)
        outlined = self.is_cell & (self.bounds[:, :2] != self.bounds[:, 2:]).any(axis=1)
        xy[outlined] = centroids(self.shapes[outlined])
        nuclei = self.result.objects["nucleus"].to_numpy()
        nucleated = self.is_cell & (shapely.get_num_coordinates(nuclei) > 0)
        xy[nucleated] = centroids(nuclei[nucleated])
        xy[self.is_area] = centroids(shapely.point_on_surface(self.shapes[self.is_area]))
        return xy

    def cells_of(self, region: ArrangedRegion) -> NDArray[np.intp]:
        return region.rows[self.is_cell[region.rows]]

    def is_drawn(self, name: str) -> bool:
        """Whether a class is the user's own annotations."""
        return bool((self.result.objects["object_type"][self.has[name]] == "annotation").any())

    def any_of(self, names: list[str]) -> NDArray[np.bool_]:
        return np.any(
            [np.zeros(len(self.shapes), bool), *(self.has[name] for name in names)], axis=0
        )

    def rows_of(self, name: str, region: ArrangedRegion) -> NDArray[np.intp]:
        return region.rows[self.has[name][region.rows]]

    def cover(self, name: str) -> Shapes:
        """What an area class covers, as polygons that do not overlap."""
        if name not in self._covers:
            self._covers[name] = merged(self.shapes[self.has[name]])
        return self._covers[name]

    def cover_near(self, name: str, region: ArrangedRegion) -> Shapes:
        """The part of `cover` that may reach into a region."""
        bounds, box = shapely.bounds(self.cover(name)), shapely.total_bounds(region.drawn)
        return self.cover(name)[
            ((bounds[:, :2] <= box[2:]) & (bounds[:, 2:] >= box[:2])).all(axis=1)
        ]

    def tissue_of(self, region: ArrangedRegion) -> Outline:
        if region not in self._tissue:
            self._tissue[region] = self.outline(region.tissue)
        return self._tissue[region]

    def outline(self, shapes: Shapes | Geometry) -> Outline:
        return Outline.of(shapes, self.pixel_size_um)

    def area_um2(self, shapes: Shapes) -> float:
        return float(shapely.area(shapes).sum()) * self.pixel_um2

    def covered_um2(self, name: str, region: ArrangedRegion) -> float:
        near = self.cover_near(name, region)
        return shared_area(self.outline(near), self.area_um2(near), self.tissue_of(region))

    @cached_property
    def edge(self) -> Outline:
        """What bands are measured from: the edge of a target that is an area, or the centroids of one that is cells.

        Where the regions' border or unreadable tissue cut a nest, that is no edge of the tumour.
        """
        assert self.target is not None
        if self.target in self.cell_names:
            return Outline.of_points(self.points[self.has[self.target]])
        whole = self.outline(self.cover(self.target)).divided(_EDGE_STEP_UM)
        if self.is_drawn(self.target):
            return whole
        cutting = [
            *merged(self.result.regions.geometry.to_numpy()),
            *self.result.unreadable.values(),
        ]
        border = shapely.boundary(scale(np.array(cutting, object), self.pixel_size_um))
        return whole.without(
            shapely.multipolygons(merged(shapely.buffer(border, _CUT_UM, quad_segs=1)))
        )

    @cached_property
    def regions(self) -> list[ArrangedRegion]:
        regions = self.result.regions
        drawn, tissue = regions.geometry.to_numpy(), regions["tissue"].to_numpy()
        about = regions[["class", "id", "name", "object_type", "metadata"]].to_numpy(
            object, na_value=""
        )
        arranged = []
        for at, rows in enumerate(_members(self.xy, drawn)):
            region_class, region_id, name, object_type, metadata = about[at]
            label = RegionLabel(
                case=(metadata or {}).get(CASE_ID, ""),
                region_class=region_class or UNCLASSIFIED,
                region_id=region_id,
                name=name,
                object_type=object_type,
                metadata=metadata or {},
            )
            arranged.append(
                ArrangedRegion(
                    label, drawn[at : at + 1], tissue[at : at + 1], rows, frozenset([name])
                )
            )
        return arranged

    @cached_property
    def pools(self) -> list[ArrangedRegion]:
        """The union of the regions of each class and case."""
        alike = defaultdict(list)
        for region in self.regions:
            alike[region.label.case, region.label.region_class].append(region)
        return [regions[0] if len(regions) == 1 else _union(regions) for regions in alike.values()]


def _union(regions: list[ArrangedRegion]) -> ArrangedRegion:
    return ArrangedRegion(
        regions[0].label.pooled(),
        drawn=merged(np.concatenate([one.drawn for one in regions])),
        tissue=merged(np.concatenate([one.tissue for one in regions])),
        rows=np.unique(np.concatenate([one.rows for one in regions])),
        names=frozenset().union(*(one.names for one in regions)),
    )


def _members(xy: NDArray[np.float64], regions: Shapes) -> list[NDArray[np.intp]]:
    """The points in each region. One on the line between two regions goes to just one of them."""
    by_x, found = np.argsort(xy[:, 0]), []
    sorted_x, placed = xy[by_x, 0], np.zeros(len(xy), bool)
    for region, (left, top, right, bottom) in zip(regions, shapely.bounds(regions), strict=True):
        rows = by_x[
            np.searchsorted(sorted_x, left) : np.searchsorted(sorted_x, right, side="right")
        ]
        rows = np.sort(rows[(xy[rows, 1] >= top) & (xy[rows, 1] <= bottom)])
        shapely.prepare(region)
        rows = rows[shapely.intersects_xy(region, xy[rows])]
        found.append((rows, firmly := shapely.intersects_xy(region, xy[rows] + _NUDGE)))
        placed[rows[firmly]] = True
    return [rows[firmly | ~placed[rows]] for rows, firmly in found]
