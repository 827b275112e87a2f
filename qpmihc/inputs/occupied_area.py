"""Where the tissue was, when only its cells say so."""

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, Shapes, centroids, scale, union_of
from qpmihc.core.outlines import mask_to_polygons
from qpmihc.core.units import PixelSize
from qpmihc.spatial.grid import Grid, distance_from
from qpmihc.spatial.merging import merged
from qpmihc.spatial.outline import Outline, as_points

_NEIGHBOURS, _SAMPLE = 8, 2000
_GAP_IN_SPACINGS, _SMALLEST_GAP_UM = 2.5, 25.0
"""The radius of the largest gap that is taken for tissue. Chance leaves none so large among evenly spread cells."""
_MARGIN_IN_SPACINGS = 0.6
_MOST_PIXELS = 25e6


def occupied_area(cells: Shapes, areas: Shapes, pixel_size_um: PixelSize) -> Geometry:
    """The area that the objects are spread over, in pixels: narrow gaps between them are closed, wide ones are not."""
    xy, outline = centroids(cells) * pixel_size_um, Outline.of(merged(areas), pixel_size_um)
    spacing = _spacing(xy)
    reach = max(_GAP_IN_SPACINGS * spacing, _SMALLEST_GAP_UM)
    low, high = (outline + Outline.of_points(as_points(xy))).extent()
    grid = Grid.over(low - reach * (2 + 2j), high + reach * (2 + 2j), spacing / 5, _MOST_PIXELS)
    pitch = grid.pitch[0]
    margin = max(_MARGIN_IN_SPACINGS * spacing, 1.5 * pitch)
    seeds = grid.fill(outline)
    seeds[grid.locate(np.append(as_points(xy), outline.vertices))] = True
    reach = max(reach, margin + pitch)
    closed = distance_from(distance_from(seeds) * pitch > reach) * pitch > reach - margin
    in_um = shapely.transform(
        mask_to_polygons(closed), lambda at: at * grid.pitch + (grid.corner.real, grid.corner.imag)
    )
    return scale(shapely.multipolygons(in_um), (1 / pixel_size_um[0], 1 / pixel_size_um[1]))


def share_out(area: Geometry, xy: NDArray[np.float64], labels: NDArray) -> dict[str, Geometry]:
    """Give each part of an area to the label of the nearest cell."""
    xy, first = np.unique(xy, axis=0, return_index=True)
    if len(names := np.unique(labels[first])) == 1:
        return {names[0]: area}
    tiles = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(xy), extend_to=area, ordered=True)
    )
    return {
        name: union_of(shapely.union_all(tiles[labels[first] == name]) & area) for name in names
    }


def _spacing(xy: NDArray[np.float64]) -> float:
    """The side of the square that a typical cell has to itself."""
    from scipy.spatial import KDTree

    if (k := min(_NEIGHBOURS, len(xy) - 1)) < 1:
        return 10.0
    reach = KDTree(xy, balanced_tree=False).query(xy[:: len(xy) // _SAMPLE + 1], [k + 1])[0]
    return max(float(np.median(reach)) * (np.pi / k) ** 0.5, 5.0)
