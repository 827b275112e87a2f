"""What the pathologist changed in QuPath since qpmihc's objects were imported.

Each import stores a ledger among the image's properties. Its rows are each object that came in, with the class that
the model gave it; the dots that were there already; the compartments, as `redrawn` describes; and every earlier edit,
so that one whose object is not shown, being deleted or outside the regions of the moment, is not forgotten.

QuPath's undo restores the hierarchy and nothing else. So a ledger never changes, the last few are kept, and the
hierarchy's root names the one that holds.
"""

import hashlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.objects import OUR_ID_PREFIX, Objects, make_objects, reproducible_ids
from qpmihc.core.regions import LABELLED, drawn_areas, has_class, is_ours
from qpmihc.qupath.cache import cached
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.edits import KIND, MODEL_CLASS, SETTLED_FOR, as_edits, no_edits
from qpmihc.qupath.geoparquet import read_geoparquet, write_geoparquet
from qpmihc.qupath.hand_import import IMPORTED_RUN, read_tags
from qpmihc.qupath.ids import among, looked_up
from qpmihc.qupath.qpdata import ImageData, read_qpdata
from qpmihc.qupath.redrawn import find_redrawn

LEDGER = "qpmihc.ledger"
"""With an import's token after it, the image property that holds that import's ledger as GeoParquet."""
IMPORT = "qpmihc import"
"""The root's metadata that lists the tokens of the imports, newest first."""

CLEARED, BY_HAND = "cleared", "by hand"
"""Differences that are no edits: an object that went with all of its region, and one that no ledger lists."""

_FEW = 10
_UNDO_LEVELS, _MOST_EARLIER_BYTES = 20, 2**23
"""By default QuPath undoes 10 steps, and none in an image of over 10,000 objects."""


class Filing(NamedTuple):
    """How a new ledger is stored in an image."""

    key: str
    content: bytes
    imports: str
    """The new value of the root's `IMPORT`."""
    outdated: list[str]
    """The properties that no undo can need any more."""


def file_ledger(ledger: Objects, data: ImageData) -> Filing:
    write_geoparquet(ledger, file := io.BytesIO())
    token, keys = hashlib.sha256(file.getvalue()).hexdigest()[:12], _ledger_keys(data)
    earlier = [own for own in _tokens(data) if own in keys and own != token][:_UNDO_LEVELS]
    sizes = np.cumsum([len(data.properties[keys[own]]) for own in earlier])
    kept = [token, *earlier[: np.searchsorted(sizes, _MOST_EARLIER_BYTES)]]
    outdated = [key for own, key in keys.items() if own not in kept]
    return Filing(f"{LEDGER} {token}", file.getvalue(), " ".join(kept), outdated)


def _tokens(data: ImageData) -> list[str]:
    return data.metadata.get(IMPORT, "").split()


def _ledger_keys(data: ImageData) -> dict[str, str]:
    """Each stored ledger's property, by its token. Format 1 kept one ledger, and its token in a second property."""
    keys = {data.properties.get(IMPORT, ""): LEDGER} if LEDGER in data.properties else {}
    return keys | {key.split()[-1]: key for key in data.properties if key.startswith(f"{LEDGER} ")}


def read_ledger(data: ImageData, path: Path) -> Objects | None:
    """The ledger of the objects as they stand, or None if they have had no import."""
    tokens, keys = _tokens(data), _ledger_keys(data)
    if not (tokens and keys):
        return None
    with parsing(path, "a QuPath data file", "Its record of qpmihc's import is at fault."):
        ledger = read_geoparquet(
            io.BytesIO(data.properties[keys.get(tokens[0]) or min(keys.values())])
        )
    if (
        tokens[0] not in keys
    ):  # the ledger is of an import that was undone, so it says nothing of what is missing
        ledger = ledger[
            among(ledger["id"], data.objects["id"]) | (ledger["object_type"] == "annotation")
        ]
    return ledger if KIND in ledger else as_edits(ledger, None, None)


def read_differences(path: Path) -> Objects:
    """`find_differences` of a data file."""
    return cached(path, "differences", _read_differences)


def _read_differences(path: Path) -> Objects:
    stored = path.read_bytes()
    if LEDGER.encode() not in stored and OUR_ID_PREFIX.encode() not in stored:
        return no_edits()
    data = read_qpdata(path)
    return find_differences(data, read_ledger(data, path))


