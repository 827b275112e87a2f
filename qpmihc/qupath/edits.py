"""The pathologist's edits laid over a model's objects, even those of another model than the one that was corrected."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import Shapes, centroids, polygons_of, scale, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.regions import LABELLED, drawn_areas, has_class, is_ours
from qpmihc.core.units import PixelSize
from qpmihc.qupath.ledger import KIND, MODEL_CLASS, rows_of

REVIEWED = "Reviewed*"
"""The class of an annotation in which the pathologist has checked every cell."""

SAME_CELL_UM = 3.0
_RIM_UM = 10.0
_LARGEST_CELL_UM2 = 400.0


class Corrected(NamedTuple):
    objects: Objects
    counts: Counter[str]
    """How many edits of each kind changed something."""


def as_model_classes(objects: Objects, classes: Sequence[ObjectClass]) -> Objects:
    """`cd8` and `CD8: Positive` are the model's `CD8`. A class that is not the model's becomes missing."""
    named = objects.assign(**{"class": objects["class"].mask(np.ones(len(objects), bool))})
    for known in sorted(classes, key=lambda known: len(known.name)):
        named.loc[has_class(objects, [known.name]), ["class", "color"]] = known.name, known.color
    return named


def relevant(edits: Objects, classes: Sequence[ObjectClass]) -> NDArray[np.bool_]:
    """Whether each edit says something about these classes. One that only makes a class finer says nothing."""
    now, before = as_model_classes(edits, classes)["class"], edits[MODEL_CLASS]
    is_cell = now.isin([known.name for known in classes if known.kind == "cells"])
    was_known = before.isin([known.name for known in classes])
    changed = (was_known | now.notna()) & (now != before)
    return np.select([edits[KIND] == "added", edits[KIND] == "deleted"], [is_cell, was_known], changed).astype(bool)


def apply_edits(objects: Objects, edits: Objects, classes: Sequence[ObjectClass], pixel_size: PixelSize) -> Corrected:
    """An object moved to a class that is not the model's counts as deleted. A dot on a cell gives it its class."""
    edits = as_model_classes(edits[relevant(edits, classes)], classes).reset_index(drop=True)
    edits.loc[edits["class"].isna(), KIND] = "deleted"
    areas = [known.name for known in classes if known.kind == "areas"]
    of_areas = edits[MODEL_CLASS].isin(areas).to_numpy()
    found = rows_of(edits["id"], objects["id"]).copy()
    objects = objects.reset_index(drop=True)
    is_area = objects["class"].isin(areas).to_numpy()

    # What was corrected comes first, so that a dot can then fall on it, or on the gap that it left.
    earlier = (edits[KIND] != "added").to_numpy()
    cells, deleted = np.flatnonzero(~is_area), (edits[KIND] == "deleted").to_numpy()
    _match(found, earlier & ~of_areas, edits, objects, np.setdiff1d(cells, found), pixel_size)
    _match(found, ~earlier, edits, objects, np.setdiff1d(cells, found[deleted]), pixel_size)
    on_a_cell = ~earlier & (found >= 0)
    edits.loc[on_a_cell, KIND] = "reclassified"
    confirmed = on_a_cell.copy()
    confirmed[on_a_cell] = edits["class"].array[on_a_cell] == objects["class"].array[found[on_a_cell]]

    kept = objects.copy()
    for names, chosen in (
        (["id", "class", "color"], earlier & ~deleted & (found >= 0)),
        (["class", "color"], on_a_cell),
    ):
        kept.loc[found[chosen], names] = edits.loc[chosen, names].to_numpy()
    kept = kept.drop(index=found[deleted & (found >= 0)])
    kept = _less_areas(kept, areas, edits.geometry.to_numpy()[of_areas & (found < 0)], pixel_size)
    new = edits[~deleted & (found < 0)].drop(columns=[KIND, MODEL_CLASS]).assign(source="qpmihc correction")
    new = _with_areas(new, pixel_size)
    return Corrected(concat_objects([kept, new]), Counter(edits[KIND][~confirmed]))


