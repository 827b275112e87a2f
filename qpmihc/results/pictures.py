"""An image's pictures for the report, made while its slide is open: an overview, crops to check, a density map."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from qpmihc.core.classes import to_rgb
from qpmihc.core.files import write_text
from qpmihc.core.geometry import Shapes
from qpmihc.inputs.formats import write_objects
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.checks import featured_class
from qpmihc.results.store import ImageResult
from qpmihc.results.tallies import Tally
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.views import overview
from qpmihc.spatial.fragments import FIELD_DIAMETER_UM
from qpmihc.spatial.grid import Grid

PICTURES, POINTS = "pictures.json", "points.tsv"

_OVERVIEW_SIDE, _CROP_SIDE, _MAP_SIDE = 520, 288, 200
_CROPS = 3
_SMOOTHING_UM = 50.0
_REGION_COLOR = "#00a651"
_MOST_FRAGMENT_LABELS = 12


class Mark(BaseModel):
    """Drawn over a picture, in its own pixels."""

    kind: Literal["outline", "dots", "label"] = "outline"
    color: str
    path: str = ""
    text: str = ""
    at: tuple[float, float] = (0, 0)
    case: str = ""


class Picture(BaseModel):
    kind: Literal["overview", "crop", "map"]
    box: tuple[float, float, float, float]
    """What it shows: x, y, width and height at full resolution."""
    size: tuple[int, int]
    jpeg: str
    """Base 64."""
    caption: str = ""
    case: str = ""
    marks: list[Mark] = []

    def placed(self, xy: NDArray) -> NDArray[np.float64]:
        return (xy - self.box[:2]) * self.size / self.box[2:]


_STORED = TypeAdapter(list[Picture])


def write_pictures(folder: Path, result: ImageResult, pixels: Slide | list[Picture] | None) -> None:
    """Draw a measured result over its slide, or over earlier pictures of it. A `cells` result gets its points too."""
    assert result.tallies
    arranged: Arrangement = result.arranged
    if isinstance(pixels, Slide):
        photos = [_overview(pixels), *_crops(arranged, pixels)]
    else:
        photos = [picture for picture in pixels or () if picture.kind != "map"]
    pictures = [_with_objects(photo, arranged) if photo.kind == "crop" else photo for photo in photos]
    if result.info.scores_a_share and arranged.cell_names:
        pictures.append(_density_map(arranged, result.tallies.values))
        write_objects(result.objects, folder / POINTS)
    elif not photos:
        pictures.append(_with_regions(_object_map(arranged), arranged, []))
    crops = [picture for picture in pictures if picture.kind == "crop"]
    pictures = [
        _with_regions(picture, arranged, crops) if picture.kind == "overview" else picture for picture in pictures
    ]
    write_text(folder / PICTURES, _STORED.dump_json(pictures, exclude_defaults=True).decode())


def read_pictures(folder: Path) -> list[Picture]:
    """None, if they are missing or damaged. The report then says so."""
    try:
        return _STORED.validate_json((folder / PICTURES).read_bytes())
    except (OSError, ValueError):
        return []


def _overview(slide: Slide) -> Picture:
    patch, (x, y) = overview(slide, _OVERVIEW_SIDE)
    height, width = patch.imaged.shape
    return _picture(
        "overview", (0, 0, width * x, height * y), _as_rgb(patch.pixels, slide), "Regions, and where the crops are"
    )


def _crops(arranged: Arrangement, slide: Slide) -> Iterator[Picture]:
    """Each lies round a random object of another class, the commonest first, so none is picked for looking well."""
    rng, cases = np.random.default_rng(0), dict.fromkeys(zone.place.case for zone in arranged.regions)
    side = np.minimum(_CROP_SIDE, slide.size)
    for case in cases:
        rows = np.concatenate([zone.rows for zone in arranged.regions if zone.place.case == case])
        names = sorted(arranged.cell_names or arranged.area_names, key=lambda name: -arranged.has[name][rows].sum())
        for name in (names * _CROPS)[: _CROPS if len(cases) == 1 else 1]:
            if len(rows):
                row = rng.choice(some if len(some := rows[arranged.has[name][rows]]) else rows)
                x, y = (arranged.xy[row] - side / 2).clip(0, slide.size - side).astype(int).tolist()
                rows = rows[(np.abs(arranged.xy[rows] - (x, y) - side / 2) > side * 0.75).any(axis=1)]
                window = Window(x, y, *side.tolist())
                place = "x = {:,.0f} µm, y = {:,.0f} µm".format(*arranged.xy[row] * arranged.pixel_size_um)
                crop = _picture("crop", window, _as_rgb(slide.read_scaled(window).pixels, slide), place)
                yield crop.model_copy(update={"case": case})


def _with_objects(crop: Picture, arranged: Arrangement) -> Picture:
    x, y, width, height = crop.box
    bounds = arranged.bounds
    near = (bounds[:, 0] < x + width) & (bounds[:, 2] > x) & (bounds[:, 1] < y + height) & (bounds[:, 3] > y)
    marks = []
    for one in arranged.result.info.classes:
        shapes = arranged.shapes[near & arranged.has[one.name]]
        is_dot = shapely.get_dimensions(shapes) == 0
        dots = "".join(f"M{a:.0f} {b:.0f}h0" for a, b in crop.placed(shapely.get_coordinates(shapes[is_dot])))
        lines = shapely.clip_by_rect(shapely.boundary(shapes[~is_dot]), x - 2, y - 2, x + width + 2, y + height + 2)
        marks += [Mark(kind="dots", color=one.color, path=dots), Mark(color=one.color, path=_path(lines, crop))]
    return crop.model_copy(update={"marks": [mark for mark in marks if mark.path]})


def _with_regions(picture: Picture, arranged: Arrangement, crops: list[Picture]) -> Picture:
    marks = [
        Mark(color=_REGION_COLOR, path=_path(shapely.boundary(zone.drawn), picture), case=zone.place.case)
        for zone in arranged.regions
    ]
    for crop in crops:
        corners = picture.placed(np.cumsum(np.reshape(crop.box, (2, 2)), axis=0))
        (left, top), (right, bottom) = corners + np.array([[-1.5], [1.5]])
        path = f"M{left:.0f} {top:.0f}H{right:.0f}V{bottom:.0f}H{left:.0f}Z"
        marks.append(Mark(color="#000000", path=path, case=crop.case))
    return picture.model_copy(update={"marks": marks})


def _object_map(arranged: Arrangement) -> Picture:
    grid, tissue = _map_grid(arranged, _OVERVIEW_SIDE)
    pixels = np.where(tissue[..., None], 238, np.full(3, 255)).astype(np.uint8)
    classes = sorted(arranged.result.info.classes, key=lambda one: (one.kind == "cells", -arranged.has[one.name].sum()))
    for one in classes:
        if one.kind == "areas":
            pixels[grid.fill(arranged.outline(arranged.cover(one.name)))] = np.add(to_rgb(one.color), 255) // 2
        else:
            dots = grid.count(arranged.points[arranged.has[one.name]]).astype(bool).view(np.uint8)
            is_sparse = arranged.is_cell.sum() < tissue.sum() / 8
            pixels[cv2.dilate(dots, np.ones((3, 3) if is_sparse else (1, 1))) > 0] = to_rgb(one.color)
    return _picture("map", _box(grid, arranged), pixels, "Regions and objects (the slide's pixels were not at hand)")


def _density_map(arranged: Arrangement, tallies: list[Tally]) -> Picture:
    name, (grid, tissue) = featured_class(arranged.cell_names), _map_grid(arranged, _MAP_SIDE)
    sigma = np.clip(_SMOOTHING_UM / grid.pitch[0], 1.5, _MAP_SIDE / 16)
    counts, cover = (
        cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma)
        for values in (grid.count(arranged.points[arranged.has[name]]), tissue)
    )
    density = counts / cover.clip(min=0.25) / grid.pixel_um2 * 1e6
    top = max(float(density.max(where=tissue, initial=0)), 1)
    colors = cv2.applyColorMap((density.clip(max=top) * 255 / top).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    caption = f"{name} cells a mm², from 0 (purple) to {top:,.0f} (yellow); the hottest field is ringed"
    picture = _picture("map", _box(grid, arranged), np.where(tissue[..., None], colors, 255), caption)
    for tally in (tally for tally in tallies if ("field", name) in tally):
        ring = shapely.Point(tally["field", name][3:]).buffer(FIELD_DIAMETER_UM / 2).exterior
        ring = shapely.transform(ring, lambda xy: xy / arranged.pixel_size_um)
        picture.marks.append(Mark(color="#ff3030", path=_path(np.array([ring]), picture)))
        centres = picture.placed(
            tally["fragments",].reshape(-1, 4)[:_MOST_FRAGMENT_LABELS, 1:3] / arranged.pixel_size_um
        )
        for number, (x, y) in enumerate(centres if len(centres) > 1 else (), 1):
            picture.marks.append(Mark(kind="label", color="#000000", text=str(number), at=(round(x), round(y))))
    return picture


def _map_grid(arranged: Arrangement, side: int) -> tuple[Grid, NDArray[np.bool_]]:
    """A grid over the regions, and which of its pixels are tissue."""
    corners = np.nan_to_num(arranged.result.regions.total_bounds).reshape(2, 2) * arranged.pixel_size_um
    low, high = complex(*corners[0]), complex(*corners[1])
    pitch = max((high - low).real, (high - low).imag, 1) / side
    grid = Grid.over(low - pitch * (2 + 2j), high + pitch * (2 + 2j), pitch, np.inf)
    outlines = map(arranged.tissue_of, arranged.regions)
    return grid, np.any([np.zeros(grid.size[::-1], bool), *map(grid.fill, outlines)], axis=0)


def _box(grid: Grid, arranged: Arrangement) -> tuple[float, ...]:
    in_um = [(grid.corner.real, grid.corner.imag), np.multiply(grid.pitch, grid.size)]
    return tuple((np.array(in_um) / arranged.pixel_size_um).ravel().tolist())


def _picture(kind: str, box: tuple[float, ...], rgb: NDArray, caption: str) -> Picture:
    quality = [cv2.IMWRITE_JPEG_QUALITY, 90 if kind == "map" else 70]
    jpeg = base64.b64encode(
        cv2.imencode(".jpg", cv2.cvtColor(rgb.astype(np.uint8), cv2.COLOR_RGB2BGR), quality)[1].data
    )
    fields = {"kind": kind, "box": box, "size": rgb.shape[1::-1], "jpeg": jpeg.decode(), "caption": caption}
    return Picture.model_validate(fields)


def _as_rgb(pixels: NDArray, slide: Slide) -> NDArray:
    """Fluorescence is shown with each channel stretched, in its own colour."""
    if slide.is_rgb:
        return pixels
    stretched = pixels / np.quantile(pixels, 0.995, axis=(0, 1)).clip(1e-6)
    return (stretched @ [to_rgb(channel.color) for channel in slide.channels]).clip(0, 255)


def _path(lines: Shapes, picture: Picture) -> str:
    parts = shapely.simplify(shapely.transform(shapely.get_parts(lines), picture.placed), 0.5, preserve_topology=False)
    xy, owner = shapely.get_coordinates(parts[shapely.length(parts) > 3], return_index=True)
    starts = np.diff(owner, prepend=-1).astype(bool).tolist()
    return "".join(
        f"{'M' if new else ' '}{x:g} {y:g}" for new, (x, y) in zip(starts, xy.round(1).tolist(), strict=True)
    )
