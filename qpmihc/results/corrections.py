"""The pathologist's corrections: fetched from the QuPath project, kept beside the model's objects, and applied."""

from pathlib import Path, PureWindowsPath

import shapely

from qpmihc.core.geometry import union_of
from qpmihc.core.objects import OUR_ID_PREFIX, Objects, concat_objects, make_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import is_ours, on_plane
from qpmihc.inputs.formats import read_objects, write_objects
from qpmihc.qupath.cache import cached
from qpmihc.qupath.edits import Corrected, apply_edits, relevant
from qpmihc.qupath.ledger import among, read_edits, reclassified
from qpmihc.qupath.project import Entry, open_project
from qpmihc.results.store import DETECTIONS, ImageInfo, read_info, read_regions

CORRECTIONS = "corrections.parquet"
KINDS = ("reclassified", "deleted", "added")


def collect(folder: Path, entry: Entry | None = None) -> None:
    """Bring an image's corrections up to date with its project. They stay as they are if the project is gone."""
    info = read_info(folder)
    entry = entry or find_entry(info)
    if info.project and entry is None and not info.is_imported:
        say(
            f"{info.name} is no longer in {info.project}, so corrections made since are not counted. If the project "
            "has moved, give it to `qpmihc run` again with the same --out."
        )
    if info.is_imported or entry is None or not entry.is_saved():
        return
    edits = read_edits(entry.data_path)
    store(folder, _without_ledger(folder, entry) if edits is None else edits)


def store(folder: Path, edits: Objects | None) -> None:
    """Keep the edits that bear on this result. An unchanged file is left alone, so nothing is measured again."""
    path = folder / CORRECTIONS
    if edits is None:
        return
    edits = within(folder, edits) if len(edits) else edits
    if edits.empty:
        path.unlink(missing_ok=True)
    elif not (path.exists() and read_objects(path).equals(edits.reset_index(drop=True))):
        write_objects(edits, path)


def stored(folder: Path) -> Objects:
    path = folder / CORRECTIONS
    return read_objects(path) if path.exists() else reclassified(make_objects(), make_objects())


def within(folder: Path, edits: Objects) -> Objects:
    """The edits in the result's regions, on its plane and of its classes."""
    result = read_regions(folder)
    edits = on_plane(edits[relevant(edits, result.info.classes)], (result.info.z, result.info.t))
    area = union_of(result.regions.geometry.to_numpy())
    shapely.prepare(area)
    return edits[shapely.intersects(area, shapely.point_on_surface(edits.geometry.to_numpy()))]


def corrected(folder: Path, objects: Objects) -> Objects:
    """The model's objects as the pathologist left them."""
    return _apply(folder, objects).objects if (folder / CORRECTIONS).exists() else objects


def counts(folder: Path) -> dict[str, int]:
    """How many objects were reclassified, deleted and added."""
    if not (folder / CORRECTIONS).exists():
        return dict.fromkeys(KINDS, 0)
    found = _apply(folder, read_objects(folder / DETECTIONS)).counts
    return {kind: found[kind] for kind in KINDS}


def find_entry(info: ImageInfo) -> Entry | None:
    if not (info.project and Path(info.project).is_file()):
        return None
    numbered = (entry for entry in open_project(info.project).images if str(entry.entry_id) == info.entry_id)
    return next((entry for entry in numbered if is_of(info, entry.name, entry.path)), None)


def is_of(info: ImageInfo, name: str, path: Path | None) -> bool:
    """Whether a result is of this image. An entry's number is no proof: a project made anew is numbered anew."""
    return name == info.name or bool(path and info.path and path.name == PureWindowsPath(info.path).name)


def _apply(folder: Path, objects: Objects) -> Corrected:
    info = read_info(folder)
    return apply_edits(objects, within(folder, stored(folder)), info.classes, info.pixel_size_um)


def _without_ledger(folder: Path, entry: Entry) -> Objects | None:
    """Objects that came in by QuPath's own importer show a new class, but nothing says which of them ever came in."""
    present = cached(entry.data_path, "ours", lambda _: _our_detections(entry))
    if present.empty:
        return None
    found = read_objects(folder / DETECTIONS)
    if absent := int((~among(found["id"], present["id"])).sum()):
        say(
            f"{entry.name}: {absent:,} of the result's objects are not in QuPath, and still count. Deleted and added "
            "cells are followed only after an import by qpmihc's script or by write-back."
        )
    earlier = stored(folder)
    return concat_objects([earlier[~among(earlier["id"], found["id"])], reclassified(present, found)])


def _our_detections(entry: Entry) -> Objects:
    if OUR_ID_PREFIX.encode() not in entry.data_path.read_bytes():
        return make_objects()
    objects = entry.objects()
    return objects[is_ours(objects) & (objects["object_type"] == "detection")]
