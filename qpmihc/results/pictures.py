"""An image's pictures for the report, made while its slide is open: an overview, crops to check, a density map."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from qpmihc.core.classes import ObjectClass, to_rgb
from qpmihc.core.files import write_text
from qpmihc.core.geometry import Geometry, Shapes, scale
from qpmihc.core.regions import UNCLASSIFIED
from qpmihc.inputs.formats import write_objects
from qpmihc.models.task import task_named
from qpmihc.results import cutoff
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.checks import featured_class
from qpmihc.results.store import ImageResult
from qpmihc.results.tallies import ImageTallies
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.views import overview
from qpmihc.spatial.fragments import FIELD_DIAMETER_UM
from qpmihc.spatial.grid import Grid
from qpmihc.spatial.hot_spot import HotSpot

PICTURES, POINTS = "pictures.json", "points.tsv"

_OVERVIEW_SIDE, _CROP_SIDE, _MAP_SIDE = 520, 288, 200
_CROPS = 3
_SMOOTHING_UM = 50.0
_REGION_COLOR, _UNREADABLE_COLOR, _FLAG_COLOR, _FIELD_COLOR = "#00a651", "#00b7eb", "#d9730d", "#ff3030"
_HOT_SPOT_COLOR = "#ff9500"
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
    kind: Literal["overview", "crop", "map", "cells"]
    box: tuple[float, float, float, float]
    """What it shows: x, y, width and height at full resolution."""
    size: tuple[int, int]
    jpeg: str
    """Base 64."""
    caption: str = ""
    case: str = ""
    flag: str = ""
    """The code of the doubt that a crop is there to settle."""
    marks: list[Mark] = []
    legend: dict[str, str] = {}
    """What each colour stands for."""

    def placed(self, xy: NDArray) -> NDArray[np.float64]:
        return (xy - self.box[:2]) * self.size / self.box[2:]


class _Spot(NamedTuple):
    """Where a crop is to be taken."""

    xy: NDArray[np.float64]
    """At full resolution."""
    case: str
    why: str = ""
    flag: str = ""


_STORED = TypeAdapter(list[Picture])


def write_pictures(folder: Path, result: ImageResult, pixels: Slide | list[Picture] | None) -> None:
    """Draw a measured result over its slide, or over earlier pictures of it. A `cells` result gets its points too."""
    assert result.tallies
    arranged: Arrangement = result.arranged
    info, tallies = result.info, result.tallies
    if isinstance(pixels, Slide):
        spots = [*_telling_spots(arranged, tallies), *_random_spots(arranged)]
        crops = [_crop(pixels, spot, arranged.pixel_size_um) for spot in spots]
        overviews, galleries = [_overview(pixels)], list(_galleries(arranged, pixels))
    else:
        still_raised = {"", *(flag.code for flag in [*info.flags, *tallies.header.flags])}
        crops = [picture for picture in pixels or () if picture.kind == "crop" and picture.flag in still_raised]
        overviews = [picture for picture in pixels or () if picture.kind == "overview"]
        galleries = [picture for picture in pixels or () if picture.kind == "cells"]
    pictures = [_with_regions(picture, arranged, crops) for picture in overviews]
    pictures += [_with_objects(crop, arranged) for crop in crops]
    if info.scores_a_share and arranged.cell_names:
        pictures.append(_density_map(arranged, tallies))
        if task_named(info.task).geometry == "points":
            write_objects(result.objects, folder / POINTS)
    elif not pictures:
        pictures.append(_with_regions(_object_map(arranged), arranged, []))
    write_text(folder / PICTURES, _STORED.dump_json(pictures + galleries, exclude_defaults=True).decode())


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


def _telling_spots(arranged: Arrangement, tallies: ImageTallies) -> Iterator[_Spot]:
    """What each flag asks the reader to check, and the rim of the largest piece of each kind of unreadable tissue."""
    for flag in [*arranged.result.info.flags, *tallies.header.flags]:
        case = flag.cases[0] if len(flag.cases) == 1 else ""
        for place_um in flag.places_um:
            yield _Spot(np.divide(place_um, arranged.pixel_size_um), case, f"To check ({flag.code})", flag.code)
    for kind, shape in arranged.result.unreadable.items():
        if len(pieces := shapely.get_parts(shape)):
            largest = pieces[shapely.area(pieces).argmax()]
            rim = shapely.get_coordinates(largest.exterior)
            yield _Spot(rim[np.hypot(*(rim - largest.centroid.coords[0]).T).argmin()], "", f"Left out as {kind}")


def _random_spots(arranged: Arrangement) -> Iterator[_Spot]:
    """Each is a random object of another class, the commonest first, so that none is picked for looking well."""
    rng, cases = np.random.default_rng(0), dict.fromkeys(region.label.case for region in arranged.regions)
    names = [one.name for one in _own_classes(arranged) if one.kind == "cells"] or arranged.area_names
    for case in cases:
        rows = np.concatenate([region.rows for region in arranged.regions if region.label.case == case])
        commonest = sorted(names, key=lambda name: -arranged.has[name][rows].sum())
        for name in (commonest * _CROPS)[: _CROPS if len(cases) == 1 else 1]:
            if len(rows):
                of_class = rows[arranged.has[name][rows]]
                xy = arranged.xy[rng.choice(of_class if len(of_class) else rows)]
                middle = np.clip(xy, _CROP_SIDE / 2, np.subtract(arranged.result.info.size, _CROP_SIDE / 2))
                rows = rows[(np.abs(arranged.xy[rows] - middle) > _CROP_SIDE * 0.75).any(axis=1)]
                yield _Spot(xy, case)


def _crop(slide: Slide, spot: _Spot, pixel_size_um: tuple[float, float]) -> Picture:
    side = np.minimum(_CROP_SIDE, slide.size)
    x, y = (spot.xy - side / 2).clip(0, slide.size - side).astype(int).tolist()
    window = Window(x, y, *side.tolist())
    place = "x = {:,.0f} µm, y = {:,.0f} µm".format(*spot.xy * pixel_size_um)
    caption = f"{spot.why}: {place}" if spot.why else place
    crop = _picture("crop", window, _as_rgb(slide.read_scaled(window).pixels, slide), caption)
    return crop.model_copy(update={"case": spot.case, "flag": spot.flag})


def _galleries(arranged: Arrangement, slide: Slide) -> Iterator[Picture]:
    """For each case whose cells were graded, some from either side of the cutoff."""
    scoring, cases = arranged.result.info.scoring, dict.fromkeys(pool.label.case for pool in arranged.pools)
    for number, case in enumerate(cases):
        cells = np.unique(np.concatenate([arranged.cells_of(one) for one in arranged.pools if one.label.case == case]))
        if not (scoring and len(cells)):
            continue
        shown = cutoff.gallery(arranged, cells, slide, scoring)
        caption = f"Cells below the cutoff of {scoring.cutoffs[0]:g} (top) and above it, with their scores"
        picture = _picture("cells", (0, 0, *shown.pixels.shape[1::-1]), shown.pixels, caption)
        marks = [Mark(color=_REGION_COLOR, path=_path(shown.outlines, picture))]
        marks += [Mark(kind="label", color="#000000", text=text, at=at) for text, at in shown.labels]
        # The box gives the scale, and its corner tells one case's picture from another's.
        box = (number, 0, *np.multiply(picture.size, slide.downsample(cutoff.PIXEL_UM)).tolist())
        yield picture.model_copy(update={"box": box, "case": case, "marks": marks})


def _own_classes(arranged: Arrangement) -> list[ObjectClass]:
    """The objects' classes as the tables name and colour them, without the groups that follow."""
    return arranged.classes[: len(arranged.result.info.classes)]


