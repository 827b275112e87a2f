"""Which images a result folder lists, and which of their earlier results may stay in its tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput, images_beside
from qpmihc.results.folder import earlier_info, image_folder, slug
from qpmihc.results.record import ImageRecord, Record
from qpmihc.results.store import ImageInfo, read_info, read_regions, write_info
from qpmihc.study.fingerprint import file_digest


def list_images(
    images: Sequence[ImageInput], earlier: Record | None, out: Path
) -> list[ImageRecord]:
    """A pending row for each image, and an outdated one for each other of earlier runs. Each keeps its folder."""
    before = earlier.images if earlier else []
    rows = {row.key: row.model_copy(update={"status": "outdated", "message": ""}) for row in before}
    taken = {row.folder.casefold() for row in before} | {
        path.name.casefold() for path in out.glob("images/*")
    }
    for image in images:
        folder = rows[image.key].folder if image.key in rows else slug(image.name, taken)
        taken.add(folder.casefold())
        rows[image.key] = ImageRecord(name=image.label, key=image.key, folder=folder)
    return list(rows.values())


def keep_the_others(record: Record, earlier: Record, one: ImageInput, out: Path) -> None:
    """After a run on only some of an input's images, of which `one` is any, the others keep their rows.

    That needs results that were made in the same way, and images that are still there and still the same.
    """
    if not record.is_made_like(earlier):
        return
    present, before = images_beside(one), {row.key: row for row in earlier.images}
    for at, row in enumerate(record.images):
        if row.status == "outdated" and row.key in present:
            record.images[at] = (
                _kept(before[row.key], present[row.key], record.settings.case_key, out) or row
            )


def _kept(
    row: ImageRecord, image: ImageInput, case_key: str | None, out: Path
) -> ImageRecord | None:
    """The row with the image's present name and case, or None if it was another image's."""
    if row.status != "done":
        return row if row.name == image.label else None
    folder = image_folder(out, row)
    info = earlier_info(folder)
    if info is None:
        return row.model_copy(
            update={"status": "failed", "message": f"The result of {row.name} is lost. Run again."}
        )
    if not _is_of(info, image):
        return None
    try:
        case = image.label if row.core_cases else case_of(image, case_key)
    except InputError as error:
        return row.model_copy(update={"status": "failed", "case": "", "message": str(error)})
    places = {
        "path": image.path and str(image.path),
        "project": image.project and str(image.project),
    }
    renewed = info.model_copy(
        update={"name": image.name, "case": case, "metadata": image.metadata, **places}
    )
    if renewed != info:
        write_info(folder, renewed)
    return row.model_copy(update={"name": image.label, "case": case})


def _is_of(info: ImageInfo, image: ImageInput) -> bool:
    """An entry's number is no proof, since a project made anew is numbered anew. A slide may be on a detached drive."""
    if image.path and image.path.exists():
        return info.inputs.get("file") == file_digest(image)
    return info.name == image.name


def counted_twice(record: Record, out: Path) -> Iterator[tuple[ImageRecord, ImageRecord]]:
    """Pairs of finished images that show one case the same tissue, as a slide that was added twice does."""
    alike = defaultdict(list)
    for row in record.having("done"):
        info = read_info(image_folder(out, row))
        for case in (row.core_cases or [row.case]) if info.path else ():
            alike[info.path, info.inputs.get("file"), info.z, info.t, case].append(row)
    for rows in alike.values():
        for first, second in combinations(rows, 2):
            own, others = (_areas_by_class(image_folder(out, row)) for row in (first, second))
            if any(
                own[name].intersection(others[name]).area > 0 for name in own.keys() & others.keys()
            ):
                yield first, second


def _areas_by_class(folder: Path) -> dict[str, Geometry]:
    regions = read_regions(folder).regions
    return {
        name: union_of(shapes.to_numpy())
        for name, shapes in regions.geometry.groupby(regions["class"])
    }
