"""The pathologist's corrections: fetched from the QuPath project, kept beside the model's objects, and applied.

What QuPath shows decides. `corrections.parquet` is a copy, which serves while the project is out of reach, and for
objects that were imported by hand.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.geometry import union_of
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.progress import say
from qpmihc.inputs.formats import read_objects, write_objects
from qpmihc.qupath.edits import (
    KIND,
    KINDS,
    MODEL_CLASS,
    Corrected,
    apply_edits,
    as_edits,
    bears_on,
    no_edits,
    only_refines,
)
from qpmihc.qupath.geojson_writer import FEATURES_IN_A_PART, write_parts
from qpmihc.qupath.hand_import import IMPORTED_RUN, with_tags
from qpmihc.qupath.ids import among, looked_up, run_number
from qpmihc.qupath.ledger import BY_HAND, CLEARED, IMPORT, missing, read_differences, reclassified
from qpmihc.qupath.parents import is_area, parent_ids
from qpmihc.qupath.project import Entry, open_project
from qpmihc.qupath.redrawn import REDRAWN, bearing_sets, with_redrawn
from qpmihc.results.store import (
    DETECTIONS,
    ImageInfo,
    ImageResult,
    read_image,
    read_info,
    read_regions,
)

CORRECTIONS = "corrections.parquet"


def collect(folder: Path, entry: Entry | None = None) -> Objects:
    """Bring an image's corrections up to date with its project. They stay as they are if the project is gone.

    Returns the objects that went from QuPath with all others of their region, which is no correction.
    """
    info = read_info(folder)
    entry = entry or find_entry(info)
    if info.project and entry is None and not info.is_imported:
        say(
            f"{info.name} is no longer in {info.project}, so corrections made since are not counted. If the project "
            "has moved, give it to `qpmihc run` again with the same --out."
        )
    if (
        info.is_imported
        or entry is None
        or not entry.is_saved()
        or not is_of(info, entry.name, entry.path)
    ):
        return no_edits()
    cleared = take_in(folder, read_differences(entry.data_path))
    if len(cleared):
        say(
            f"{info.name}: {len(cleared):,} objects were deleted with all others of their region, and still count."
        )
    return cleared


def take_in(folder: Path, differences: Objects) -> Objects:
    """Store the edits among the differences that an image shows. Returns the objects of emptied regions."""
    if differences.empty:
        if IMPORT in differences:
            _store(folder, differences)
        return differences
    by_hand = differences[differences[KIND] == BY_HAND]
    edits, earlier = _plain(differences[differences[KIND] != BY_HAND]), stored(folder)
    if IMPORT not in differences:
        edits = earlier
    elif len(by_hand):
        is_from_ledger = earlier[KIND].isin(["added", REDRAWN])
        edits = pd.concat([edits, earlier[~among(earlier["id"], edits["id"]) & ~is_from_ledger]])
    if len(by_hand):
        edits = _with_hand_import(read_image(folder), edits.reset_index(drop=True), by_hand)
    edits = _with_known_deletions(edits, earlier)
    _store(
        folder, edits[(edits[KIND] != CLEARED) & ~only_refines(edits, read_info(folder).classes)]
    )
    return edits[edits[KIND] == CLEARED]


def _plain(edits: Objects) -> Objects:
    return as_edits(edits, edits[KIND], edits[MODEL_CLASS])


def _with_known_deletions(edits: Objects, earlier: Objects) -> Objects:
    """A format 1 ledger lists deleted objects like the others, so a region with no others looks emptied."""
    is_cleared = edits[KIND] == CLEARED
    if among(edits["id"][is_cleared], earlier["id"][earlier[KIND] == "deleted"]).all():
        return edits.assign(**{KIND: edits[KIND].mask(is_cleared, "deleted")})
    return edits


def _with_hand_import(result: ImageResult, edits: Objects, by_hand: Objects) -> Objects:
    """Objects that came in by QuPath's own importer overrule every earlier edit of them."""
    found, info = result.objects, result.info
    model_classes = by_hand[MODEL_CLASS].fillna(
        looked_up(by_hand["id"], found["id"], found["class"])
    )
    is_known = model_classes.notna()
    fresh = [reclassified(by_hand[is_known], model_classes[is_known])]
    if (by_hand[IMPORTED_RUN] == run_number(found["id"])).any():
        bearing = _bearing(result, edits)
        settled = _applied(found, edits[bearing], info).settled
        is_shown = (settled[KIND] != "reclassified") | among(settled["id"], by_hand["id"])
        edits = pd.concat([edits[~bearing & (edits[KIND] != CLEARED)], settled[is_shown]])
        gone = _missing_from_hand_import(result, by_hand)
        fresh.append(gone[~among(gone["id"], edits["id"][edits[KIND] == "deleted"])])
    elif by_hand[IMPORTED_RUN].isna().all() and among(by_hand["id"], found["id"]).any():
        _say_absent(info.name, (~among(found["id"], by_hand["id"])).sum())
    overruled = pd.concat([by_hand["id"][is_known], *(own["id"] for own in fresh)])
    return pd.concat([edits[~among(edits["id"], overruled)], *fresh], ignore_index=True)


def _say_absent(name: str, count: int) -> None:
    """Without tags, nothing says which of the objects ever came in."""
    if count:
        say(
            f"{name}: {count:,} of the result's objects are not in QuPath, and still count. Deletions are followed "
            "after an import by qpmihc's script, by write-back, or of the GeoJSON as it is now."
        )


