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
from qpmihc.spatial.classes import reported_classes
from qpmihc.spatial.merging import merged
from qpmihc.spatial.outline import Outline, as_points, shared_area
from qpmihc.spatial.settings import SpatialSettings

_EDGE_STEP_UM = 2.0
_CUT_UM = 0.1
_NUDGE = (1.0e-6, 1.3e-6)


@dataclass(frozen=True, eq=False)
class ArrangedRegion:
    """A region, or the union of several, and the objects that belong to it."""

    place: RegionLabel
    drawn: Shapes
    tissue: Shapes
    rows: NDArray[np.intp]


class Arrangement:
    def __init__(self, result: ImageResult, settings: SpatialSettings) -> None:
        self.result, self.settings, self.pixel_size_um = result, settings, result.info.pixel_size_um
        self.pixel_um2 = self.pixel_size_um[0] * self.pixel_size_um[1]
        self.shapes: Shapes = result.objects.geometry.to_numpy()
        codes, names = result.objects["class"].fillna(UNCLASSIFIED).factorize()
        self.bounds = shapely.bounds(self.shapes)
        codes[np.isnan(self.bounds[:, 0])] = -1
        members = reported_classes(result.info.classes, settings)
        self.classes: list[ObjectClass] = list(members)
        self.has = {one.name: np.append(names.isin(parts), False)[codes] for one, parts in members.items()}
        """Which objects are of each class or group."""
        self.cell_names = [one.name for one in self.classes if one.kind == "cells"]
        self.area_names = [one.name for one in self.classes if one.kind == "areas"]
        self.is_cell, self.is_area = self.any_of(self.cell_names), self.any_of(self.area_names)
        self.target = result.info.target
        self.xy = np.where((self.is_cell | self.is_area)[:, None], self.bounds[:, :2], np.nan)
        """A cell's centroid (its nucleus's, if it has one, as in QuPath), or a point inside an area, in pixels."""
        outlined = self.is_cell & (self.bounds[:, :2] != self.bounds[:, 2:]).any(axis=1)
        self.xy[outlined] = centroids(self.shapes[outlined])
        nuclei = result.objects["nucleus"].to_numpy()
        nucleated = self.is_cell & (shapely.get_num_coordinates(nuclei) > 0)
        self.xy[nucleated] = centroids(nuclei[nucleated])
        self.xy[self.is_area] = centroids(shapely.point_on_surface(self.shapes[self.is_area]))
        self.points = as_points(self.xy * self.pixel_size_um)
        self._covers: dict[str, Shapes] = {}
        self._tissue: dict[ArrangedRegion, Outline] = {}

    def any_of(self, names: list[str]) -> NDArray[np.bool_]:
        return np.any([np.zeros(len(self.shapes), bool), *(self.has[name] for name in names)], axis=0)

    def rows_of(self, name: str, zone: ArrangedRegion) -> NDArray[np.intp]:
        return zone.rows[self.has[name][zone.rows]]

    def cover(self, name: str) -> Shapes:
        """What an area class covers, as polygons that do not overlap."""
        if name not in self._covers:
            self._covers[name] = merged(self.shapes[self.has[name]])
        return self._covers[name]

    def cover_near(self, name: str, zone: ArrangedRegion) -> Shapes:
        """The part of `cover` that may reach into a zone."""
        bounds, box = shapely.bounds(self.cover(name)), shapely.total_bounds(zone.drawn)
        return self.cover(name)[((bounds[:, :2] <= box[2:]) & (bounds[:, 2:] >= box[:2])).all(axis=1)]

    def tissue_of(self, zone: ArrangedRegion) -> Outline:
        if zone not in self._tissue:
            self._tissue[zone] = self.outline(zone.tissue)
        return self._tissue[zone]

    def outline(self, shapes: Shapes | Geometry) -> Outline:
        return Outline.of(shapes, self.pixel_size_um)

    def area_um2(self, shapes: Shapes) -> float:
        return float(shapely.area(shapes).sum()) * self.pixel_um2

    def covered_um2(self, name: str, zone: ArrangedRegion) -> float:
        near = self.cover_near(name, zone)
        return shared_area(self.outline(near), self.area_um2(near), self.tissue_of(zone))

    @cached_property
    def edge(self) -> Outline:
        """What bands are measured from: the edge of a target that is an area, or the centroids of one that is cells.

        Where the regions' border cut a nest, that is no edge of the tumour.
        """
        assert self.target is not None
        if self.target in self.cell_names:
            return Outline.of_points(self.points[self.has[self.target]])
        whole = self.outline(self.cover(self.target)).divided(_EDGE_STEP_UM)
        if (self.result.objects["object_type"][self.has[self.target]] == "annotation").any():
            return whole
        border = shapely.boundary(scale(merged(self.result.regions.geometry.to_numpy()), self.pixel_size_um))
        return whole.without(shapely.multipolygons(merged(shapely.buffer(border, _CUT_UM, quad_segs=1))))

    @cached_property
    def regions(self) -> list[ArrangedRegion]:
        regions = self.result.regions
        drawn, tissue = regions.geometry.to_numpy(), regions["tissue"].to_numpy()
        about = regions[["class", "id", "name", "object_type", "metadata"]].to_numpy(object, na_value="")
        zones = []
        for at, rows in enumerate(_members(self.xy, drawn)):
            region_class, region_id, name, object_type, metadata = about[at]
            place = RegionLabel(
                case=(metadata or {}).get(CASE_ID, ""),
                region_class=region_class or UNCLASSIFIED,
                region_id=region_id,
                name=name,
                object_type=object_type,
                metadata=metadata or {},
            )
            zones.append(ArrangedRegion(place, drawn[at : at + 1], tissue[at : at + 1], rows))
        return zones

    @cached_property
    def pools(self) -> list[ArrangedRegion]:
        """The union of the regions of each class and case."""
        alike = defaultdict(list)
        for zone in self.regions:
            alike[zone.place.case, zone.place.region_class].append(zone)
        return [zones[0] if len(zones) == 1 else _union(zones) for zones in alike.values()]


def _union(zones: list[ArrangedRegion]) -> ArrangedRegion:
    drawn, tissue, rows = map(np.concatenate, zip(*((one.drawn, one.tissue, one.rows) for one in zones), strict=True))
    return ArrangedRegion(zones[0].place.pooled(), merged(drawn), merged(tissue), np.unique(rows))


def _members(xy: NDArray[np.float64], regions: Shapes) -> list[NDArray[np.intp]]:
    """The points in each region. One on the line between two regions goes to just one of them."""
    by_x, found = np.argsort(xy[:, 0]), []
    sorted_x, placed = xy[by_x, 0], np.zeros(len(xy), bool)
    for region, (left, top, right, bottom) in zip(regions, shapely.bounds(regions), strict=True):
        rows = by_x[np.searchsorted(sorted_x, left) : np.searchsorted(sorted_x, right, side="right")]
        rows = np.sort(rows[(xy[rows, 1] >= top) & (xy[rows, 1] <= bottom)])
        shapely.prepare(region)
        rows = rows[shapely.intersects_xy(region, xy[rows])]
        found.append((rows, firmly := shapely.intersects_xy(region, xy[rows] + _NUDGE)))
        placed[rows[firmly]] = True
    return [rows[firmly | ~placed[rows]] for rows, firmly in found]
