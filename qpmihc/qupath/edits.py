"""The pathologist's edits laid over a model's objects, even those of another model than the one that was corrected.

An edit is a row of Objects with three more columns: `KIND`, `MODEL_CLASS` and `SETTLED_FOR`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import Geometry, Shapes, centroids, polygons_of, scale, union_of
from qpmihc.core.objects import COLUMNS, TEXT, Objects, concat_objects, make_objects
from qpmihc.core.regions import has_class
from qpmihc.core.units import PixelSize
from qpmihc.qupath.ids import among, rows_of, run_number
from qpmihc.qupath.parents import cores, is_area

KIND, KINDS = "Correction", ("reclassified", "deleted", "added")
MODEL_CLASS = "Model class"
"""What the model had called the object."""
SETTLED_FOR = "Settled for run"
"""The run whose objects the edit was last shown on. There it keeps to its id, so no later edit can move it."""

SAME_CELL_UM = 3.0
_RIM_UM = 10.0


class Corrected(NamedTuple):
    objects: Objects
    """Those that count."""
    of_other_classes: Objects
    """Those given a class that is not the model's. They stay in QuPath, and count as deleted."""
    settled: Objects
    """The edits in their given order, each under the id of the object that it fell on."""
    counts: Counter[str]
    """How many edits there are of each kind."""


def as_edits(objects: Objects, kind: Any, model_class: Any) -> Objects:
    """Each of `kind` and `model_class` is one value for all, or one an object."""
    edits = objects[list(COLUMNS)].reset_index(drop=True)
    for name, values in ((KIND, kind), (MODEL_CLASS, model_class)):
        edits[name] = pd.Series(getattr(values, "array", values), edits.index, TEXT)
    edits[SETTLED_FOR] = objects[SETTLED_FOR].to_numpy() if SETTLED_FOR in objects else np.nan
    return edits


def no_edits() -> Objects:
    return _NO_EDITS.copy()


_NO_EDITS = as_edits(make_objects(), None, None)


def as_model_classes(objects: Objects, classes: Sequence[ObjectClass]) -> Objects:
    """`cd8` and `CD8: Positive` are the model's `CD8`. A class that is not the model's becomes missing."""
    named = objects.assign(**{"class": objects["class"].mask(np.ones(len(objects), bool))})
    for known in sorted(classes, key=lambda known: len(known.name)):
        named.loc[has_class(objects, [known.name]), ["class", "color"]] = known.name, known.color
    return named


def only_refines(edits: Objects, classes: Sequence[ObjectClass]) -> NDArray[np.bool_]:
    """Whether each edit only makes a class finer, as QuPath's classifiers do. That corrects nothing."""
    is_same = as_model_classes(edits, classes)["class"] == edits[MODEL_CLASS]
    return (
        (edits[KIND] == "reclassified") & is_same & (edits["class"] != edits[MODEL_CLASS])
    ).to_numpy()


def bears_on(
    edits: Objects, objects: Objects, classes: Sequence[ObjectClass], area: Geometry
) -> NDArray[np.bool_]:
    """Whether each edit says something about a result: its objects, its classes and its analysed area."""
    now, was_known = (
        as_model_classes(edits, classes),
        edits[MODEL_CLASS].isin([one.name for one in classes]),
    )
    is_known = now["class"].notna()
    about_classes = np.select(
        [edits[KIND] == "added", edits[KIND] == "deleted"],
        [is_known & ~is_area(now, classes), was_known],
        (is_known | was_known) & ~only_refines(edits, classes),
    ).astype(bool)
    shapes = cores(edits)
    shapely.prepare(area)
    inside = shapely.intersects(
        area, np.where(is_area(edits, classes, MODEL_CLASS), shapes, shapely.centroid(shapes))
    )
    return about_classes & (inside | among(edits["id"], objects["id"]))


