"""Shapes made valid the way that QuPath fills them, and on the grid that it snaps them to."""

from typing import Any

import numpy as np
import shapely

from qpmihc.core.geometry import Geometry, Shapes, polygons_of

MOST_CROSSINGS = 10_000
DECIMALS = 2


def repair(shapes: Any) -> Shapes:
    """Valid shapes. An outline that crosses itself covers every face that it winds around, as QuPath paints it."""
    shapes = np.array(shapes, dtype=object)
    for index in np.flatnonzero(~shapely.is_valid(shapes) & (shapely.get_dimensions(shapes) == 2)):
        shapes[index] = _repaired(shapes[index])
    return shapes


def snap(shapes: Any) -> Shapes:
    """Valid shapes with every vertex on QuPath's grid of 0.01 px, and no collection of mixed kinds."""
    shapes = np.array(shapes, dtype=object)
    for index in np.flatnonzero(
        shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    ):
        shapes[index] = _of_one_kind(shapes[index])
    snapped = shapely.transform(shapes, lambda xy: xy.round(DECIMALS))
    broken = ~shapely.is_valid(snapped) & (shapely.get_dimensions(snapped) == 2)
    snapped[broken] = shapely.set_precision(repair(shapes[broken]), 10.0**-DECIMALS)
    return snapped


def _of_one_kind(collection: Geometry) -> Geometry:
    parts = shapely.get_parts(shapely.get_parts(collection))
    kept = parts[shapely.get_dimensions(parts) == shapely.get_dimensions(collection)]
    return shapely.union_all(repair(kept)) if len(kept) else shapely.Polygon()


def _repaired(shape: Geometry) -> Geometry:
    areas = []
    for part in shapely.get_parts(shapely.get_parts(shape)):
        if rings := [_filled(ring) for ring in shapely.get_rings(part)]:
            areas.append(rings[0].difference(shapely.union_all(rings[1:])))
    polygons = polygons_of(shapely.union_all(areas))
    return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(list(polygons))


def _filled(ring: Geometry) -> Geometry:
    """The faces with a non-zero winding number. GEOS's own repairs differ from this on tangled rings."""
    if (simple := shapely.Polygon(ring)).is_valid:
        return simple
    xy = shapely.get_coordinates(ring)
    _refuse_scribble(xy)
    faces = shapely.get_parts(shapely.polygonize([shapely.unary_union(shapely.LineString(ring))]))
    inside = shapely.get_coordinates(shapely.point_on_surface(faces))
    return shapely.union_all(
        [shapely.Polygon(), *faces[[_winding(xy, x, y) != 0 for x, y in inside]]]
    )


def _refuse_scribble(ring: np.ndarray) -> None:
    """Crossings can grow with the square of the vertices, so they are counted a few edges at a time."""
    edges = shapely.linestrings(np.stack([ring[:-1], ring[1:]], axis=1))
    tree, crossings = shapely.STRtree(edges), 0
    for start in range(0, len(edges), 32):
        crossings += tree.query(edges[start : start + 32], "crosses").shape[1]
        if crossings > 2 * MOST_CROSSINGS:
            raise ValueError(f"an outline crosses itself more than {MOST_CROSSINGS:,} times")


def _winding(ring: np.ndarray, x: float, y: float) -> int:
    above = ring[:, 1] > y
    edges = np.flatnonzero(above[:-1] != above[1:])
    (x0, y0), (x1, y1) = ring[edges].T, ring[edges + 1].T
    return int(np.sign(y1 - y0)[x0 + (y - y0) / (y1 - y0) * (x1 - x0) > x].sum())
