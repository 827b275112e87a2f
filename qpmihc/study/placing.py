"""Imported objects among their regions and tissue, as far as those can be known."""

from dataclasses import replace
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry, centroids, union_of
from qpmihc.core.objects import Objects, concat_objects, reproducible_ids
from qpmihc.core.regions import (
    CASE_ID,
    UNCLASSIFIED,
    automatic_region,
    drawn_areas,
    on_plane,
    plane_of,
)
from qpmihc.core.units import PixelSize
from qpmihc.inputs.cell_tables import REGION
from qpmihc.inputs.detections import of_kind
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.occupied_area import occupied_area, share_out
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import Survey, survey
from qpmihc.results.pictures import Picture
from qpmihc.results.store import ImageResult, image_info, with_tissue
from qpmihc.slides.slide import Downsample, Patch, Slide, Window
from qpmihc.slides.tissue import detect_tissue
from qpmihc.spatial.nearest import holders

_DENOMINATOR = "all the cells of the listed classes"
_MOST_OFF_TISSUE = 0.02
_TOO_MANY_TO_MISS = 50
_SAMPLE = 20_000
_NO_EDGE_PX = 1000
"""Room round the objects of an image of unknown size, so that its made-up edge cuts no region."""

_ESTIMATED = Flag(
    code="estimated_area",
    message="No region was given, so the area is estimated from where the cells lie, and densities are approximate. "
    "Give the region with --roi.",
)
_DRAWN = Flag(
    code="drawn_area",
    message="The tissue could not be told from the image, so densities are over the regions as drawn, with any glass "
    "and lumens in them.",
)


class Placed(NamedTuple):
    result: ImageResult
    drawn: Objects
    """The area annotations, which may serve as the target."""
    pixels: Slide | list[Picture] | None
    corrected: dict[str, int]


class _Unseen(Slide):
    """The frame of an image whose pixels are not at hand."""

    def __init__(self, name: str, size: tuple[int, int], pixel_size_um: PixelSize) -> None:
        self.name, self.size, self.pixel_size_um = name, size, pixel_size_um

    def read_scaled(self, window: Window, downsample: Downsample = (1.0, 1.0)) -> Patch:
        return self.blank(window)


def place(
    image: ImageInput,
    pixel_size_um: PixelSize,
    detections: Objects,
    annotations: Objects,
    classes: list[ObjectClass],
    settings: Settings,
) -> Placed:
    """One image's result, not yet measured. With no region and no pixels, the area is estimated from the cells."""
    everything = concat_objects([annotations, image.roi_objects()])
    has_pixels, size = _has_pixels(image), image.entry and image.entry.size
    if not has_pixels:
        frame = size or _size_round(detections, everything)
        image = replace(image, pixels=_Unseen(image.name, frame, pixel_size_um))
    found = survey(image, settings, annotations)
    if found.drawn.empty:
        found = replace(found, plane=_only_plane(detections, image))
    detections, flags = on_plane(detections, found.plane), []
    if not found.excluded.is_empty:
        detections = _outside(detections, found.excluded, classes)
    if detections.empty:
        raise InputError(
            f"{image.label} has no detections on its regions' plane, outside the excluded areas."
        )
    is_guessed = found.drawn.empty and not has_pixels and not (size and settings.whole_image)
    if is_guessed:
        found = replace(found, drawn=_guessed_regions(detections, classes, pixel_size_um, settings))
        flags.append(_ESTIMATED)
    elif REGION in detections:
        raise InputError(
            "--region-column and --roi both say what the regions are. Give one of them."
        )
    # Without an image there is no edge to clip to, and a table's positions may be negative.
    regions = found.regions if has_pixels or size or not is_guessed else _unclipped(found)
    tissue = _tissue(found, detections) if has_pixels else None
    if tissue is None and not is_guessed:
        flags.append(_DRAWN)
    regions, passed_over = _searched(regions, detections)
    area = union_of(regions.geometry.to_numpy())
    everywhere = shapely.box(0, 0, *found.slide.size) | area.envelope.buffer(1, join_style="mitre")
    unanalysed = union_of((everywhere if tissue is None else tissue) - area)
    regions = (
        regions.assign(tissue=regions.geometry) if tissue is None else with_tissue(regions, tissue)
    )
    info = image_info(found, classes=classes, denominator=_DENOMINATOR, flags=flags + passed_over)
    detections = detections.drop(columns=REGION, errors="ignore").reset_index(drop=True)
    result = ImageResult(info, detections, regions, unanalysed)
    return Placed(
        result,
        on_plane(drawn_areas(everything), found.plane),
        found.slide if has_pixels else None,
        {},
    )