def apply_edits(
    objects: Objects, edits: Objects, classes: Sequence[ObjectClass], pixel_size: PixelSize
) -> Corrected:
    """Reclassify, delete and add. Each edit must bear on the objects. A dot on a cell gives it the dot's class."""
    objects, given, run = (
        objects.reset_index(drop=True),
        edits.reset_index(drop=True),
        run_number(objects["id"]),
    )
    edits = as_model_classes(given, classes)
    is_dot, is_other = (edits[KIND] == "added").to_numpy(), edits["class"].isna().to_numpy()
    removes = (edits[KIND] == "deleted").to_numpy() | is_other
    of_areas = is_area(edits, classes, MODEL_CLASS)
    edits.loc[is_other, ["class", "color"]] = given.loc[is_other, ["class", "color"]]

    # What was corrected comes first, so that a dot can then fall on it, or on the gap that it left.
    rows, cells = (
        rows_of(edits["id"], objects["id"]).copy(),
        np.flatnonzero(~is_area(objects, classes)),
    )
    seeking = ~is_dot & ~of_areas & (rows < 0) & (edits[SETTLED_FOR] != run).to_numpy()
    rows[seeking] = match_cells(edits[seeking], objects, np.setdiff1d(cells, rows), pixel_size)
    rows[is_dot] = match_cells(
        edits[is_dot], objects, np.setdiff1d(cells, rows[removes]), pixel_size
    )
    fell = rows >= 0

    changed = objects.copy()
    changed.loc[rows[fell & ~is_dot], ["class", "color"]] = edits.loc[
        fell & ~is_dot, ["class", "color"]
    ].to_numpy()
    confirms = fell & is_dot
    confirms[confirms] = edits["class"].array[confirms] == changed["class"].array[rows[confirms]]
    changed.loc[rows[fell & is_dot], ["class", "color"]] = edits.loc[
        fell & is_dot, ["class", "color"]
    ].to_numpy()
    area_names = [one.name for one in classes if one.kind == "areas"]
    kept = changed.drop(index=rows[fell & removes])
    kept = _less_areas(kept, area_names, edits.geometry.to_numpy()[of_areas & ~fell], pixel_size)

    def as_objects(chosen: NDArray[np.bool_]) -> Objects:
        new = edits[chosen & ~fell].drop(columns=[KIND, MODEL_CLASS, SETTLED_FOR])
        new["source"] = pd.Series("qpmihc correction", new.index, TEXT)
        new["object_type"] = new["object_type"].replace("annotation", "detection")
        return _with_areas(new, pixel_size)

    stays = is_other & (edits[KIND] == "reclassified").to_numpy()
    settled = edits.assign(**{SETTLED_FOR: float(run)})
    settled.loc[fell & ~is_dot, "id"] = objects["id"].array[rows[fell & ~is_dot]]
    kinds = np.select(
        [removes, fell & is_dot], ["deleted", "reclassified"], edits[KIND].to_numpy(str)
    )
    return Corrected(
        concat_objects([kept, as_objects(~removes)]),
        concat_objects([changed.loc[rows[fell & stays]], as_objects(stays)]),
        settled,
        Counter(kinds[~confirms].tolist()),
    )


def match_cells(
    seekers: Objects, objects: Objects, free: NDArray, pixel_size: PixelSize
) -> NDArray:
    """For each seeker, the row of the `free` cell that it lies on or within 3 µm of, or -1.

    The nearest pairs come first, and no cell is taken twice.
    """
    rows = np.full(len(seekers), -1)
    if not (len(seekers) and len(free)):
        return rows
    shapes, points = cores(objects)[free], shapely.centroid(cores(seekers))
    cell, seeker = shapely.STRtree(points).query(shapes, "dwithin", SAME_CELL_UM / min(pixel_size))
    gaps = np.hypot(*((centroids(shapes[cell]) - centroids(points[seeker])) * pixel_size).T)
    close = (gaps <= SAME_CELL_UM) | shapely.intersects(shapes[cell], points[seeker])
    taken = set()
    for pair in np.flatnonzero(close)[np.argsort(gaps[close], kind="stable")]:
        if rows[seeker[pair]] < 0 and cell[pair] not in taken:
            rows[seeker[pair]] = free[cell[pair]]
            taken.add(cell[pair])
    return rows


def _less_areas(
    objects: Objects, areas: list[str], corrected: Shapes, pixel_size: PixelSize
) -> Objects:
    """Cut corrected areas out of the model's. What another model's outline leaves round one is a rim, and goes too."""
    if not len(corrected):
        return objects
    cut = union_of(corrected)
    touched = objects[
        objects["class"].isin(areas) & shapely.intersects(cut, objects.geometry.to_numpy())
    ]
    rim_px = _RIM_UM / min(pixel_size)
    with_rim = cut.simplify(rim_px / 4).buffer(rim_px)
    parts = [polygons_of(shape.difference(cut)) for shape in touched.geometry]
    rest = [union_of(own[~shapely.covers(with_rim, own)]) for own in parts]
    remains = _with_areas(touched.set_geometry(rest), pixel_size)[
        ~shapely.is_empty(rest).astype(bool)
    ]
    return concat_objects([objects.drop(index=touched.index), remains])


def _with_areas(objects: Objects, pixel_size: PixelSize) -> Objects:
    areas = shapely.area(scale(objects.geometry.to_numpy(), pixel_size))
    return (
        objects.assign(**{"Area µm^2": np.where(areas > 0, areas, np.nan)})
        if areas.any()
        else objects
    )
