"""Dots and outlines in labelled areas: what training and evaluation may rely on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, centroids, union_of
from qpmihc.core.objects import Objects, make_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import (
    IGNORE,
    LABELLED,
    UNCLASSIFIED,
    drawn_areas,
    excluded_area,
    has_class,
    is_ignored,
    is_ours,
    on_plane,
    plane_of,
    select_regions,
)
from qpmihc.core.units import PixelSizeLike
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.qupath.edits import KIND
from qpmihc.qupath.ledger import read_differences
from qpmihc.qupath.reviewed import REVIEWED, reviewed_as_labels
from qpmihc.slides.slide import Slide

_LARGEST_CELL_UM2 = 1000.0
_POINT_TYPES = (shapely.GeometryType.POINT, shapely.GeometryType.MULTIPOINT)


@dataclass(frozen=True)
class LabelledImage:
    name: str
    case: str
    slide: Slide
    area: Geometry
    """Where every cell has a dot: the labelled regions, on the image, less `Ignore*` areas."""
    dots: Objects
    """One Point a row, inside the area. An undecided or unclassified cell has the class `Ignore*`."""
    outlines: Objects
    """Classified outlines drawn in the area."""


def read_labelled(
    path: Path | str,
    pixel_size_um: PixelSizeLike | None = None,
    roi_classes: Sequence[str] | None = None,
    whole_image: bool = False,
    case_key: str | None = None,
) -> list[LabelledImage]:
    """The images of a project or folder that have a labelled area. Those left out are listed."""
    return label_images(open_inputs(path, pixel_size_um), roi_classes, whole_image, case_key)


def label_images(
    images: Sequence[ImageInput],
    roi_classes: Sequence[str] | None = None,
    whole_image: bool = False,
    case_key: str | None = None,
) -> list[LabelledImage]:
    labelled = [label_image(image, roi_classes, whole_image, case_key) for image in images]
    bare = [image.name for image, labels in zip(images, labelled, strict=True) if labels is None]
    kept = [labels for labels in labelled if labels is not None]
    if not any(len(labels.dots) or len(labels.outlines) for labels in kept):
        raise InputError(
            f"{images[0].source or images[0].name} has no classified dots in a labelled area. In QuPath, draw a "
            f"rectangle of class {LABELLED}, put a dot on every cell in it with the Points tool, give each set of "
            "points a class, and save."
        )
    if bare:
        say(f"Left out, having no labelled area: {', '.join(bare)}")
    return kept


def label_image(
    image: ImageInput,
    roi_classes: Sequence[str] | None = None,
    whole_image: bool = False,
    case_key: str | None = None,
) -> LabelledImage | None:
    """One image's labels, or None where it has none."""
    roi_classes = roi_classes or [LABELLED]
    annotations = image.annotations()
    if has_class(annotations, [REVIEWED]).any():
        annotations = reviewed_as_labels(image.objects(), image.slide().require_pixel_size())
    dots, regions = dots_in(annotations), select_regions(annotations, roi_classes)
    outlines = _outlines(annotations, roi_classes)
    if regions.empty and dots.empty and (outlines.empty or not whole_image):
        return None
    if regions.empty and not whole_image:
        if _are_corrections(dots, image):
            return None
        raise InputError(
            f"{image.name} has {len(dots)} dots but no annotation of class {' or '.join(roi_classes)}, so it is not "
            "known where every cell has a dot. In QuPath, draw a rectangle round the fully dotted part and give it "
            "that class. If the whole image is dotted, give --whole-image."
        )
    plane = plane_of((outlines if dots.empty else dots) if whole_image else regions, image.name)
    slide = image.slide(*plane)
    frame = shapely.box(0, 0, *slide.size)
    drawn = (
        frame if whole_image else shapely.intersection(frame, union_of(regions.geometry.to_numpy()))
    )
    area = union_of(shapely.difference(drawn, excluded_area(annotations, plane=plane)))
    dots, outlines = on_plane(dots, plane), on_plane(outlines, plane)
    inside = dots[shapely.intersects_xy(area, *centroids(dots.geometry).T)].reset_index(drop=True)
    if area.is_empty or (inside.empty and not dots.empty and not _are_corrections(dots, image)):
        raise InputError(
            f"{image.name} has no dot in its labelled area, on the image and outside {IGNORE} areas. "
            "Check that the annotations belong to this image, and move the region over its dots."
        )
    if whole_image or not has_class(regions, [LABELLED]).any():
        _refuse_undotted(
            area, inside, on_plane(select_regions(annotations, [LABELLED]), plane), image.name
        )
    if unclassified := int(inside["class"].isna().sum()):
        say(f"{image.name}: {unclassified} dots have no class, and count as undecided.")
    if unnamed := _unclassified_outlines(on_plane(annotations, plane), area, slide):
        say(
            f"{image.name}: {unnamed} small outlines have no class, so they are not learned as cells. Give them one."
        )
    # A tumour region drawn round the labelled area is no cell's outline.
    shapes = outlines.geometry.to_numpy()
    outlines = outlines[
        shapely.intersects(area, shapes) & ~shapely.covers(shapes, area)
    ].reset_index(drop=True)
    return LabelledImage(
        image.label, case_of(image, case_key), slide, area, with_undecided(inside), outlines
    )