def _has_pixels(image: ImageInput) -> bool:
    """A project's objects can be measured although its slides are elsewhere."""
    if image.entry is None:
        return bool(image.path or image.pixels)
    try:
        image.slide()
    except InputError:
        return False
    return True


def _size_round(detections: Objects, annotations: Objects) -> tuple[int, int]:
    corner = np.nanmax([(0, 0), detections.total_bounds[2:], annotations.total_bounds[2:]], axis=0)
    return int(corner[0]) + _NO_EDGE_PX, int(corner[1]) + _NO_EDGE_PX


def _only_plane(detections: Objects, image: ImageInput) -> tuple[int, int]:
    try:
        return plane_of(detections, image.label)
    except InputError:
        raise InputError(
            f"{image.label} has cells on several planes, and planes are never pooled. Draw the regions on one plane, "
            "or export each plane's cells on their own."
        ) from None


def _outside(detections: Objects, excluded: Geometry, classes: list[ObjectClass]) -> Objects:
    """What lies in an excluded area is no target either."""
    shapes, is_area = detections.geometry.to_numpy().copy(), of_kind(detections, classes, "areas")
    shapely.prepare(excluded)
    cut = is_area & shapely.intersects(excluded, np.where(is_area, shapes, None))
    shapes[cut] = [union_of(shape) for shape in shapely.difference(shapes[cut], excluded)]
    gone = shapely.is_empty(shapes) | (
        ~is_area & shapely.intersects_xy(excluded, centroids(shapes))
    )
    return detections.set_geometry(gpd.GeoSeries(shapes, index=detections.index))[~gone]


def _guessed_regions(
    detections: Objects, classes: list[ObjectClass], size_um: PixelSize, settings: Settings
) -> Objects:
    shapes, is_area = detections.geometry.to_numpy(), of_kind(detections, classes, "areas")
    if settings.whole_image:
        area, name = shapely.box(*detections.total_bounds), "The objects' bounding box"
    else:
        area, name = (
            occupied_area(shapes[~is_area], shapes[is_area], size_um),
            "Estimated from the cells",
        )
    if REGION not in detections:
        return automatic_region(area, name)
    parts = share_out(
        area, centroids(shapes), detections[REGION].replace("", UNCLASSIFIED).to_numpy(str)
    )
    return concat_objects(
        automatic_region(part, name).assign(**{"class": label}) for label, part in parts.items()
    )


def _unclipped(found: Survey) -> Objects:
    shapes = [union_of(shape) for shape in found.drawn.difference(found.excluded)]
    return found.drawn.set_geometry(shapes).assign(id=reproducible_ids(shapes, "region"))


def _tissue(found: Survey, detections: Objects) -> Geometry | None:
    """None if the cells show that tissue was missed."""
    tissue = detect_tissue(found.slide)
    xy = centroids(detections.geometry.to_numpy()[:: len(detections) // _SAMPLE + 1])
    xy = xy[holders(xy, shapely.get_parts(found.area)) >= 0]
    return (
        None
        if (holders(xy, shapely.get_parts(tissue)) < 0).sum() > _MOST_OFF_TISSUE * len(xy)
        else tissue
    )


def _searched(regions: Objects, detections: Objects) -> tuple[Objects, list[Flag]]:
    """A large region with no object at all is one where no detection was run: its count is unknown, and not zero."""
    shapes = regions.geometry.to_numpy()
    region, _ = shapely.STRtree(shapely.points(centroids(detections.geometry.to_numpy()))).query(
        shapes, "intersects"
    )
    counts, areas = np.bincount(region, minlength=len(shapes)), shapely.area(shapes)
    if not counts.any():
        raise InputError(
            "None of the detections lies in a region. Check that the regions belong to this image."
        )
    passed_over = (counts == 0) & (
        areas * counts.sum() / areas[counts > 0].sum() >= _TOO_MANY_TO_MISS
    )
    if not passed_over.any():
        return regions, []
    empty = regions[passed_over]
    flags = [
        Flag(
            code="empty_region",
            message=f"The region {name} holds no detections at all, and is taken as not analysed. If it was searched "
            "and truly holds none, the densities are too high without it.",
            region_classes=(region_class,),
            cases=(metadata[CASE_ID],) if metadata and CASE_ID in metadata else (),
        )
        for name, region_class, metadata in zip(
            empty["name"].fillna(empty["class"]), empty["class"], empty["metadata"], strict=True
        )
    ]
    emptied = gpd.GeoSeries(
        np.where(passed_over, shapely.MultiPolygon(), shapes), index=regions.index
    )
    return regions.set_geometry(emptied), list(dict.fromkeys(flags))
