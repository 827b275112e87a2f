"""Which image a result belongs to, and whether it still fits what is drawn there."""

from collections.abc import Collection, Sequence
from pathlib import Path

import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import union_of
from qpmihc.core.objects import Objects
from qpmihc.core.regions import (
    drawn_areas,
    excluded_area,
    is_ignored,
    is_ours,
    select_regions,
    trim_regions,
)
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.survey import without_strokes
from qpmihc.inputs.tma import cores_with_cases, share_among_cores
from qpmihc.qupath_link.link import entry_of
from qpmihc.results.corrections import is_of
from qpmihc.results.record import RECORD, Record, read_record
from qpmihc.results.store import ImageResult, read_info, read_regions

_TOLERANCE_PX = 0.02


def as_regions(annotations: Objects, ids: Collection[str]) -> Objects:
    """The chosen areas. Choosing a `Region*` means that it is to be analysed, so it loses its star."""
    areas = drawn_areas(annotations)
    chosen = areas[areas["id"].isin(ids) & ~is_ignored(areas)]
    return chosen.assign(**{"class": chosen["class"].str.rstrip("*")})


def drawn_ids(regions: Objects) -> set[str]:
    """The annotations that a result's regions came from. One across TMA cores is the parent of its parts."""
    return set(regions["id"].mask(is_ours(regions), regions["parent_id"]).dropna())


def require_record(results: Path) -> Record:
    record = read_record(results)
    if record is None or not record.having("done"):
        raise InputError(
            f"{results} holds no finished result. Give the folder that has {RECORD} and cases.csv in it."
        )
    return record


def pair_results(
    results: Path, record: Record, images: Sequence[ImageInput]
) -> list[tuple[Path, ImageInput]]:
    """Each finished result's folder with its image: the entry of that number and name, or else the one of that name."""
    pairs = []
    for row in record.having("done"):
        folder = results / "images" / row.folder
        info = read_info(folder)
        alike = [image for image in images if is_of(info, image.name, image.path)]
        numbered = [image for image in alike if image.key == info.entry_id]
        found = numbered or [image for image in alike if image.name == info.name] or alike
        if len(found) != 1:
            raise InputError(
                f"{results} has a result for {row.name}, which {len(found)} of this project's images could be. "
                "Run the project again."
            )
        pairs.append((folder, found[0]))
    return pairs


def check_regions(
    folder: Path, image: ImageInput, settings: Settings, in_part: bool = False
) -> bool:
    """Refuse a result whose image or regions are no longer the entry's.

    With `in_part`, it may be of a selection of the regions. Returns whether it has them all.
    """
    result, annotations = read_regions(folder), image.annotations()
    info, ids = result.info, drawn_ids(result.regions)
    if entry_of(image).size not in (None, info.size):
        raise InputError(
            f"The result in {folder} is of an image of another size than {image.label}. Run again."
        )
    excluded = excluded_area(annotations, settings.exclude_classes, (info.z, info.t))

    def fits(drawn: Objects) -> bool:
        cores = cores_with_cases(annotations, image, settings.case_key)
        return _are_same(
            result, trim_regions(share_among_cores(drawn, cores, image.label), info.size, excluded)
        )

    if settings.whole_image or settings.tissue or not (ids or info.project):
        if _is_sliver(shapely.intersection(union_of(result.regions.geometry.to_numpy()), excluded)):
            return True
    elif fits(
        without_strokes(
            select_regions(annotations, settings.roi_classes, settings.exclude_classes), settings
        )
    ):
        return True
    elif in_part and fits(as_regions(annotations, ids)):
        return False
    raise InputError(
        f"The regions of {image.label} have changed since the run, so its result no longer fits them. "
        "Run again: only the images that changed are analysed."
    )


def _are_same(result: ImageResult, regions: Objects) -> bool:
    for name in {*result.regions["class"], *regions["class"]}:
        then, now = (
            union_of(own.geometry[own["class"] == name].to_numpy())
            for own in (result.regions, regions)
        )
        if not _is_sliver(shapely.symmetric_difference(then, now)):
            return False
    return set(zip(regions["z"], regions["t"], strict=True)) == {(result.info.z, result.info.t)}


def _is_sliver(shape: shapely.Geometry) -> bool:
    return shape.buffer(-_TOLERANCE_PX).is_empty
