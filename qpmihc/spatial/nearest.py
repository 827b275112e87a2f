"""The nearest of many shapes, outline to outline."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes
from qpmihc.spatial.neighbours import k_nearest

_SIMPLE_VERTICES = 100
"""Two shapes up to this size are compared quickest edge by edge, with no index inside either."""
_BATCH = 100_000
_ROUNDING = 1e-9


class Nearest(NamedTuple):
    distance: NDArray[np.float64]
    """NaN where there is no target."""
    target: NDArray[np.intp]
    """The nearest target's position, or -1. Of several that are equally near, any one."""


def nearest_distances(sources: Any, targets: Any) -> NDArray[np.float64]:
    """The distance from each source to the nearest target, outline to outline, in the geometries' own units.

    Both are arrays, lists or GeoSeries of shapely geometries. The distance is 0 where two shapes touch, overlap or
    hold one another, and NaN for an empty or missing source, or if there is no target.
    """
    return nearest(_as_shapes(sources), _as_shapes(targets), identify=False).distance


def nearest(sources: Shapes, targets: Shapes, identify: bool = True) -> Nearest:
    """As `nearest_distances`, with which target it is. Without `identify`, that part is not to be used."""
    distance, target = np.full(len(sources), np.nan), np.full(len(sources), -1)
    source_sizes, target_sizes = shapely.get_num_coordinates(sources), shapely.get_num_coordinates(targets)
    rows, real = np.flatnonzero(source_sizes), np.flatnonzero(target_sizes)
    if len(rows) and len(real):
        if max(source_sizes.max(), target_sizes.max()) <= _SIMPLE_VERTICES:
            found = [column[:, 0] for column in k_nearest(sources[rows], targets[real], 1)]
        else:
            found = list(_nearest_by_edges(sources[rows], targets[real], identify))
        distance[rows], target[rows] = found[0], real[found[1]]
    return Nearest(distance, target)


def holders(xy: NDArray[np.float64], areas: Shapes) -> NDArray[np.intp]:
    """For each point, an area that it lies in or on, or -1."""
    holder = np.full(len(xy), -1)
    area, point = shapely.STRtree(shapely.points(xy)).query(areas, "intersects")
    holder[point] = area
    return holder


def _as_shapes(shapes: Any) -> Shapes:
    return np.asarray(getattr(shapes, "geometry", shapes), dtype=object).reshape(-1)


def _nearest_by_edges(sources: Shapes, targets: Shapes, identify: bool) -> Nearest:
    """One R-tree holds all the targets' edges, so a nest of a million vertices costs little more than a small one."""
    parts, owner = _simple_parts(targets)
    target = _nested(sources, parts)
    apart = np.flatnonzero(target < 0)
    distance, edges = np.zeros(len(sources)), _linework(parts)
    shapely.prepare(edges)
    ends = np.empty((len(sources), 2))
    for rows in np.split(apart, range(_BATCH, len(apart), _BATCH)):
        links = shapely.get_coordinates(shapely.shortest_line(edges, sources[rows]))
        distance[rows], ends[rows] = np.hypot(*(links[::2] - links[1::2]).T), links[::2]
    distance[distance < _ROUNDING] = 0
    if identify:
        part, row = shapely.STRtree(shapely.points(ends[apart])).query(parts, "dwithin", distance=1e3 * _ROUNDING)
        target[apart[row]] = part
    return Nearest(distance, owner[target])


def _nested(sources: Shapes, targets: Shapes) -> NDArray[np.intp]:
    """A target that holds each source or lies inside it, or -1.

    Where no edges cross, one vertex a part decides. `intersects` would visit every hole of a nest for every cell.
    """
    parts, owner = _simple_parts(sources)
    target = np.full(len(sources), -1)
    inner, outer = shapely.STRtree(shapely.points(_first_vertices(targets))).query(parts, "intersects")[::-1]
    target[owner[outer]] = inner
    holder = holders(_first_vertices(parts), targets)
    target[owner[holder >= 0]] = holder[holder >= 0]
    return target


def _simple_parts(shapes: Shapes) -> tuple[Shapes, NDArray[np.intp]]:
    """Single points, lines and polygons, and the shape that each is from."""
    owner = np.arange(len(shapes))
    while (several := shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        parts, index = shapely.get_parts(shapes[several], return_index=True)
        shapes, owner = np.append(shapes[~several], parts), np.append(owner[~several], owner[several][index])
    filled = ~shapely.is_empty(shapes)
    return shapes[filled], owner[filled]


def _first_vertices(shapes: Shapes) -> NDArray[np.float64]:
    firsts = [np.empty((0, 2))]
    for batch in np.split(shapes, range(_BATCH, len(shapes), _BATCH)):
        sizes = shapely.get_num_coordinates(batch)
        firsts.append(shapely.get_coordinates(batch)[np.cumsum(sizes) - sizes])
    return np.concatenate(firsts)


def _linework(parts: Shapes) -> shapely.MultiLineString:
    """A point joins in as a line of no length."""
    dimensions = shapely.get_dimensions(parts)
    dots = shapely.linestrings(shapely.get_coordinates(parts[dimensions == 0])[:, None].repeat(2, axis=1))
    return shapely.multilinestrings(np.concatenate([dots, parts[dimensions == 1], shapely.get_rings(parts)]))