def find_differences(data: ImageData, ledger: Objects | None) -> Objects:
    """The edits, and the rows of kind `CLEARED` and `BY_HAND`. They have a column `IMPORT` if there ever was one."""
    ours = our_detections(data.objects)
    tags = read_tags(ours)
    rows = no_edits() if ledger is None else ledger
    imported, earlier = (
        rows[rows[KIND].isna() & (rows["object_type"] != "annotation")],
        rows[rows[KIND].notna()],
    )
    is_listed = among(ours["id"], imported["id"]) & tags[MODEL_CLASS].isna().to_numpy()
    by_hand = as_edits(ours[~is_listed], BY_HAND, tags[MODEL_CLASS][~is_listed])
    by_hand[IMPORTED_RUN] = tags[IMPORTED_RUN][~is_listed].to_numpy()

    gone = missing(imported, ours["id"], data.objects["id"])
    cleared = gone[gone[KIND] == CLEARED]
    if len(cleared) and len(cleared) == len(imported):
        earlier = no_edits()
    earlier = earlier[~among(earlier["parent_id"], cleared["parent_id"])]
    changed = _changed(ours[is_listed], imported, earlier)
    unseen = earlier[~among(earlier["id"], imported["id"])]
    added = no_edits() if ledger is None else as_edits(_added(data.objects, ledger), "added", None)
    edits = [changed, _with_history(gone, earlier), unseen, added, find_redrawn(data.objects, rows)]
    differences = pd.concat([*edits, by_hand], ignore_index=True)
    return differences.assign(**{IMPORT: True}) if _ledger_keys(data) else differences


def our_detections(objects: Objects) -> Objects:
    return objects[is_ours(objects) & objects["object_type"].isin(["detection", "cell"])]


def reclassified(objects: Objects, model_classes: pd.Series) -> Objects:
    """The objects that have another class than the model's. One that is there twice counts once."""
    changed = objects["class"].fillna("").array != model_classes.fillna("*").array
    edits = as_edits(objects[changed], "reclassified", model_classes[changed])
    return edits.drop_duplicates("id")


def _changed(present: Objects, imported: Objects, earlier: Objects) -> Objects:
    """An earlier edit holds while its object has the class that it gave, even if the present model agrees."""
    earlier = earlier[earlier[KIND] == "reclassified"]
    present_class = present["class"].fillna("").array
    is_as_edited = (
        present_class == looked_up(present["id"], earlier["id"], earlier["class"].fillna("")).array
    )
    holding = earlier[among(earlier["id"], present["id"][is_as_edited])]
    others = present[~among(present["id"], holding["id"])]
    fresh = reclassified(others, looked_up(others["id"], imported["id"], imported["class"]))
    return pd.concat([holding, _with_history(fresh, earlier)])


def _with_history(edits: Objects, earlier: Objects) -> Objects:
    """An object that is shown only because of an earlier edit has no class from the present model."""
    known = {
        name: looked_up(edits["id"], earlier["id"], earlier[name])
        for name in (MODEL_CLASS, SETTLED_FOR)
    }
    return edits.assign(**{name: edits[name].fillna(values) for name, values in known.items()})


def missing(imported: Objects, present_ids: pd.Series, region_ids: pd.Series) -> Objects:
    """The objects that are gone. Emptying a whole region, as Delete all detections does, is no correction."""
    gone = pd.Series(~among(imported["id"], present_ids), imported.index)
    regions = gone.groupby(imported["parent_id"].fillna(""))
    wholesale = ~among(imported["parent_id"], region_ids) & imported["parent_id"].notna()
    wholesale |= gone.all() and len(gone) > _FEW
    cleared = regions.transform("all") & ((regions.transform("size") > _FEW) | wholesale)
    return as_edits(
        imported[gone], np.where(cleared[gone], CLEARED, "deleted"), imported["class"][gone]
    )


def users_dots(objects: Objects) -> Objects:
    """The user's own points, one a row, with ids that follow from their places."""
    theirs = objects[~is_ours(objects)]
    sets = theirs[shapely.get_dimensions(theirs.geometry.to_numpy()) == 0]
    xy, rows = shapely.get_coordinates(sets.geometry.to_numpy(), return_index=True)
    points = shapely.points(xy)
    columns = {name: sets[name].iloc[rows] for name in ("class", "color", "z", "t")}
    dots = make_objects(
        points, {"object_type": "annotation", "id": reproducible_ids(points, "dot"), **columns}
    )
    return dots.drop_duplicates(["id", "z", "t"])


def _added(objects: Objects, ledger: Objects) -> Objects:
    """Dots in a training region are labels for every cell there, found or not, so they add none."""
    annotations = objects[objects["object_type"] == "annotation"]
    dots, areas = users_dots(annotations), drawn_areas(annotations)
    training = union_of(areas[has_class(areas, [LABELLED])].geometry.to_numpy())
    were_there = among(dots["id"], ledger["id"][ledger["object_type"] == "annotation"])
    return dots[~were_there & ~shapely.intersects_xy(training, *centroids(dots.geometry).T)]