def _with_objects(crop: Picture, arranged: Arrangement) -> Picture:
    x, y, width, height = crop.box
    left, top, right, bottom = arranged.bounds.T
    near = (left < x + width) & (right > x) & (top < y + height) & (bottom > y)
    nuclei = arranged.result.objects["nucleus"].to_numpy()
    marks, legend = [], {}

    def add(name: str, color: str, shapes: Shapes) -> None:
        is_dot = shapely.get_dimensions(shapes) == 0
        dots = "".join(f"M{a:.0f} {b:.0f}h0" for a, b in crop.placed(shapely.get_coordinates(shapes[is_dot])))
        lines = shapely.clip_by_rect(shapely.boundary(shapes[~is_dot]), x - 2, y - 2, x + width + 2, y + height + 2)
        for mark in (Mark(kind="dots", color=color, path=dots), Mark(color=color, path=_path(lines, crop))):
            if mark.path:
                marks.append(mark)
                legend[name] = color

    for one, own in zip(_own_classes(arranged), arranged.result.info.classes, strict=True):
        rows = np.flatnonzero(near)
        rows = rows[(arranged.result.objects["class"].iloc[rows].fillna(UNCLASSIFIED) == own.name).to_numpy(bool)]
        add(one.name, one.color, np.where(shapely.area(nuclei[rows]) > 0, nuclei[rows], arranged.shapes[rows]))
    add("Unreadable", _UNREADABLE_COLOR, np.array(list(arranged.result.unreadable.values()), object))
    return crop.model_copy(update={"marks": marks, "legend": legend})


def _with_regions(picture: Picture, arranged: Arrangement, crops: list[Picture]) -> Picture:
    marks = [
        Mark(color=_REGION_COLOR, path=_path(shapely.boundary(region.drawn), picture), case=region.label.case)
        for region in arranged.regions
    ]
    legend = picture.legend if picture.kind == "map" else {}
    legend = legend | {"Region": _REGION_COLOR}
    if unreadable := list(arranged.result.unreadable.values()):
        marks.append(Mark(color=_UNREADABLE_COLOR, path=_path(shapely.boundary(unreadable), picture)))
        legend["Unreadable"] = _UNREADABLE_COLOR
    for crop in crops:
        corners = picture.placed(np.cumsum(np.reshape(crop.box, (2, 2)), axis=0))
        (left, top), (right, bottom) = corners + np.array([[-1.5], [1.5]])
        path = f"M{left:.0f} {top:.0f}H{right:.0f}V{bottom:.0f}H{left:.0f}Z"
        marks.append(Mark(color=_FLAG_COLOR if crop.flag else "#000000", path=path, case=crop.case))
    return picture.model_copy(update={"marks": marks, "legend": legend})


