"""What the pathologist changed in QuPath since qpmihc's objects were imported.

Each import stores a ledger among the image's properties: the objects with the classes that the model gave them, and
the dots that were there already. It is saved, copied and backed up with the objects, so the two never drift apart.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.objects import TEXT, Objects, make_objects, reproducible_ids
from qpmihc.core.progress import say
from qpmihc.core.regions import LABELLED, drawn_areas, has_class, is_ours
from qpmihc.qupath.cache import cached
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.geoparquet import read_geoparquet
from qpmihc.qupath.qpdata import ImageData, read_qpdata

LEDGER = "qpmihc.ledger"
"""The image property that holds the ledger as GeoParquet."""
IMPORT = "qpmihc import"
"""Names the import, both among the properties and on the hierarchy's root. Undo restores only the root's."""

KIND, MODEL_CLASS = "Correction", "Model class"
"""The columns of an edit: `reclassified`, `deleted` or `added`, and what the model had called the object."""

_FEW = 10


def read_edits(path: Path) -> Objects | None:
    """The edits in a data file, or None if it has never had an import."""
    edits = cached(path, "edits", _read_edits)
    return edits if KIND in edits else None


def _read_edits(path: Path) -> Objects:
    if LEDGER.encode() not in path.read_bytes():
        return make_objects()
    data = read_qpdata(path)
    return find_edits(data, read_ledger(data, path))


def read_ledger(data: ImageData, path: Path) -> Objects:
    with parsing(path, "a QuPath data file", "Its record of qpmihc's import is at fault."):
        return read_geoparquet(io.BytesIO(data.properties[LEDGER])) if LEDGER in data.properties else make_objects()


def find_edits(data: ImageData, ledger: Objects) -> Objects:
    imported = ledger[ledger["object_type"] == "detection"]
    edits = [reclassified(data.objects, imported)]
    if IMPORT in data.properties:
        edits.append(_marked(_added(data.objects, ledger), "added", None))
        if data.metadata.get(IMPORT) == data.properties[IMPORT]:
            deleted = _deleted(data.objects, imported)
            edits.append(_marked(deleted, "deleted", deleted["class"]))
    return pd.concat(edits, ignore_index=True)


def reclassified(objects: Objects, imported: Objects) -> Objects:
    """The objects that now have another class than the one they were imported with."""
    rows = rows_of(objects["id"], imported["id"])
    present = objects[rows >= 0]
    before = imported["class"].array[rows[rows >= 0]]
    changed = (present["class"].array != before).astype(bool)
    return _marked(present[changed], "reclassified", before[changed])


def rows_of(ids: pd.Series, others: pd.Series) -> np.ndarray:
    """Where each id is among the others, or -1. pandas' `isin` would make a Python string of each."""
    wanted, known = (pa.table({"id": pa.array(column, pa.large_string())})["id"] for column in (ids, others))
    return pc.index_in(wanted, known.combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()


def among(ids: pd.Series, others: pd.Series) -> np.ndarray:
    return rows_of(ids, others) >= 0


def _deleted(objects: Objects, imported: Objects) -> Objects:
    """Emptying a whole region, as Delete all detections does, is starting afresh and not a correction."""
    gone = pd.Series(~among(imported["id"], objects["id"]), imported.index)
    regions = gone.groupby(imported["parent_id"].fillna(""))
    wholesale = ~among(imported["parent_id"], objects["id"]) | (gone.all() and len(gone) > _FEW)
    cleared = regions.transform("all") & ((regions.transform("size") > _FEW) | wholesale)
    if cleared.any():
        say(f"{cleared.sum():,} objects were deleted with all others of their region, which is not a correction.")
    return imported[gone & ~cleared]


def users_dots(objects: Objects) -> Objects:
    """The user's own points, one a row, with ids that follow from their places."""
    theirs = objects[~is_ours(objects)]
    sets = theirs[shapely.get_dimensions(theirs.geometry.to_numpy()) == 0]
    xy, rows = shapely.get_coordinates(sets.geometry.to_numpy(), return_index=True)
    points = shapely.points(xy)
    columns = {name: sets[name].iloc[rows] for name in ("class", "color", "z", "t")}
    dots = make_objects(points, {"object_type": "annotation", "id": reproducible_ids(points, "dot"), **columns})
    return dots.drop_duplicates(["id", "z", "t"])


def _added(objects: Objects, ledger: Objects) -> Objects:
    """Dots in a training region are labels for every cell there, found or not, so they add none."""
    dots, areas = users_dots(objects), drawn_areas(objects)
    training = union_of(areas[has_class(areas, [LABELLED])].geometry.to_numpy())
    return dots[~among(dots["id"], ledger["id"]) & ~shapely.intersects_xy(training, *centroids(dots.geometry).T)]


def _marked(objects: Objects, kind: str, model_class: object) -> Objects:
    columns = {name: objects[name] for name in ("class", "color", "id", "parent_id", "z", "t")}
    marked = make_objects(objects.geometry, columns)
    for name, values in ((KIND, kind), (MODEL_CLASS, model_class)):
        marked[name] = pd.Series(getattr(values, "array", values), marked.index, TEXT)
    return marked