def _are_corrections(dots: Objects, image: ImageInput) -> bool:
    """Whether the dots were all put there after an import, to add cells that a model missed."""
    if not (image.entry and image.entry.is_saved()):
        return False
    edits = read_differences(image.entry.data_path)
    added = shapely.multipoints(centroids(edits.geometry[edits[KIND] == "added"]))
    return not added.is_empty and bool(shapely.dwithin(added, dots.geometry.to_numpy(), 0.1).all())


def _refuse_undotted(area: Geometry, dots: Objects, marked: Objects, name: str) -> None:
    """The options that choose a run's regions would, here, declare every undotted cell in them to be no cell."""
    dotted = union_of(marked.geometry.to_numpy()) & area
    share = shapely.intersects(dotted, dots.geometry.to_numpy()).sum() / max(len(dots), 1)
    if share > 0.9 and dotted.area < 0.75 * area.area:
        raise InputError(
            f"The dots of {name} lie in its {LABELLED} annotations, which are only {dotted.area / area.area:.0%} of "
            "the area that --roi-class or --whole-image says is dotted throughout. Leave that option out."
        )


def with_undecided(dots: Objects) -> Objects:
    """With `Ignore*` as the class of every dot that has none, or one derived from it."""
    return dots.assign(
        **{"class": dots["class"].mask(dots["class"].isna() | is_ignored(dots), IGNORE)}
    )


def dots_in(annotations: Objects) -> Objects:
    """One row a point. A dot given twice, as in both a GeoJSON and a TSV, counts once."""
    sets = annotations[np.isin(shapely.get_type_id(annotations.geometry.to_numpy()), _POINT_TYPES)]
    sets = sets[~is_ours(sets)]
    xy, rows = shapely.get_coordinates(sets.geometry.to_numpy(), return_index=True)
    columns = {name: sets[name].iloc[rows] for name in ("class", "color", "z", "t")}
    dots = make_objects(shapely.points(xy), {"object_type": "annotation", **columns})
    return dots[
        ~dots[["class", "z", "t"]].assign(x=xy[:, 0].round(1), y=xy[:, 1].round(1)).duplicated()
    ]


def _unclassified_outlines(annotations: Objects, area: Geometry, slide: Slide) -> int:
    """How many lie in the labelled area and are small enough for a cell."""
    drawn, (width, height) = drawn_areas(annotations), slide.pixel_size_um or (1, 1)
    shapes = drawn.geometry.to_numpy()[has_class(drawn, [UNCLASSIFIED])]
    return int(
        (
            shapely.intersects(area, shapes)
            & (shapely.area(shapes) * width * height < _LARGEST_CELL_UM2)
        ).sum()
    )


def _outlines(annotations: Objects, roi_classes: Sequence[str]) -> Objects:
    outlines = select_regions(drawn_areas(annotations))
    return outlines[
        (outlines["object_type"] == "annotation")
        & ~has_class(outlines, [*roi_classes, UNCLASSIFIED])
    ]
