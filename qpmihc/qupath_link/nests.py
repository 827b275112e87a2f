"""Nests too intricate for QuPath to draw and hit-test quickly, cut into abutting pieces."""

from collections.abc import Iterator

import numpy as np
import shapely

from qpmihc.core.geometry import Geometry, polygons_of
from qpmihc.core.objects import Objects, concat_objects, reproducible_ids
from qpmihc.core.units import PixelSize

MOST_VERTICES = 50_000
"""A nest with more is cut into pieces with no more."""


def in_pieces(objects: Objects, pixel_size: PixelSize) -> Objects:
    """Only QuPath sees the pieces. Each keeps the nest's measurements, but has an area of its own."""
    intricate = shapely.get_num_coordinates(objects.geometry.to_numpy()) > MOST_VERTICES
    parts = [objects[~intricate]]
    for row in np.flatnonzero(intricate):
        pieces = list(_halved(objects.geometry.iloc[row]))
        copies = objects.iloc[[row] * len(pieces)].reset_index(drop=True).set_geometry(pieces)
        copies["id"] = reproducible_ids(pieces, objects["id"].iloc[row])
        whole = copies["name"].fillna(copies["class"]).fillna("Object")
        copies["name"] = whole + [f", part {number + 1} of {len(pieces)}" for number in range(len(pieces))]
        parts.append(copies.assign(**{"Area µm^2": shapely.area(pieces) * pixel_size[0] * pixel_size[1]}))
    return concat_objects(parts)


def _halved(shape: Geometry) -> Iterator[Geometry]:
    left, top, right, bottom = shape.bounds
    if shapely.get_num_coordinates(shape) <= MOST_VERTICES or max(right - left, bottom - top) < 4:
        yield shape
        return
    x, y = round((left + right) / 2), round((top + bottom) / 2)
    wide = right - left > bottom - top
    halves = (
        [(left, top, x, bottom), (x, top, right, bottom)] if wide else [(left, top, right, y), (left, y, right, bottom)]
    )
    for half in halves:
        piece = shapely.MultiPolygon(list(polygons_of(shape.intersection(shapely.box(*half)))))
        if not piece.is_empty:
            yield from _halved(piece)
