"""The union of many areas, most of which touch no other."""

import numpy as np
import shapely

from qpmihc.core.geometry import Shapes, polygons_of


def single_polygons(shapes: Shapes) -> Shapes:
    """As `polygons_of`, but shapes that are single polygons already are not copied."""
    single = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    return np.append(shapes[single & ~shapely.is_empty(shapes)], polygons_of(shapes[~single]))


def merged(shapes: Shapes) -> Shapes:
    """Polygons that cover the same area and do not overlap. Only those that meet go through an overlay."""
    polygons = single_polygons(shapes)
    if len(polygons) < 2:
        return polygons
    from scipy.sparse import coo_array, csgraph

    polygons = polygons[np.argsort(-shapely.get_num_coordinates(polygons), kind="stable")]
    larger, smaller = shapely.STRtree(polygons).query(polygons)
    larger, smaller = larger[larger < smaller], smaller[larger < smaller]
    shapely.prepare(tested := polygons[np.unique(larger)])
    meet = shapely.intersects(polygons[larger], polygons[smaller])
    shapely.destroy_prepared(tested)
    links = coo_array(
        (np.ones(meet.sum()), (larger[meet], smaller[meet])), shape=(len(polygons),) * 2
    )
    group = csgraph.connected_components(links, directed=False)[1]
    alone = np.bincount(group)[group] == 1
    rest = np.flatnonzero(~alone)[np.argsort(group[~alone], kind="stable")]
    unions = [
        shapely.union_all(polygons[rows])
        for rows in np.split(rest, np.flatnonzero(np.diff(group[rest])) + 1)
    ]
    return np.append(polygons[alone], polygons_of(np.array(unions, object)))
