"""Each cell's neighbours, outline to outline: the k nearest, and how many lie within a radius."""

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes

_BATCH = 50_000
_SLACK = 1e-9


def k_nearest(
    sources: Shapes, targets: Shapes, k: int, own: NDArray[np.intp] | None = None
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Distances and positions of each source's k nearest targets, nearest first; NaN and -1 where there are fewer.

    `own` is each source's own position among the targets, or -1. A cell is not its own neighbour, though a twin at
    the same place is.
    """
    distance, target = np.full((len(sources), k), np.inf), np.full((len(sources), k), -1)
    if len(targets):
        index = _Index(targets)
        own = np.full(len(sources), -1) if own is None else own
        for start in range(0, len(sources), _BATCH):
            rows = slice(start, start + _BATCH)
            distance[rows], target[rows] = index.search(sources[rows], own[rows], k)
    return np.where(target < 0, np.nan, distance), target


def count_within(
    sources: Shapes, targets: Shapes, radius: float, own: NDArray[np.intp]
) -> NDArray[np.intp]:
    """How many other targets come within the radius of each source. A radius of 0 counts those that touch."""
    tree, counts = shapely.STRtree(targets), np.zeros(len(sources), np.intp)
    for start in range(0, len(sources), step := _BATCH // 10):
        batch = sources[start : start + step]
        row, target = tree.query(batch, "dwithin", distance=radius)
        counts[start : start + step] = np.bincount(
            row[target != own[start + row]], minlength=len(batch)
        )
    return counts


class _Index:
    """The nearest centres give a first answer. Only shapes whose boxes come nearer than that can improve on it."""

    def __init__(self, targets: Shapes) -> None:
        from scipy.spatial import KDTree

        self.targets, self.bounds = targets, shapely.bounds(targets)
        self.centres = KDTree(_centres(self.bounds), balanced_tree=False)
        self.boxes = None if _are_points(self.bounds) else shapely.STRtree(targets)

    def search(
        self, sources: Shapes, own: NDArray[np.intp], k: int
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        bounds = shapely.bounds(sources)
        distance, target = self.centres.query(_centres(bounds), k + 1)
        others = np.argsort(target == own[:, None], axis=1, kind="stable")[:, :k]
        distance, target = (
            np.take_along_axis(distance, others, 1),
            np.take_along_axis(target, others, 1),
        )
        target[np.isinf(distance)] = -1
        if self.boxes is None and _are_points(bounds):
            return distance, target
        distance = np.where(
            target < 0, np.inf, shapely.distance(sources[:, None], self.targets[target])
        )
        row, rival = self._rivals(bounds, distance.max(axis=1))
        new = (rival != own[row]) & (rival[:, None] != target[row]).all(axis=1)
        row, rival = row[new], rival[new]
        rows = np.append(np.arange(len(sources)).repeat(k), row)
        distances = np.append(distance, shapely.distance(sources[row], self.targets[rival]))
        order = np.lexsort((distances, rows))
        best = order[np.searchsorted(rows[order], np.arange(len(sources)))[:, None] + np.arange(k)]
        return distances[best], np.append(target, rival)[best]

    def _rivals(self, bounds: NDArray, reach: NDArray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        self.boxes = self.boxes or shapely.STRtree(self.targets)
        rows = np.flatnonzero(np.isfinite(reach) & (reach > 0))
        grown = bounds[rows] + (reach[rows, None] + _SLACK) * (-1, -1, 1, 1)
        at, rival = self.boxes.query(shapely.linestrings(grown.reshape(-1, 2, 2)))
        row = rows[at]
        gaps = np.maximum(
            bounds[row, :2] - self.bounds[rival, 2:], self.bounds[rival, :2] - bounds[row, 2:]
        ).clip(0)
        near = np.hypot(*gaps.T) < reach[row]
        return row[near], rival[near]


def _centres(bounds: NDArray) -> NDArray[np.float64]:
    return (bounds[:, :2] + bounds[:, 2:]) / 2


def _are_points(bounds: NDArray) -> bool:
    return bool((bounds[:, :2] == bounds[:, 2:]).all())
