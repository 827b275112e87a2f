"""Rough area annotations as labels. What is undrawn is unknown, but inside a `Region*` it is `Other`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, Shapes, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects, reproducible_ids
from qpmihc.core.progress import say
from qpmihc.core.regions import (
    LABELLED,
    UNCLASSIFIED,
    excluded_area,
    has_class,
    on_plane,
    plane_of,
    select_regions,
)
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.labels import LabelledImage, dots_in, with_undecided

OTHER, _OTHER_COLOR = "Other", "#ffc800"


def stroke_keys(annotations: Objects) -> pd.Series:
    """By which a model knows again the annotations that taught it. They say nothing of the image."""
    return pd.Series(reproducible_ids(annotations.geometry.to_numpy(), ""), annotations.index).str[
        -12:
    ]


def read_strokes(
    images: Sequence[ImageInput],
    classes: Sequence[str] = (),
    roi_classes: Sequence[str] = (),
    whole_image: bool = False,
    case_key: str | None = None,
) -> list[LabelledImage]:
    """The images with area annotations of these classes, or of any. Those left out are listed.

    An image's `outlines` do not overlap, make up its `area`, and have their `stroke_keys` as ids. `roi_classes` are
    those of the areas that are outlined in full, as every image is with `whole_image`.
    """
    read = [
        _read(image, classes, roi_classes or [LABELLED], whole_image, case_key) for image in images
    ]
    kept = [labels for labels in read if labels is not None]
    if not any((labels.outlines["class"] != OTHER).any() for labels in kept):
        wanted = f"of class {' or '.join(classes)}" if classes else "with a class"
        raise InputError(
            f"{images[0].source or images[0].name} has no area annotation {wanted}. In QuPath, paint a few strokes "
            "on each kind of tissue with the brush, give them classes such as Tumor and Stroma, and save."
        )
    if bare := [image.name for image, labels in zip(images, read, strict=True) if labels is None]:
        say(f"Left out, having no strokes: {', '.join(bare)}")
    return kept


def _read(
    image: ImageInput,
    classes: Sequence[str],
    roi_classes: Sequence[str],
    whole_image: bool,
    case_key: str | None,
) -> LabelledImage | None:
    annotations = image.annotations()
    strokes = select_regions(annotations, classes)
    strokes = strokes[
        (strokes["object_type"] == "annotation") & ~has_class(strokes, [*roi_classes, UNCLASSIFIED])
    ]
    dots = with_undecided(dots_in(annotations))
    complete = _outlined_in_full(
        select_regions(annotations, roi_classes), strokes, dots, image.name
    )
    if strokes.empty and complete.empty:
        return None
    plane = plane_of(concat_objects([strokes, complete]), image.name)
    slide = image.slide(*plane)
    frame = shapely.box(0, 0, *slide.size)
    allowed = frame - excluded_area(annotations, plane=plane)
    shapes = _smaller_on_top(strokes.geometry.to_numpy())
    undrawn = (frame if whole_image else union_of(complete.geometry.to_numpy())) - union_of(shapes)
    shapes = [union_of(shape & allowed) for shape in (*shapes, undrawn)]
    columns = {
        "class": [*_named_as(strokes, classes), OTHER],
        "color": [*strokes["color"], _OTHER_COLOR],
        "id": [*stroke_keys(strokes), None],
    }
    outlines = make_objects(shapes, columns)
    outlines = outlines[~outlines.is_empty].reset_index(drop=True)
    if outlines.empty:
        raise InputError(
            f"The annotations of {image.name} lie off the image or under Ignore*. Check that they belong to it."
        )
    area = union_of(outlines.geometry.to_numpy())
    dots = on_plane(dots, plane)
    return LabelledImage(
        image.label, case_of(image, case_key), slide, area, dots[dots.intersects(area)], outlines
    )


def _named_as(strokes: Objects, classes: Sequence[str]) -> pd.Series:
    """A class that was asked for takes in its other spellings, and the classes derived from it."""
    names = strokes["class"]
    for name in sorted(classes, key=len):
        names = names.mask(has_class(strokes, [name]), name)
    return names


def _outlined_in_full(regions: Objects, strokes: Objects, dots: Objects, name: str) -> Objects:
    """A square that holds dots and no stroke was drawn for a cell model, and its tumour is not `Other`."""
    has_dots, has_strokes = (
        np.isin(
            range(len(regions)),
            shapely.STRtree(held.geometry).query(regions.geometry, "intersects")[0],
        )
        for held in (dots, strokes)
    )
    if count := int((has_dots & ~has_strokes).sum()):
        say(
            f"{name}: {count} labelled area(s) with dots and no stroke teach nothing about compartments."
        )
    return regions[has_strokes | ~has_dots]


def _smaller_on_top(shapes: Shapes) -> list[Geometry]:
    """A stroke of stroma inside an outline of tumour is stroma."""
    rank = np.argsort(np.argsort(shapely.area(shapes), kind="stable"))
    tree = shapely.STRtree(shapes)
    visible = []
    for shape, own_rank in zip(shapes, rank, strict=True):
        near = tree.query(shape, "intersects")
        visible.append(shape - union_of(shapes[near[rank[near] < own_rank]]))
    return visible