def _match(
    found: NDArray, open_edits: NDArray, edits: Objects, objects: Objects, free: NDArray, pixel_size: PixelSize
) -> None:
    """Pair edits with the `free` cells that they lie on or within 3 µm of, nearest first, one to one."""
    seeking = np.flatnonzero(open_edits & (found < 0))
    if not (len(seeking) and len(free)):
        return
    shapes = objects.geometry.to_numpy()[free]
    places = shapely.centroid(edits.geometry.to_numpy()[seeking])
    near, edit = shapely.STRtree(places).query(shapes, "dwithin", SAME_CELL_UM / min(pixel_size))
    gaps = np.hypot(*((centroids(shapes[near]) - centroids(places[edit])) * pixel_size).T)
    close = (gaps <= SAME_CELL_UM) | shapely.intersects(shapes[near], places[edit])
    taken = set()
    for pair in np.flatnonzero(close)[np.argsort(gaps[close], kind="stable")]:
        if found[seeking[edit[pair]]] < 0 and near[pair] not in taken:
            found[seeking[edit[pair]]] = free[near[pair]]
            taken.add(near[pair])


def _less_areas(objects: Objects, areas: list[str], corrected: Shapes, pixel_size: PixelSize) -> Objects:
    """Cut corrected areas out of the model's. What another model's outline leaves round one is a rim, and goes too."""
    if not len(corrected):
        return objects
    cut = union_of(corrected)
    touched = objects[objects["class"].isin(areas) & shapely.intersects(cut, objects.geometry.to_numpy())]
    rim_px = _RIM_UM / min(pixel_size)
    with_rim = cut.simplify(rim_px / 4).buffer(rim_px)
    parts = [polygons_of(shape.difference(cut)) for shape in touched.geometry]
    rest = [union_of(own[~shapely.covers(with_rim, own)]) for own in parts]
    remains = _with_areas(touched.set_geometry(rest), pixel_size)[~shapely.is_empty(rest).astype(bool)]
    return concat_objects([objects.drop(index=touched.index), remains])


def _with_areas(objects: Objects, pixel_size: PixelSize) -> Objects:
    areas = shapely.area(scale(objects.geometry.to_numpy(), pixel_size))
    return objects.assign(**{"Area µm^2": np.where(areas > 0, areas, np.nan)}) if areas.any() else objects


def reviewed_as_labels(objects: Objects, pixel_size: PixelSize) -> Objects:
    """The annotations, with each `Reviewed*` one as a `Region*`, and qpmihc's objects in it as dots and outlines."""
    annotations = objects[objects["object_type"].isin(["annotation", "tma_core"])]
    areas = drawn_areas(annotations)
    reviewed = areas[has_class(areas, [REVIEWED])]
    ours = objects[is_ours(objects) & (objects["object_type"] == "detection")]
    labels = [annotations.drop(index=reviewed.index), reviewed.assign(**{"class": LABELLED})]
    for (z, t), own in reviewed.groupby(["z", "t"]):
        here = ours[(ours["z"] == z) & (ours["t"] == t)]
        here = here[shapely.intersects(union_of(own.geometry.to_numpy()), here.geometry.to_numpy())]
        labels.append(_as_labels(here, annotations[(annotations["z"] == z) & (annotations["t"] == t)], pixel_size))
    return concat_objects(labels)


def _as_labels(found: Objects, annotations: Objects, pixel_size: PixelSize) -> Objects:
    """A cell that the pathologist also put a dot on is labelled by that dot alone."""
    shapes = found.geometry.to_numpy()
    is_cell = shapely.area(shapes) * pixel_size[0] * pixel_size[1] <= _LARGEST_CELL_UM2
    points = annotations.geometry.to_numpy()[shapely.get_dimensions(annotations.geometry.to_numpy()) == 0]
    dots, dotted = make_objects(shapely.points(shapely.get_coordinates(points))), np.full(len(shapes), False)
    matched = np.full(len(dots), -1)
    _match(matched, matched < 0, dots, found, np.flatnonzero(is_cell), pixel_size)
    dotted[matched[matched >= 0]] = True
    columns = {name: found[name] for name in ("class", "color", "z", "t")}
    labels = make_objects(np.where(is_cell, shapely.centroid(shapes), shapes), {"object_type": "annotation", **columns})
    return labels[~dotted]
