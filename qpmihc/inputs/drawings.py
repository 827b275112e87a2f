"""Pen strokes, boxes and ellipses, as slide viewers store them, made into shapes."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry
from qpmihc.core.regions import IGNORE
from qpmihc.qupath.rows import sound_shapes

Vertices = NDArray[np.float64]

_LONG_GAP = 5
"""A pen stroke is open if its ends are this many of its longest steps apart."""


class Drawing(NamedTuple):
    kind: str
    """outline, box, ellipse, line or dots."""
    xy: Vertices
    class_name: str | None
    name: str | None
    color: str | None
    is_negative: bool = False


Layer = list[Drawing]
"""Drawings that belong together: a negative one cuts the others, and open strokes are joined."""


def shapes_of(layer: Layer) -> list[tuple[Geometry, Drawing]]:
    """A negative region is a hole in those round it. Where a layer has no others, it is ignored everywhere."""
    drawings = _strokes_joined([drawing for drawing in layer if len(drawing.xy)])
    shapes = sound_shapes(np.array([_shape(drawing) for drawing in drawings], object))
    is_area = shapely.area(shapes) > 0
    is_negative = np.array([drawing.is_negative for drawing in drawings], bool)
    holes, areas = shapes[is_area & is_negative], np.flatnonzero(is_area & ~is_negative)
    if not len(areas):
        drawings = [one._replace(class_name=IGNORE) if one.is_negative else one for one in drawings]
        return list(zip(shapes, drawings, strict=True))
    tree = shapely.STRtree(holes)
    for index in areas:
        near = holes[tree.query(shapes[index])]
        # An island that was drawn inside a hole stays.
        cutting = near[~shapely.contains_properly(near, shapes[index])]
        if len(cutting):
            shapes[index] = shapes[index].difference(shapely.union_all(cutting))
    return [
        (shape, one) for shape, one in zip(shapes, drawings, strict=True) if not one.is_negative
    ]


def _shape(drawing: Drawing) -> Geometry:
    xy, kind = drawing.xy, drawing.kind
    low, high = xy.min(axis=0), xy.max(axis=0)
    if kind == "dots" or len(xy) == 1:
        return shapely.MultiPoint(xy)
    if kind == "ellipse":
        angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return shapely.Polygon((high + low) / 2 + circle * (high - low) / 2)
    if kind == "box" and len(xy) == 2:
        return shapely.box(*low, *high)
    if kind == "box":
        return shapely.MultiPoint(xy).convex_hull
    return shapely.LineString(xy) if kind == "line" or len(xy) == 2 else shapely.Polygon(xy)


def _strokes_joined(drawings: Layer) -> Layer:
    """A large outline is drawn in several pen strokes, each from where another ended."""
    whole = [one for one in drawings if not _is_open(one)]
    strokes = [one for one in drawings if _is_open(one)]
    while strokes:
        stroke = strokes.pop(0)
        while (following := _next_stroke(stroke, strokes)) is not None:
            index, xy = following
            stroke = stroke._replace(xy=xy)
            del strokes[index]
        whole.append(stroke)
    return whole


def _is_open(drawing: Drawing) -> bool:
    if drawing.kind != "outline" or len(drawing.xy) < 2:
        return False
    steps = np.hypot(*np.diff(drawing.xy, axis=0).T)
    return _gap(drawing.xy[0], drawing.xy[-1]) > _LONG_GAP * steps.max()


def _next_stroke(stroke: Drawing, others: Layer) -> tuple[int, Vertices] | None:
    """Which stroke meets one of this one's ends, far nearer than its own other end, and the two as one."""
    nearest, found = _gap(stroke.xy[0], stroke.xy[-1]) / _LONG_GAP, None
    for index, other in enumerate(others):
        if other.is_negative != stroke.is_negative:
            continue
        for first in (stroke.xy, stroke.xy[::-1]):
            for second in (other.xy, other.xy[::-1]):
                gap = _gap(first[-1], second[0])
                if gap < min(nearest, _gap(second[0], second[-1]) / _LONG_GAP):
                    nearest, found = gap, (index, np.vstack([first, second]))
    return found


def _gap(one: Vertices, other: Vertices) -> float:
    return float(np.hypot(*(one - other)))
