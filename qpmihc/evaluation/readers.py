"""A second reader's dots, or another program's detections, against the dots of labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in
from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.objects import Objects
from qpmihc.core.regions import IGNORE, LABELLED, excluded_area, on_plane, plane_of, select_regions
from qpmihc.evaluation.cell_scores import positive_class, score_cells
from qpmihc.evaluation.result import Evaluation
from qpmihc.evaluation.scorer import Scorer
from qpmihc.inputs.images import ImageInput, find_project, object_files, open_inputs
from qpmihc.inputs.labels import LabelledImage, dots_in, with_undecided
from qpmihc.models.task import MATCH_RADIUS_UM


def score_reader(
    images: Sequence[LabelledImage],
    other: Path,
    roi_classes: Sequence[str] | None = None,
    radius_um: float | None = None,
    positive: str | None = None,
    seed: int = 0,
) -> Evaluation:
    """`other` is a QuPath project, a folder of files named after the images or, for one image, a file."""
    sources = _sources(images, other)
    both = [
        _common(image, sources[image.name], roi_classes or [LABELLED])
        for image in images
        if image.name in sources
    ]
    read = [pair for pair in both if pair]
    if not read:
        raise InputError(
            f"{other} has no dots for the labelled areas of any image, such as {images[0].name}. Give a QuPath project "
            "with the same image names, or a folder with NAME.geojson for each image."
        )
    first = _classes([drawn for image, _ in read for drawn in (image.dots, image.outlines)])
    second = _classes([cells for _, cells in read])
    if not {name.casefold() for name in first} & {name.casefold() for name in second}:
        raise InputError(
            f"The classes in {other} ({', '.join(sorted(second)) or 'none'}) are not those of the dots "
            f"({', '.join(sorted(first)) or 'none'}). Give both readers' cells the same class names."
        )
    names = sorted({name.casefold(): name for name in [*sorted(second), *sorted(first)]}.values())
    scorer = Scorer(
        [ObjectClass(name=name, color="#808080") for name in names], radius_um or MATCH_RADIUS_UM
    )
    scored, counted = [image for image, _ in read], [scorer.count(*pair) for pair in read]
    evaluation = score_cells(
        scorer, scored, counted, other.name, positive_class(scorer, positive), seed
    )
    if left := sorted({image.name for image in images} - {image.name for image in scored}):
        evaluation.notes.append(
            f"Left out, having no second reading of their labelled area: {', '.join(left)}."
        )
    return evaluation


def _classes(objects: Sequence[Objects]) -> set[str]:
    return {name for each in objects for name in each["class"].unique()} - {IGNORE}


def _sources(images: Sequence[LabelledImage], other: Path) -> dict[str, ImageInput]:
    if not other.exists():
        raise InputError(f"{other} does not exist. Check the path.")
    if find_project(other):
        return {entry.label: entry for entry in open_inputs(other)}
    if other.is_file() and len(images) == 1:
        return {images[0].name: ImageInput(images[0].name, None, object_files=(other,))}
    paths = {Path(image.name): image.name for image in images}
    files = object_files([other] if other.is_file() else visible_in(other), list(paths))
    return {
        paths[path]: ImageInput(paths[path], None, object_files=found)
        for path, found in files.items()
        if found
    }


def _common(
    image: LabelledImage, source: ImageInput, roi_classes: Sequence[str]
) -> tuple[LabelledImage, Objects] | None:
    """The image and the second reading, both cut down to the area that both readers labelled."""
    plane = plane_of(image.dots, image.name)
    objects = on_plane(source.objects(), plane)
    is_drawn = objects["object_type"] == "annotation"
    cells = dots_in(objects[is_drawn])
    cells = cells if len(cells) else objects[objects["object_type"].isin(["detection", "cell"])]
    regions = select_regions(objects, roi_classes)
    area = image.area if regions.empty else image.area & union_of(regions.geometry.to_numpy())
    area = union_of(area - excluded_area(objects, plane=plane))
    if area.is_empty or (cells.empty and regions.empty):
        return None
    dots, cells = (
        each[shapely.intersects_xy(area, *centroids(each.geometry).T)]
        for each in (image.dots, cells)
    )
    return replace(image, area=area, dots=dots), with_undecided(cells)
