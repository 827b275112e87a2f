"""Bands as annotations for QuPath. They are traced from distance maps, to be looked at: the tables have the areas."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import to_hex
from qpmihc.core.geometry import Shapes
from qpmihc.core.objects import Objects, make_objects, reproducible_ids
from qpmihc.core.outlines import mask_to_polygons
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.store import ImageResult
from qpmihc.slides.slide import Window
from qpmihc.spatial.grid import Grid, distance_from
from qpmihc.spatial.merging import merged
from qpmihc.spatial.outline import Outline
from qpmihc.spatial.settings import SpatialSettings

BAND_CLASS = "Distance band*"

_TILE = 2048
_PIXELS_ACROSS_A_BAND, _MOST_PIXELS_OF_REACH = 5, 500
_NEAR, _FAR_OUTSIDE, _FAR_INSIDE = (255, 200, 0), (0, 90, 200), (200, 0, 0)


def band_objects(result: ImageResult, settings: SpatialSettings | None = None) -> Objects:
    """One annotation for each band of finite width, within the analysed tissue."""
    arranged = Arrangement(
        result,
        settings or (result.tallies.header.settings if result.tallies else SpatialSettings()),
    )
    edges, tissue = (
        arranged.settings.edges,
        arranged.outline(merged(result.regions["tissue"].to_numpy())),
    )
    if not (
        arranged.target
        and len(edges) > 1
        and len(tissue.vertices)
        and arranged.has[arranged.target].any()
    ):
        return make_objects()
    reach = np.abs(edges).max()
    pitch = max(np.diff(edges).min() / _PIXELS_ACROSS_A_BAND, reach / _MOST_PIXELS_OF_REACH)
    low, high = tissue.extent()
    pieces = list(
        zip(
            *_traced(arranged, tissue, Grid.over(low, high, pitch, np.inf), int(reach / pitch) + 2),
            strict=True,
        )
    )
    shapes = np.array(
        [shapely.MultiPolygon(list(merged(np.concatenate(band)))) for band in pieces], object
    )
    pixel = np.array(Grid.over(low, high, pitch, np.inf).pitch)
    shapes = shapely.transform(
        shapes, lambda at: (at * pixel + (low.real, low.imag)) / arranged.pixel_size_um
    )
    columns = {
        "class": BAND_CLASS,
        "name": [f"{near:g} to {far:g} µm from {arranged.target}" for near, far in pairwise(edges)],
        "color": [_color((near + far) / 2, edges) for near, far in pairwise(edges)],
        "object_type": "annotation",
        "id": reproducible_ids(shapes, "band"),
        "source": "qpmihc",
        "z": result.info.z,
        "t": result.info.t,
    }
    return make_objects(shapes, columns)[~shapely.is_empty(shapes)].reset_index(drop=True)


def _traced(
    arranged: Arrangement, tissue: Outline, whole: Grid, halo: int
) -> Iterator[list[Shapes]]:
    """For each tile, the polygons of each band, in the pixels of the whole grid."""
    assert arranged.target is not None
    edges, is_area = arranged.settings.edges, arranged.target in arranged.area_names
    target = arranged.outline(arranged.cover(arranged.target)) if is_area else None
    regions = arranged.outline(merged(arranged.result.regions.geometry.to_numpy()))
    for tile in Window(0, 0, *whole.size).blocks(_TILE):
        x, y, width, height = tile.grown(halo)
        grid = Grid(
            whole.corner + complex(x * whole.pitch[0], y * whole.pitch[1]),
            whole.pitch,
            (width, height),
        )
        core = np.s_[halo:-halo, halo:-halo]
        if (in_tissue := grid.fill(tissue)[core]).any():
            inside = grid.fill(target) if target else _seeds(grid, arranged.edge)
            signed = distance_from(inside) - 0.5 * is_area
            if is_area:
                signed[inside] = 0.5 - distance_from(~inside & grid.fill(regions))[inside]
            band = np.where(
                in_tissue, np.searchsorted(edges, signed[core] * whole.pitch[0], side="right"), 0
            )
            yield [
                _moved(mask_to_polygons(band == number), tile) for number in range(1, len(edges))
            ]


def _seeds(grid: Grid, cells: Outline) -> NDArray[np.bool_]:
    """Cells beyond the grid fall on its rim, which lies out of the bands' reach."""
    return grid.count(cells.vertices) > 0


def _moved(shapes: Shapes, tile: Window) -> Shapes:
    return np.asarray(shapely.transform(shapes, lambda xy: xy + np.array([tile.x, tile.y])), object)


def _color(middle: float, edges: NDArray) -> str:
    far, weight = (
        (_FAR_INSIDE, middle / edges[0]) if middle < 0 else (_FAR_OUTSIDE, middle / edges[-1])
    )
    return to_hex([round(a + (b - a) * weight) for a, b in zip(_NEAR, far, strict=True)])
