"""From traced patches to compartments that are smooth, and light enough to edit."""

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.geometry import Shapes

SMALLEST_UM2 = 400.0
"""A patch the size of three or four cells is no compartment."""
_TOLERANCE_UM = 3.5


def tidy(areas: pd.DataFrame, pixel_size_um: float) -> pd.DataFrame:
    """Give specks and lumens to the patch round them, and smooth the outlines. Neighbours still share theirs."""
    areas = areas[
        shapely.area(areas["geometry"].to_numpy(object)) * pixel_size_um**2 >= SMALLEST_UM2
    ]
    if areas.empty:
        return areas
    filled = _without_empty_holes(areas["geometry"].to_numpy(object))
    return areas.assign(geometry=shapely.coverage_simplify(filled, _TOLERANCE_UM / pixel_size_um))


def _without_empty_holes(patches: Shapes) -> Shapes:
    rings, owner = shapely.get_rings(patches, return_index=True)
    is_kept = np.diff(owner, prepend=-1) > 0
    holes = np.flatnonzero(~is_kept)
    inner_points = shapely.STRtree(shapely.point_on_surface(patches))
    is_kept[holes[inner_points.query(shapely.polygons(rings[holes]), "contains")[0]]] = True
    return shapely.polygons(rings[is_kept], indices=owner[is_kept])
