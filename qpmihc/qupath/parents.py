"""Under which region each object lies in QuPath's hierarchy."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import Shapes, centroids
from qpmihc.core.objects import TEXT, Objects


def is_area(
    objects: Objects, classes: Sequence[ObjectClass], column: str = "class"
) -> NDArray[np.bool_]:
    return objects[column].isin([one.name for one in classes if one.kind == "areas"]).to_numpy()


def cores(objects: Objects) -> Shapes:
    """A cell is known by its nucleus where it has one: expanded cells leave no gap in which to add a missed one."""
    nuclei = objects["nucleus"].to_numpy()
    return np.where(shapely.is_missing(nuclei), objects.geometry.to_numpy(), nuclei)


def places(objects: Objects, are_areas: NDArray[np.bool_]) -> Shapes:
    """A cell belongs where its core's centroid is. A nest's centroid may lie outside it, and outside its region."""
    points = shapely.centroid(cores(objects))
    points[are_areas] = shapely.point_on_surface(objects.geometry.to_numpy()[are_areas])
    return points


def parent_ids(objects: Objects, regions: Objects, classes: Sequence[ObjectClass]) -> pd.Series:
    """The id of the smallest region that holds each object, or none."""
    regions = regions.iloc[np.argsort(-regions.area.to_numpy(), kind="stable")]
    x, y = centroids(places(objects, is_area(objects, classes))).T
    rows = np.full(len(objects), -1)
    for row, shape in enumerate(regions.geometry):
        left, top, right, bottom = shape.bounds
        near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
        rows[near[shapely.intersects_xy(shape, x[near], y[near])]] = row
    return pd.Series(regions["id"].array.take(rows, allow_fill=True), objects.index, TEXT)
