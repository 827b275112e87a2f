"""QuPath's stored ROIs as shapes, all those of one kind at once."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes
from qpmihc.core.repair import repair

_TURN = np.linspace(0, 2 * np.pi, 100, endpoint=False)
_UNIT_ELLIPSE = (np.column_stack([np.cos(_TURN), np.sin(_TURN)]) + 1) / 2
"""The same 100 vertices as in QuPath's own geometry of an ellipse."""


def roi_shapes(kind: str, numbers: NDArray[np.void], arrays: dict[str, list]) -> Shapes:
    """`numbers` has each ROI's primitive fields, and `arrays` its `x` and `y`, or its `wkb`."""
    if kind == "GeometryROI":
        return shapely.from_wkb(np.array(arrays["wkb"], object))
    if kind in ("PolygonROI", "PolylineROI", "PointsROI"):
        return _from_vertices(kind, arrays["x"], arrays["y"])
    if kind in ("AreaROI", "AWTAreaROI"):
        return np.array(
            [_even_odd(x, y) for x, y in zip(arrays["x"], arrays["y"], strict=True)], object
        )
    if kind not in ("RectangleROI", "EllipseROI", "LineROI"):
        raise ValueError(f"it holds a kind of ROI that qpmihc does not know, {kind}")
    corners = np.column_stack([numbers[name] for name in ("x", "y", "x2", "y2")]).astype(float)
    if not np.isfinite(corners).all():
        raise ValueError("a coordinate is not a number")
    if kind == "RectangleROI":
        return shapely.box(*corners.T)
    if kind == "LineROI":
        return shapely.linestrings(corners.reshape(-1, 2, 2))
    return shapely.polygons(
        corners[:, None, :2] + _UNIT_ELLIPSE * (corners[:, None, 2:] - corners[:, None, :2])
    )


def _from_vertices(kind: str, xs: Sequence[bytes], ys: Sequence[bytes]) -> Shapes:
    counts = np.array([len(x) for x in xs]) // 4
    if counts.tolist() != [len(y) // 4 for y in ys]:
        raise ValueError("an outline has unequal numbers of x and y")
    xy = np.column_stack([np.frombuffer(b"".join(values), ">f4") for values in (xs, ys)])
    if not np.isfinite(xy).all():
        raise ValueError("a coordinate is not a number")

    def chosen(where: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
        return xy[where.repeat(counts)].astype(float), np.arange(where.sum()).repeat(counts[where])

    if kind == "PointsROI":
        shapes = np.full(len(counts), shapely.MultiPoint())
        shapes[counts == 1] = shapely.points(chosen(counts == 1)[0])
        built, build = counts > 1, shapely.multipoints
    elif kind == "PolylineROI":
        shapes, built, build = (
            np.full(len(counts), shapely.LineString()),
            counts > 1,
            shapely.linestrings,
        )
    else:
        shapes, built, build = np.full(len(counts), shapely.Polygon()), counts > 2, _polygons
    if built.any():
        vertices, owners = chosen(built)
        shapes[built] = build(vertices, indices=owners)
    return shapes


def _polygons(xy: NDArray[np.float64], indices: NDArray[np.int64]) -> Shapes:
    return shapely.polygons(shapely.linearrings(xy, indices=indices))


def _even_odd(xs: Sequence[bytes], ys: Sequence[bytes]) -> shapely.Geometry:
    """QuPath 0.1 stored an area as rings that never cross, each a shell or a hole."""
    area = shapely.Polygon()
    for ring in repair(_from_vertices("PolygonROI", xs, ys)) if xs else ():
        area = area.symmetric_difference(ring)
    return area