def _missing_from_hand_import(result: ImageResult, by_hand: Objects) -> Objects:
    """A large result comes in several files. One that is mostly absent was never imported."""
    found = result.objects.assign(
        parent_id=parent_ids(result.objects, result.regions, result.info.classes)
    )
    gone = missing(found, by_hand["id"], result.regions["id"])
    is_absent = pd.Series(~among(found["id"], by_hand["id"]))
    left_out = is_absent.groupby(is_absent.index // FEATURES_IN_A_PART).transform("mean") > 0.5
    if len(found) > FEATURES_IN_A_PART:
        gone.loc[left_out[is_absent].to_numpy(), KIND] = CLEARED
    return gone


def _store(folder: Path, edits: Objects) -> None:
    """An unchanged file is left alone, so that nothing is measured again."""
    path = folder / CORRECTIONS
    if edits.empty:
        path.unlink(missing_ok=True)
    elif not (path.exists() and read_objects(path).equals(edits.reset_index(drop=True))):
        write_objects(edits, path)


def stored(folder: Path) -> Objects:
    """All of the image's edits, also those outside the result's regions or of another model's classes."""
    path = folder / CORRECTIONS
    return _plain(read_objects(path)) if path.exists() else no_edits()


def _bearing(result: ImageResult, edits: Objects) -> NDArray[np.bool_]:
    info, area = result.info, union_of(result.regions.geometry.to_numpy())
    on_plane = (
        (edits["z"] == info.z) & (edits["t"] == info.t) & ~edits[KIND].isin([CLEARED, REDRAWN])
    )
    return on_plane.to_numpy() & bears_on(edits, result.objects, info.classes, area)


def lay_over(folder: Path, objects: Objects) -> Corrected:
    """The stored edits applied to the model's objects. Those with no bearing on them are `settled` as they were."""
    result, edits = replace(read_regions(folder), objects=objects), stored(folder)
    bearing = _bearing(result, edits)
    applied = _applied(objects, edits[bearing], result.info)
    settled = pd.concat([applied.settled.set_axis(edits.index[bearing]), edits[~bearing]])
    return _with_compartments(result, edits, applied._replace(settled=settled.sort_index()))


def _applied(objects: Objects, edits: Objects, info: ImageInfo) -> Corrected:
    """Compartments are corrected apart: a cell that is called Tumor is no tumour, and a deleted nest cuts none."""
    compartments, edits = info.compartment_classes, edits.reset_index(drop=True)
    if not compartments:
        return apply_edits(objects, edits, info.classes, info.pixel_size_um)
    is_patch, of_patch = is_area(objects, compartments), is_area(edits, compartments, MODEL_CLASS)
    others = [one for one in info.classes if one not in compartments]
    cells = apply_edits(objects[~is_patch], edits[~of_patch], others, info.pixel_size_um)
    patches = apply_edits(objects[is_patch], edits[of_patch], compartments, info.pixel_size_um)
    settled = [
        cells.settled.set_axis(edits.index[~of_patch]),
        patches.settled.set_axis(edits.index[of_patch]),
    ]
    return Corrected(
        concat_objects([cells.objects, patches.objects]),
        concat_objects([cells.of_other_classes, patches.of_other_classes]),
        pd.concat(settled).sort_index(),
        cells.counts + patches.counts,
    )


def _with_compartments(result: ImageResult, edits: Objects, applied: Corrected) -> Corrected:
    info = result.info
    redrawn = bearing_sets(edits, info.compartment_classes, (info.z, info.t))
    if redrawn.empty:
        return applied
    area = union_of(result.regions.geometry.to_numpy()) - union_of(list(result.unreadable.values()))
    objects = with_redrawn(
        applied.objects, redrawn, info.compartment_classes, area, info.pixel_size_um
    )
    count = int(redrawn[MODEL_CLASS].notna().sum())
    return applied._replace(objects=objects, counts=applied.counts + Counter({REDRAWN: count}))


def corrected(folder: Path, objects: Objects) -> Objects:
    """The model's objects as the pathologist left them."""
    return lay_over(folder, objects).objects if (folder / CORRECTIONS).exists() else objects


def counts(folder: Path) -> dict[str, int]:
    """How many objects were reclassified, deleted and added, and how many compartments redrawn if any."""
    if not (folder / CORRECTIONS).exists():
        return dict.fromkeys(KINDS, 0)
    found = lay_over(folder, read_objects(folder / DETECTIONS)).counts
    return {kind: found[kind] for kind in KINDS} | dict(found)


def write_for_qupath(folder: Path, objects: Objects, found: Objects | None) -> None:
    """Write the GeoJSON to import by hand: the `objects` as corrected, tagged with what a model had `found`."""
    write_parts(
        objects if found is None else with_tags(objects, found), folder / "detections.geojson"
    )


def find_entry(info: ImageInfo) -> Entry | None:
    if not (info.project and Path(info.project).is_file()):
        return None
    numbered = (
        entry for entry in open_project(info.project).images if str(entry.entry_id) == info.entry_id
    )
    return next((entry for entry in numbered if is_of(info, entry.name, entry.path)), None)


def is_of(info: ImageInfo, name: str, path: Path | None) -> bool:
    """Whether a result is of this image. An entry's number is no proof: a project made anew is numbered anew."""
    return name == info.name or bool(
        path and info.path and path.name == PureWindowsPath(info.path).name
    )
