"""An image's pictures for the report, made while its slide is open: an overview, crops to check, a density map."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import TypeAdapter

from qpmihc.core.classes import to_rgb
from qpmihc.core.files import write_text
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Shapes
from qpmihc.core.regions import UNCLASSIFIED
from qpmihc.inputs.formats import write_objects
from qpmihc.models.task import task_named
from qpmihc.results import cutoff
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.drawing import Mark, Picture, encode, svg_path
from qpmihc.results.maps import density_map, object_map
from qpmihc.results.store import ImageResult
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.views import overview

PICTURES, POINTS = "pictures.json", "points.tsv"

_OVERVIEW_SIDE, _CROP_SIDE = 520, 288
_CROPS = 3
_REGION_COLOR, _UNREADABLE_COLOR, _FLAG_COLOR = "#00a651", "#00b7eb", "#d9730d"
_RING_UM = 15.0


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
    flags = [*info.flags, *tallies.header.flags]
    if isinstance(pixels, Slide):
        spots = [*_telling_spots(arranged, flags), *_random_spots(arranged)]
        crops = [_crop(pixels, spot, arranged.pixel_size_um) for spot in spots]
        overviews, galleries = [_overview(pixels)], list(_galleries(arranged, pixels))
    else:
        still_raised = {"", *(flag.code for flag in flags)}
        crops = [
            picture
            for picture in pixels or ()
            if picture.kind == "crop" and picture.flag in still_raised
        ]
        overviews = [picture for picture in pixels or () if picture.kind == "overview"]
        galleries = [picture for picture in pixels or () if picture.kind == "cells"]
    pictures = [_with_regions(picture, arranged, crops) for picture in overviews]
    pictures += [_with_objects(crop, arranged, flags) for crop in crops]
    if info.scores_a_share and arranged.cell_names:
        pictures.append(density_map(arranged, tallies))
        if task_named(info.task).geometry == "points":
            write_objects(result.objects, folder / POINTS)
    elif not pictures:
        pictures.append(_with_regions(object_map(arranged), arranged, []))
    write_text(
        folder / PICTURES, _STORED.dump_json(pictures + galleries, exclude_defaults=True).decode()
    )


def read_pictures(folder: Path) -> list[Picture]:
    """None, if they are missing or damaged. The report then says so."""
    try:
        return _STORED.validate_json((folder / PICTURES).read_bytes())
    except (OSError, ValueError):
        return []


def _overview(slide: Slide) -> Picture:
    patch, (x, y) = overview(slide, _OVERVIEW_SIDE)
    height, width = patch.imaged.shape
    return encode(
        "overview",
        (0, 0, width * x, height * y),
        _as_rgb(patch.pixels, slide),
        "Regions, and where the crops are",
    )


def _telling_spots(arranged: Arrangement, flags: Sequence[Flag]) -> Iterator[_Spot]:
    """What each flag asks the reader to check, and the rim of the largest piece of each kind of unreadable tissue."""
    for flag in flags:
        case = flag.cases[0] if len(flag.cases) == 1 else ""
        for place_um in flag.places_um:
            yield _Spot(
                np.divide(place_um, arranged.pixel_size_um),
                case,
                f"To check ({flag.code})",
                flag.code,
            )
    for kind, shape in arranged.result.unreadable.items():
        if len(pieces := shapely.get_parts(shape)):
            largest = pieces[shapely.area(pieces).argmax()]
            rim = shapely.get_coordinates(largest.exterior)
            xy = rim[np.hypot(*(rim - largest.centroid.coords[0]).T).argmin()]
            region = min(
                arranged.regions, key=lambda region: region.drawn[0].distance(shapely.Point(xy))
            )
            yield _Spot(xy, region.label.case, f"Left out as {kind}")


def _random_spots(arranged: Arrangement) -> Iterator[_Spot]:
    """Each is a random object of another class, the commonest first, so that none is picked for looking well."""
    rng, cases = (
        np.random.default_rng(0),
        dict.fromkeys(region.label.case for region in arranged.regions),
    )
    names = [one.name for one in arranged.own_classes if one.kind == "cells"] or arranged.area_names
    for case in cases:
        rows = np.concatenate(
            [region.rows for region in arranged.regions if region.label.case == case]
        )
        commonest = sorted(names, key=lambda name: -arranged.has[name][rows].sum())
        for name in (commonest * _CROPS)[: _CROPS if len(cases) == 1 else 1]:
            if len(rows):
                of_class = rows[arranged.has[name][rows]]
                xy = arranged.xy[rng.choice(of_class if len(of_class) else rows)]
                middle = np.clip(
                    xy, _CROP_SIDE / 2, np.subtract(arranged.result.info.size, _CROP_SIDE / 2)
                )
                rows = rows[(np.abs(arranged.xy[rows] - middle) > _CROP_SIDE * 0.75).any(axis=1)]
                yield _Spot(xy, case)


def _crop(slide: Slide, spot: _Spot, pixel_size_um: tuple[float, float]) -> Picture:
    side = np.minimum(_CROP_SIDE, slide.size)
    x, y = (spot.xy - side / 2).clip(0, slide.size - side).astype(int).tolist()
    window = Window(x, y, *side.tolist())
    place = "x = {:,.0f} µm, y = {:,.0f} µm".format(*spot.xy * pixel_size_um)
    caption = f"{spot.why}: {place}" if spot.why else place
    crop = encode("crop", window, _as_rgb(slide.read_scaled(window).pixels, slide), caption)
    return crop.model_copy(update={"case": spot.case, "flag": spot.flag})


def _galleries(arranged: Arrangement, slide: Slide) -> Iterator[Picture]:
    """For each case whose cells were graded, some from either side of the cutoff."""
    scoring, cases = (
        arranged.result.info.scoring,
        dict.fromkeys(pool.label.case for pool in arranged.pools),
    )
    for number, case in enumerate(cases):
        cells = np.unique(
            np.concatenate(
                [arranged.cells_of(one) for one in arranged.pools if one.label.case == case]
            )
        )
        if not (scoring and len(cells)):
            continue
        shown = cutoff.gallery(arranged, cells, slide, scoring)
        caption = f"Cells below the cutoff of {scoring.cutoffs[0]:g} (top) and above it, with their scores"
        picture = encode("cells", (0, 0, *shown.pixels.shape[1::-1]), shown.pixels, caption)
        marks = [Mark(color=_REGION_COLOR, path=svg_path(shown.outlines, picture))]
        marks += [
            Mark(kind="label", color="#000000", text=text, at=at) for text, at in shown.labels
        ]
        # The box gives the scale, and its corner tells one case's picture from another's.
        box = (number, 0, *np.multiply(picture.size, slide.downsample(cutoff.PIXEL_UM)).tolist())
        yield picture.model_copy(update={"box": box, "case": case, "marks": marks})


def _with_objects(crop: Picture, arranged: Arrangement, flags: Sequence[Flag]) -> Picture:
    x, y, width, height = crop.box
    left, top, right, bottom = arranged.bounds.T
    near = (left < x + width) & (right > x) & (top < y + height) & (bottom > y)
    nuclei = arranged.result.objects["nucleus"].to_numpy()
    marks, legend = [], {}

    def add(name: str, color: str, shapes: Shapes) -> None:
        is_dot = shapely.get_dimensions(shapes) == 0
        dots = "".join(
            f"M{a:.0f} {b:.0f}h0" for a, b in crop.placed(shapely.get_coordinates(shapes[is_dot]))
        )
        lines = shapely.clip_by_rect(
            shapely.boundary(shapes[~is_dot]), x - 2, y - 2, x + width + 2, y + height + 2
        )
        for mark in (
            Mark(kind="dots", color=color, path=dots),
            Mark(color=color, path=svg_path(lines, crop)),
        ):
            if mark.path:
                marks.append(mark)
                legend[name] = color

    for one, own in zip(arranged.own_classes, arranged.result.info.classes, strict=True):
        rows = np.flatnonzero(near)
        rows = rows[
            (arranged.result.objects["class"].iloc[rows].fillna(UNCLASSIFIED) == own.name).to_numpy(
                bool
            )
        ]
        add(
            one.name,
            one.color,
            np.where(shapely.area(nuclei[rows]) > 0, nuclei[rows], arranged.shapes[rows]),
        )
    places = [
        shapely.Point(place) for flag in flags if flag.code == crop.flag for place in flag.places_um
    ]
    rings_um = shapely.buffer(np.array(places, object), _RING_UM)
    add(
        "To check", _FLAG_COLOR, shapely.transform(rings_um, lambda xy: xy / arranged.pixel_size_um)
    )
    add(
        "Unreadable", _UNREADABLE_COLOR, np.array(list(arranged.result.unreadable.values()), object)
    )
    return crop.model_copy(update={"marks": marks, "legend": legend})


def _with_regions(picture: Picture, arranged: Arrangement, crops: list[Picture]) -> Picture:
    marks = [
        Mark(
            color=_REGION_COLOR,
            path=svg_path(shapely.boundary(region.drawn), picture),
            case=region.label.case,
        )
        for region in arranged.regions
    ]
    legend = picture.legend if picture.kind == "map" else {}
    legend = legend | {"Region": _REGION_COLOR}
    compartments = arranged.result.info.compartment_classes if picture.kind == "overview" else []
    for one in sorted(
        compartments, key=lambda one: one.name == arranged.target
    ):  # a shared line is the tumour's
        for case, shapes in _covers_by_case(arranged, one.name):
            marks.append(
                Mark(color=one.color, path=svg_path(shapely.boundary(shapes), picture), case=case)
            )
        legend[one.name] = one.color
    if unreadable := list(arranged.result.unreadable.values()):
        marks.append(
            Mark(color=_UNREADABLE_COLOR, path=svg_path(shapely.boundary(unreadable), picture))
        )
        legend["Unreadable"] = _UNREADABLE_COLOR
    for crop in crops:
        corners = picture.placed(np.cumsum(np.reshape(crop.box, (2, 2)), axis=0))
        (left, top), (right, bottom) = corners + np.array([[-1.5], [1.5]])
        path = f"M{left:.0f} {top:.0f}H{right:.0f}V{bottom:.0f}H{left:.0f}Z"
        marks.append(Mark(color=_FLAG_COLOR if crop.flag else "#000000", path=path, case=crop.case))
    return picture.model_copy(update={"marks": marks, "legend": legend})


def _covers_by_case(arranged: Arrangement, name: str) -> Iterator[tuple[str, Shapes]]:
    for case in dict.fromkeys(pool.label.case for pool in arranged.pools):
        rows = [arranged.rows_of(name, pool) for pool in arranged.pools if pool.label.case == case]
        yield case, arranged.shapes[np.unique(np.concatenate(rows))]


def _as_rgb(pixels: NDArray, slide: Slide) -> NDArray:
    """Fluorescence is shown with each channel stretched, in its own colour."""
    if slide.is_rgb:
        return pixels
    stretched = pixels / np.quantile(pixels, 0.995, axis=(0, 1)).clip(1e-6)
    return (stretched @ [to_rgb(channel.color) for channel in slide.channels]).clip(0, 255)
