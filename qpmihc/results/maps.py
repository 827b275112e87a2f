"""Maps of a whole image's objects, which need none of its pixels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import to_rgb
from qpmihc.core.geometry import Geometry, scale
from qpmihc.core.units import PixelSize
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.checks import featured_class
from qpmihc.results.drawing import Mark, Picture, encode, svg_path
from qpmihc.results.tallies import ImageTallies, Tally
from qpmihc.spatial.fragments import FIELD_DIAMETER_UM
from qpmihc.spatial.grid import Grid
from qpmihc.spatial.hot_spot import HotSpot

_OBJECT_MAP_SIDE, _MAP_SIDE = 520, 200
_SMOOTHING_UM = 50.0
_FIELD_COLOR, _HOT_SPOT_COLOR = "#ff00c8", "#ff9500"
_MOST_FRAGMENT_LABELS = 12


class _Ring(NamedTuple):
    name: str
    color: str
    case: str
    disc: Geometry


def object_map(arranged: Arrangement) -> Picture:
    grid, tissue = _map_grid(arranged, _OBJECT_MAP_SIDE)
    pixels = np.where(tissue[..., None], 238, np.full(3, 255)).astype(np.uint8)
    classes = arranged.own_classes
    for one in sorted(
        classes, key=lambda one: (one.kind == "cells", -arranged.has[one.name].sum())
    ):
        if one.kind == "areas":
            pixels[grid.fill(arranged.outline(arranged.cover(one.name)))] = (
                np.add(to_rgb(one.color), 255) // 2
            )
        else:
            dots = grid.count(arranged.points[arranged.has[one.name]]).astype(bool).view(np.uint8)
            is_sparse = arranged.is_cell.sum() < tissue.sum() / 8
            pixels[cv2.dilate(dots, np.ones((3, 3) if is_sparse else (1, 1))) > 0] = to_rgb(
                one.color
            )
    picture = encode(
        "map",
        _box(grid, arranged),
        pixels,
        "Regions and objects (the slide's pixels were not at hand)",
    )
    return picture.model_copy(update={"legend": {one.name: one.color for one in classes}})


def density_map(arranged: Arrangement, tallies: ImageTallies) -> Picture:
    """Of the class that the model scores, with its hot spots ringed and the fragments numbered."""
    name = featured_class(arranged.cell_names)
    labelled = zip(tallies.header.labels, tallies.values, strict=True)
    pools = [(label, tally) for label, tally in labelled if ("field_hits", name) in tally]
    rings = [
        ring
        for label, tally in pools
        for ring in _rings(tally, name, label.case, arranged.pixel_size_um)
    ]
    grid, tissue = _map_grid(arranged, _MAP_SIDE, [ring.disc for ring in rings])
    sigma = np.clip(_SMOOTHING_UM / grid.pitch[0], 1.5, _MAP_SIDE / 16)
    counts, cover = (
        cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma)
        for values in (grid.count(arranged.points[arranged.has[name]]), tissue)
    )
    density = counts / cover.clip(min=0.25) / grid.pixel_um2 * 1e6
    top = max(float(density.max(where=tissue, initial=0)), 1)
    colors = cv2.applyColorMap(
        (density.clip(max=top) * 255 / top).astype(np.uint8), cv2.COLORMAP_VIRIDIS
    )[..., ::-1]
    caption = f"{name} cells a mm², from 0 (purple) to {top:,.0f} (yellow)"
    picture = encode("map", _box(grid, arranged), np.where(tissue[..., None], colors, 255), caption)
    for ring in rings:
        path = svg_path(np.array([ring.disc.exterior]), picture)
        picture.marks.append(Mark(color=ring.color, path=path, case=ring.case))
        picture.legend[ring.name] = ring.color
    for label, tally in pools:
        centres_um = np.column_stack([tally["fragment_x_um",], tally["fragment_y_um",]])[
            :_MOST_FRAGMENT_LABELS
        ]
        if len(centres_um) > 1 and not label.case:
            for number, (x, y) in enumerate(
                picture.placed(centres_um / arranged.pixel_size_um).round(), 1
            ):
                text = f"{label.region_class} {number}" if len(pools) > 1 else str(number)
                picture.marks.append(Mark(kind="label", color="#000000", text=text, at=(x, y)))
    return picture


def _rings(tally: Tally, name: str, case: str, pixel_size_um: PixelSize) -> Iterator[_Ring]:
    def disc(x_um: float, y_um: float, radius_um: float) -> Geometry:
        return scale(
            shapely.Point(x_um, y_um).buffer(radius_um),
            (1 / pixel_size_um[0], 1 / pixel_size_um[1]),
        )

    for x, y, hits in zip(
        *(tally[key, name] for key in ("field_x_um", "field_y_um", "field_hits")), strict=True
    ):
        if hits:
            yield _Ring("Hottest field", _FIELD_COLOR, case, disc(x, y, FIELD_DIAMETER_UM / 2))
    spots = zip(*(tally.get((f"hot_spot_{key}", name), ()) for key in HotSpot._fields), strict=True)
    for spot in map(HotSpot._make, spots):
        if spot.share:
            yield _Ring("Hot spot", _HOT_SPOT_COLOR, case, disc(spot.x, spot.y, spot.radius))


def _map_grid(
    arranged: Arrangement, side: int, also: Sequence[Geometry] = ()
) -> tuple[Grid, NDArray[np.bool_]]:
    """A grid over the regions and any other shapes, and which of its pixels are tissue."""
    corners = (
        np.nan_to_num(shapely.total_bounds([*arranged.result.regions.geometry, *also])).reshape(
            2, 2
        )
        * arranged.pixel_size_um
    )
    low, high = complex(*corners[0]), complex(*corners[1])
    pitch = max((high - low).real, (high - low).imag, 1) / side
    grid = Grid.over(low - pitch * (2 + 2j), high + pitch * (2 + 2j), pitch, np.inf)
    outlines = map(arranged.tissue_of, arranged.regions)
    return grid, np.any([np.zeros(grid.size[::-1], bool), *map(grid.fill, outlines)], axis=0)


def _box(grid: Grid, arranged: Arrangement) -> tuple[float, ...]:
    in_um = [(grid.corner.real, grid.corner.imag), np.multiply(grid.pitch, grid.size)]
    return tuple((np.array(in_um) / arranged.pixel_size_um).ravel().tolist())
