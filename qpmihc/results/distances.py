"""Every object's distances: to the nearest of each class, to the target's edge, and to the border."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes, scale
from qpmihc.results.arrangement import Arrangement
from qpmihc.spatial.censoring import is_censored
from qpmihc.spatial.nearest import Nearest, holders, nearest
from qpmihc.spatial.neighbours import count_within, k_nearest

OUR_MEASUREMENTS = re.compile(
    r"(Signed d|D)istance to (?!annotation |detection ).+ (µm|censored)|Nearest .+ id|Num .+ within [\d.]+ µm"
)
"""QuPath's own distances, which start at centroids, have `annotation` or `detection` in their names."""

_DECIMALS = 9
"""Keeps 100 pixels of 0.1 µm from falling on the wrong side of 10 µm."""


class Distances:
    def __init__(self, arranged: Arrangement, threads: int = 1) -> None:
        self.arranged, self.settings = arranged, arranged.settings
        # Lengths are found in pixels made square, which spares a copy of every outline unless they are not.
        self._unit_um, self._stretch = (
            arranged.pixel_size_um[0],
            (1.0, arranged.pixel_size_um[1] / arranged.pixel_size_um[0]),
        )
        self._shapes = self._squared(arranged.shapes)
        if self.settings.centroids:
            self._shapes = np.where(
                arranged.is_cell, shapely.points(arranged.xy * self._stretch), self._shapes
            )
        names = [one.name for one in arranged.classes]
        self.pairs = [
            (source, target)
            for target in names
            for source in names
            if self._is_wanted(source, target)
        ]
        targets = list(dict.fromkeys(target for _, target in self.pairs))
        self._sources = {
            b: arranged.any_of([a for a, other in self.pairs if other == b]) for b in targets
        }
        self.extra: dict[str, dict[str, Any]] = {name: {} for name in targets}
        for name in arranged.area_names:
            arranged.cover(
                name
            )  # merging prepares the shapes, which is not safe while another thread reads them
        with ThreadPoolExecutor(threads) as pool:
            signed = pool.submit(self._signed)
            # The target comes first, because an intricate one takes longest.
            to = {
                name: pool.submit(self._to_class, name)
                for name in sorted(targets, key=lambda b: b != arranged.target)
            }
        self.signed = signed.result()
        """From each cell's centroid to the target's edge, negative inside; infinite where the image shows no edge."""
        self.to = {name: to[name].result() for name in targets}
        """For each class, every object's distance to it in µm; NaN for one that is not measured to it."""

    def columns(self) -> dict[str, Any]:
        """The measurements for the objects' table, under QuPath's kind of name."""
        columns: dict[str, Any] = {}
        if self.arranged.target in self.arranged.area_names:
            columns[f"Signed distance to {self.arranged.target} µm"] = np.where(
                np.isinf(self.signed), np.nan, self.signed
            )
        for name, distance in self.to.items():
            columns[f"Distance to {name} µm"] = distance
            censored = np.where(self._sources[name], is_censored(distance, self.border), np.nan)
            columns |= {
                f"Distance to {name} censored": censored.astype(np.float32),
                **self.extra[name],
            }
        return columns

    @cached_property
    def border(self) -> NDArray[np.float64]:
        """To unseen tissue or the image's edge. Where that lies beyond every target, only a lower bound."""
        arranged, border = self.arranged, np.zeros(len(self._shapes))
        rows = np.unique(
            np.concatenate([np.empty(0, np.intp), *(zone.rows for zone in arranged.regions)])
        )
        corners = [
            (0, 0),
            arranged.result.info.size,
            *arranged.result.regions.total_bounds.reshape(2, 2),
        ]
        frame = shapely.box(*np.nanmin(corners, axis=0), *np.nanmax(corners, axis=0))
        outline = sum(map(arranged.outline, arranged.result.unseen), arranged.outline(frame))
        reach = np.abs(
            shapely.bounds(self._shapes)[rows].reshape(-1, 2, 2)
            - (arranged.xy[rows] * self._stretch)[:, None]
        )
        reach_um = np.hypot(*reach.max(axis=1).T) * self._unit_um
        border[rows] = (outline.distance(arranged.points[rows]) - reach_um).clip(0)
        farthest = np.fmax.reduce([distance[rows] for distance in self.to.values()])
        close = rows[(border[rows] < farthest) & (reach_um > 0)]
        unseen = self._squared(
            np.array([frame.exterior, *shapely.boundary(arranged.result.unseen)], object)
        )
        border[close] = (
            nearest(self._shapes[close], unseen, identify=False).distance * self._unit_um
        )
        return border.round(_DECIMALS)

    def _signed(self) -> NDArray[np.float64]:
        arranged, signed = self.arranged, np.full(len(self._shapes), np.nan)
        if arranged.target:
            signed[arranged.is_cell] = arranged.edge.distance(
                arranged.points[arranged.is_cell]
            ).round(_DECIMALS)
        if arranged.target in arranged.area_names:
            rows = np.flatnonzero(signed > 0)
            signed[rows[holders(arranged.xy[rows], arranged.cover(arranged.target)) >= 0]] *= -1
        return signed

    def _is_wanted(self, source: str, target: str) -> bool:
        arranged = self.arranged
        if any(source == one.name for one in arranged.result.info.compartment_classes):
            return False  # a patch of stroma is no thing to be counted
        if source in arranged.area_names and (arranged.has[source] & arranged.has[target]).any() | (
            source == target
        ):
            return False
        return self.settings.all_pairs or (source != target and arranged.target in (source, target))

    def _to_class(self, name: str) -> NDArray[np.float64]:
        arranged, targets = self.arranged, np.flatnonzero(self.arranged.has[name])
        distance, which = np.full(len(self._shapes), np.nan), np.full(len(self._shapes), -1)
        cells, areas = (
            np.flatnonzero(self._sources[name] & kind)
            for kind in (arranged.is_cell, arranged.is_area)
        )
        for rows in (cells, areas):
            if rows is cells and name in arranged.cell_names:
                distance[rows], which[rows] = self._among_cells(rows, targets, name)
            else:
                distance[rows], which[rows] = nearest(
                    self._shapes[rows], self._shapes[targets], self.settings.all_pairs
                )
        if self.settings.all_pairs:
            ids = arranged.result.objects["id"].array
            self.extra[name][f"Nearest {name} id"] = ids.take(
                np.append(targets, -1)[which], allow_fill=True
            )
        return (distance * self._unit_um).round(_DECIMALS)

    def _among_cells(self, rows: NDArray[np.intp], targets: NDArray[np.intp], name: str) -> Nearest:
        if not len(rows):
            return Nearest(np.empty(0), rows)
        own = np.full(len(self._shapes), -1)
        own[targets] = np.arange(len(targets))
        sources, shapes, extra = self._shapes[rows], self._shapes[targets], dict[str, NDArray]()
        distance, which = k_nearest(sources, shapes, self.settings.neighbours, own[rows])
        for rank in range(1, self.settings.neighbours):
            extra[f"Distance to {name} neighbour {rank + 1} µm"] = distance[:, rank] * self._unit_um
        for radius in self.settings.count_within_um:
            reach = radius / self._unit_um + 10.0**-_DECIMALS
            extra[f"Num {name} within {radius:g} µm"] = count_within(
                sources, shapes, reach, own[rows]
            )
        for column, values in extra.items():
            self.extra[name][column] = np.full(len(own), np.nan)
            self.extra[name][column][rows] = values
        return Nearest(distance[:, 0], which[:, 0])

    def _squared(self, shapes: Shapes) -> Shapes:
        return shapes if self._stretch[1] == 1 else scale(shapes, self._stretch)
