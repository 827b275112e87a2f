"""Operations on whole arrays of shapes."""

from typing import Any, TypeAlias

import numpy as np
import shapely
from numpy.typing import NDArray

Shapes: TypeAlias = NDArray[np.object_]
Geometry: TypeAlias = shapely.Geometry


def scale(shapes: Any, factors: tuple[float, float] | NDArray) -> Any:
    """Scale about the origin. With a pixel size as the factors, this turns pixels into µm."""
    return shapely.transform(shapes, lambda xy: xy * factors)


def polygons_of(shapes: Any) -> Shapes:
    """The polygons in any shapes, without the lines and points that an overlay can leave."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[shapely.area(parts) > 0]


def union_of(shapes: Any) -> Geometry:
    """The area that any of the shapes covers, as one MultiPolygon, which may be empty. Each must be valid."""
    parts = polygons_of(shapes)
    is_one_area = np.size(shapes) == 1 and np.all(
        shapely.get_type_id(shapes) != shapely.GeometryType.GEOMETRYCOLLECTION
    )
    return shapely.MultiPolygon(
        list(parts if is_one_area else polygons_of(shapely.union_all(parts)))
    )


def centroids(shapes: Any) -> NDArray[np.float64]:
    """An (n, 2) array, with NaN for an empty shape."""
    shapes = np.asarray(shapes, dtype=object)
    are_points = (shapely.get_type_id(shapes) == shapely.GeometryType.POINT).all()
    return shapely.bounds(shapes if are_points else shapely.centroid(shapes))[:, :2]


def cell_centres(outlines: Any, nuclei: Any) -> NDArray[np.float64]:
    """Where cells lie: at the centroid of the nucleus, as in QuPath, or of the outline where there is none."""
    nuclei = np.asarray(nuclei, dtype=object)
    return centroids(
        np.where(shapely.is_missing(nuclei), np.asarray(outlines, dtype=object), nuclei)
    )