def _object_map(arranged: Arrangement) -> Picture:
    grid, tissue = _map_grid(arranged, _OVERVIEW_SIDE)
    pixels = np.where(tissue[..., None], 238, np.full(3, 255)).astype(np.uint8)
    classes = _own_classes(arranged)
    for one in sorted(classes, key=lambda one: (one.kind == "cells", -arranged.has[one.name].sum())):
        if one.kind == "areas":
            pixels[grid.fill(arranged.outline(arranged.cover(one.name)))] = np.add(to_rgb(one.color), 255) // 2
        else:
            dots = grid.count(arranged.points[arranged.has[one.name]]).astype(bool).view(np.uint8)
            is_sparse = arranged.is_cell.sum() < tissue.sum() / 8
            pixels[cv2.dilate(dots, np.ones((3, 3) if is_sparse else (1, 1))) > 0] = to_rgb(one.color)
    picture = _picture("map", _box(grid, arranged), pixels, "Regions and objects (the slide's pixels were not at hand)")
    return picture.model_copy(update={"legend": {one.name: one.color for one in classes}})


def _density_map(arranged: Arrangement, tallies: ImageTallies) -> Picture:
    name = featured_class(arranged.cell_names)
    pools = [
        pair for pair in zip(tallies.header.labels, tallies.values, strict=True) if ("field_hits", name) in pair[1]
    ]
    rings = [
        (label.case, scale(shapely.Point(x, y).buffer(FIELD_DIAMETER_UM / 2), np.reciprocal(arranged.pixel_size_um)))
        for label, tally in pools
        for x, y, hits in zip(*(tally[key, name] for key in ("field_x_um", "field_y_um", "field_hits")), strict=True)
        if hits
    ]
    grid, tissue = _map_grid(arranged, _MAP_SIDE, [ring for _, ring in rings])
    sigma = np.clip(_SMOOTHING_UM / grid.pitch[0], 1.5, _MAP_SIDE / 16)
    counts, cover = (
        cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma)
        for values in (grid.count(arranged.points[arranged.has[name]]), tissue)
    )
    density = counts / cover.clip(min=0.25) / grid.pixel_um2 * 1e6
    top = max(float(density.max(where=tissue, initial=0)), 1)
    colors = cv2.applyColorMap((density.clip(max=top) * 255 / top).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    caption = f"{name} cells a mm², from 0 (purple) to {top:,.0f} (yellow)"
    picture = _picture("map", _box(grid, arranged), np.where(tissue[..., None], colors, 255), caption)
    for case, ring in rings:
        picture.marks.append(Mark(color=_FIELD_COLOR, path=_path(np.array([ring.exterior]), picture), case=case))
        picture.legend["Hottest field"] = _FIELD_COLOR
    for label, tally in pools:
        spots = zip(*(tally.get((f"hot_spot_{key}", name), ()) for key in HotSpot._fields), strict=True)
        for spot in filter(lambda spot: spot.share, map(HotSpot._make, spots)):
            ring = scale(shapely.Point(spot.x, spot.y).buffer(spot.radius), np.reciprocal(arranged.pixel_size_um))
            path = _path(np.array([ring.exterior]), picture)
            picture.marks.append(Mark(color=_HOT_SPOT_COLOR, path=path, case=label.case))
            picture.legend["Hot spot"] = _HOT_SPOT_COLOR
    for label, tally in pools:
        centres_um = np.column_stack([tally["fragment_x_um",], tally["fragment_y_um",]])[:_MOST_FRAGMENT_LABELS]
        if len(centres_um) > 1 and not label.case:
            for number, (x, y) in enumerate(picture.placed(centres_um / arranged.pixel_size_um).round(), 1):
                text = f"{label.region_class} {number}" if len(pools) > 1 else str(number)
                picture.marks.append(Mark(kind="label", color="#000000", text=text, at=(x, y)))
    return picture


def _map_grid(arranged: Arrangement, side: int, also: Sequence[Geometry] = ()) -> tuple[Grid, NDArray[np.bool_]]:
    """A grid over the regions and any other shapes, and which of its pixels are tissue."""
    corners = (
        np.nan_to_num(shapely.total_bounds([*arranged.result.regions.geometry, *also])).reshape(2, 2)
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


def _picture(kind: str, box: tuple[float, ...], rgb: NDArray, caption: str) -> Picture:
    quality = [cv2.IMWRITE_JPEG_QUALITY, 90 if kind in ("map", "cells") else 70]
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
