"""The nearest of many shapes, outline to outline."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes
from qpmihc.spatial.neighbours import k_nearest

_SIMPLE_VERTICES = 100
"""Two shapes up to this size are compared quickest edge by edge, with no index inside either."""
_BATCH = 20_000
_VERTICES_IN_A_STRIP, _LEAST_WEIGHT = 1_000_000, 10
_ROUNDING, _ON_OUTLINE = 1e-9, 1e-6


class Nearest(NamedTuple):
    distance: NDArray[np.float64]
    """NaN where there is no target."""
    target: NDArray[np.intp]
    """The nearest target's position, or -1. Of several that are equally near, any one."""


def nearest_distances(sources: Any, targets: Any) -> NDArray[np.float64]:
    """The distance from each source to the nearest target, outline to outline, in the geometries' own units.

    Parameters
    ----------
    sources, targets
        Arrays, lists or GeoSeries of shapely geometries.

    Returns
    -------
    numpy.ndarray
        One distance for each source. It is 0 where two shapes touch, overlap or hold one another, and NaN for an
        empty or missing source, or if there is no target.
    """
    return nearest(_as_shapes(sources), _as_shapes(targets), identify=False).distance


def nearest(sources: Shapes, targets: Shapes, identify: bool = True) -> Nearest:
    """As `nearest_distances`, with which target it is. Without `identify`, that part is not to be used."""
    distance, target = np.full(len(sources), np.nan), np.full(len(sources), -1)
    source_sizes, target_sizes = (
        shapely.get_num_coordinates(sources),
        shapely.get_num_coordinates(targets),
    )
    rows, real = np.flatnonzero(source_sizes), np.flatnonzero(target_sizes)
    if len(rows) and len(real):
        if max(source_sizes.max(), target_sizes.max()) <= _SIMPLE_VERTICES:
            lengths, positions = k_nearest(sources[rows], targets[real], 1)
            found = Nearest(lengths[:, 0], positions[:, 0])
        else:
            found = _nearest_by_edges(sources[rows], targets[real], identify)
        distance[rows], target[rows] = found.distance, real[found.target]
    return Nearest(distance, target)


def holders(xy: NDArray[np.float64], areas: Shapes) -> NDArray[np.intp]:
    """For each point, an area that it lies in or on, or -1."""
    holder = np.full(len(xy), -1)
    area, point = shapely.STRtree(shapely.points(xy)).query(areas, "intersects")
    holder[point] = area
    return holder


def distances_to_edges(
    sources: Shapes, targets: Shapes
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From each source's outline to the nearest outline of a target, and the place on it. All are single shapes."""
    distance, ends = np.empty(len(sources)), np.empty((len(sources), 2))
    for rows, near in _strips(sources, targets):
        edges = shapely.multilinestrings(_linework(near))
        shapely.prepare(edges)
        links = shapely.get_coordinates(shapely.shortest_line(edges, sources[rows]))
        distance[rows], ends[rows] = np.hypot(*(links[::2] - links[1::2]).T), links[::2]
    return np.where(distance < _ROUNDING, 0, distance), ends


def _strips(sources: Shapes, targets: Shapes) -> Iterator[tuple[NDArray[np.intp], Shapes]]:
    """Strips of sources, each with the targets that could be nearest to it, so that no index holds a whole slide."""
    sizes = shapely.get_num_coordinates(sources).clip(_LEAST_WEIGHT)
    if sizes.sum() <= _VERTICES_IN_A_STRIP:
        yield np.arange(len(sources)), targets
        return
    from scipy.spatial import KDTree

    bounds, (_, tops, _, bottoms) = shapely.bounds(sources), shapely.bounds(targets).T
    known = KDTree(_first_vertices(targets), balanced_tree=False)
    order = np.argsort(bounds[:, 1])
    for rows in np.split(
        order, np.flatnonzero(np.diff(np.cumsum(sizes[order]) // _VERTICES_IN_A_STRIP)) + 1
    ):
        rows = rows[np.argsort(bounds[rows, 0])]
        reach = known.query(_first_vertices(sources[rows]))[0] + _ON_OUTLINE
        yield (
            rows,
            targets[
                (bottoms >= (bounds[rows, 1] - reach).min())
                & (tops <= (bounds[rows, 3] + reach).max())
            ],
        )


def _as_shapes(shapes: Any) -> Shapes:
    return np.asarray(getattr(shapes, "geometry", shapes), dtype=object).reshape(-1)


def _nearest_by_edges(sources: Shapes, targets: Shapes, identify: bool) -> Nearest:
    """One R-tree holds all the targets' edges, so a nest of a million vertices costs little more than a small one."""
    (sources, of_source), (targets, of_target) = _simple_parts(sources), _simple_parts(targets)
    target = _nested(sources, targets)
    apart = np.flatnonzero(target < 0)
    distance = np.zeros(len(sources))
    if len(apart):
        distance[apart], ends = distances_to_edges(sources[apart], targets)
        target[apart] = _owners(ends, targets) if identify else 0
    order = np.lexsort((distance, of_source))
    best = order[np.diff(of_source[order], prepend=-1) > 0]
    return Nearest(distance[best], of_target[target[best]])


def _owners(xy: NDArray[np.float64], shapes: Shapes) -> NDArray[np.intp]:
    """The shape on whose outline each point lies. Most lie in the box of only one."""
    points, owner = shapely.points(xy), np.full(len(xy), -1)
    boxes = shapely.bounds(shapes) + np.array([-1, -1, 1, 1]) * _ON_OUTLINE
    shape, point = shapely.STRtree(points).query(shapely.linestrings(boxes.reshape(-1, 2, 2)))
    owner[point] = shape
    unsure = np.bincount(point, minlength=len(xy))[point] > 1
    rivals, rows = np.unique(shape[unsure]), np.unique(point[unsure])
    shape, point = shapely.STRtree(points[rows]).query(
        shapes[rivals], "dwithin", distance=_ON_OUTLINE
    )
    owner[rows[point]] = rivals[shape]
    return owner


def _nested(sources: Shapes, targets: Shapes) -> NDArray[np.intp]:
    """A target that holds each source or lies inside it, or -1.

    Where no edges cross, one vertex decides. `intersects` would visit every hole of a nest for every cell.
    """
    target = holders(_first_vertices(sources), targets)
    rest = np.flatnonzero((target < 0) & (shapely.get_dimensions(sources) == 2))
    outer, inner = shapely.STRtree(shapely.points(_first_vertices(targets))).query(
        sources[rest], "intersects"
    )
    target[rest[outer]] = inner
    return target


def _simple_parts(shapes: Shapes) -> tuple[Shapes, NDArray[np.intp]]:
    """Single points, lines and polygons, and the shape that each is from. A part of no length becomes a point."""
    owner = np.arange(len(shapes))
    while (several := shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        parts, index = shapely.get_parts(shapes[several], return_index=True)
        shapes, owner = (
            np.append(shapes[~several], parts),
            np.append(owner[~several], owner[several][index]),
        )
    filled = ~shapely.is_empty(shapes)
    shapes, bounds = shapes[filled], shapely.bounds(shapes[filled])
    collapsed = (bounds[:, :2] == bounds[:, 2:]).all(axis=1) & (shapely.get_dimensions(shapes) > 0)
    shapes[collapsed] = shapely.points(bounds[collapsed, :2])
    return shapes, owner[filled]


def _first_vertices(shapes: Shapes) -> NDArray[np.float64]:
    firsts = [np.empty((0, 2))]
    for batch in np.split(shapes, range(_BATCH, len(shapes), _BATCH)):
        sizes = shapely.get_num_coordinates(batch)
        firsts.append(shapely.get_coordinates(batch)[np.cumsum(sizes) - sizes])
    return np.concatenate(firsts)


def _linework(parts: Shapes) -> Shapes:
    """A point joins in as the shortest of lines: GEOS passes over an edge of no length, and crashes if all are such."""
    dimensions = shapely.get_dimensions(parts)
    xy = shapely.get_coordinates(parts[dimensions == 0])
    dots = shapely.linestrings(
        np.stack([xy, xy + np.maximum(np.spacing(np.abs(xy)), 1e-12)], axis=1)
    )
    return np.concatenate([dots, parts[dimensions == 1], shapely.get_rings(parts)])
