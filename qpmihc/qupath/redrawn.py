"""Compartments as annotations in QuPath, and what the pathologist has made of them.

Each separate piece of the analysed area gets a set of annotations, one for each class. The ledger keeps the set as it
came in: a row for the piece, and under it a row for each annotation. Once any of them is changed or deleted, the whole
set is the pathologist's. It then stays in QuPath, and replaces any model's compartments in that piece.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import Geometry, polygons_of, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects, reproducible_ids
from qpmihc.core.regions import has_class
from qpmihc.core.units import PixelSize
from qpmihc.qupath.edits import KIND, MODEL_CLASS, as_edits, no_edits
from qpmihc.qupath.ids import among

REDRAWN = "redrawn"
"""The kind of an edit that is a compartment as QuPath shows it. One with no `MODEL_CLASS` is the set's piece."""
SUFFIX = " area"
"""Tells a compartment from a class of cells with the same name."""

_SAME_PX2 = 0.5


class Sets(NamedTuple):
    annotations: Objects
    """For QuPath, where they lie under no region: they must outlive one that is replaced."""
    ledger: Objects


def as_sets(patches: Objects, area: Geometry, plane: tuple[int, int]) -> Sets:
    """The corners are on whole pixels, which every QuPath stores exactly."""
    tree, rows = shapely.STRtree(patches.geometry.to_numpy()), []
    about = {"object_type": "annotation", "z": plane[0], "t": plane[1]}
    salt = f"{sorted(set(patches['class']))} {plane}"
    for piece in polygons_of(area) if len(patches) else ():
        piece_id = reproducible_ids([piece], salt)[0]
        rows.append(make_objects([piece], about | {"id": piece_id}))
        for name, own in patches.iloc[np.sort(tree.query(piece, "intersects"))].groupby("class"):
            shape = union_of(
                shapely.intersection(union_of(own.geometry.to_numpy()), piece, grid_size=1)
            )
            identity = {
                "id": reproducible_ids([shape], f"{name} {piece_id}"),
                "parent_id": piece_id,
            }
            rows.append(
                make_objects(
                    [shape], about | identity | {"class": name, "color": own["color"].array[:1]}
                )
            )
    ledger = concat_objects(row for row in rows if not row.is_empty.all())
    annotations = ledger[ledger["class"].notna()]
    return Sets(annotations.assign(parent_id=annotations["name"]), as_edits(ledger, None, None))


def listed_sets(ledger: Objects) -> Objects:
    """The ledger's rows that are of compartments. Its other annotations are dots."""
    return ledger[ledger[KIND].isna() & (ledger["object_type"] == "annotation") & (ledger.area > 0)]


def find_redrawn(objects: Objects, ledger: Objects) -> Objects:
    """The sets that were edited, as edits. To delete a whole set is to ask for the model's again."""
    listed = listed_sets(ledger)
    shown = objects[among(objects["id"], listed["id"])].drop_duplicates("id").set_index("id")
    edits = [no_edits()]
    for piece_id, came in listed.groupby("parent_id"):
        if not among(came["id"], shown.index.to_series()).any():
            continue
        now = shown.reindex(came["id"])
        before, after = (
            came.geometry.to_numpy(),
            np.array([_area_of(shape) for shape in now.geometry], object),
        )
        is_reshaped = shapely.area(shapely.symmetric_difference(before, after)) > _SAME_PX2
        if is_reshaped.any() or (now["class"].to_numpy() != came["class"].to_numpy()).any():
            redrawn = came.set_geometry(list(_without_overlaps(before, after))).assign(
                **{"class": now["class"].array}
            )
            edits.append(as_edits(listed[listed["id"] == piece_id], REDRAWN, None))
            edits.append(as_edits(redrawn, REDRAWN, came["class"]))
    return pd.concat(edits, ignore_index=True)


def _area_of(shape: Geometry | None) -> Geometry:
    return union_of([] if shape is None else shapely.make_valid(shape, method="structure"))


def _without_overlaps(before: np.ndarray, after: np.ndarray) -> Iterator[Geometry]:
    """QuPath's brush leaves the annotation beneath as it is, so what was painted on counts for the painted one."""
    painted = [union_of(shape) for shape in shapely.difference(after, before)]
    for row, shape in enumerate(after):
        earlier, later = union_of(painted[:row]), union_of(painted[row + 1 :])
        yield union_of(shape - earlier - (later - painted[row]))


def bearing_sets(edits: Objects, classes: Sequence[ObjectClass], plane: tuple[int, int]) -> Objects:
    """The redrawn sets on a plane that are of these compartments, and not of another model's classes."""
    redrawn = edits[(edits[KIND] == REDRAWN) & (edits["z"] == plane[0]) & (edits["t"] == plane[1])]
    known = [one.name.removesuffix(SUFFIX) for one in classes]
    is_foreign = redrawn[MODEL_CLASS].notna() & ~redrawn[MODEL_CLASS].str.removesuffix(SUFFIX).isin(
        known
    )
    piece_ids = redrawn["parent_id"].fillna(redrawn["id"])
    return redrawn[~piece_ids.isin(piece_ids[is_foreign])]


def with_redrawn(
    objects: Objects,
    redrawn: Objects,
    classes: Sequence[ObjectClass],
    area: Geometry,
    pixel_size: PixelSize,
) -> Objects:
    """The objects, with the `bearing_sets` in place of the model's compartments, within the readable `area`."""
    taken = union_of(redrawn.geometry.to_numpy())
    is_replaced = objects["class"].isin([one.name for one in classes]).to_numpy().copy()
    is_replaced[is_replaced] = shapely.intersects(taken, objects.geometry.to_numpy()[is_replaced])
    replaced, parts = objects[is_replaced], [objects[~is_replaced]]
    redrawn = redrawn.assign(**{"class": redrawn["class"].str.removesuffix(SUFFIX)})
    free = area
    for one in classes:
        drawn = union_of(
            redrawn.geometry[has_class(redrawn, [one.name.removesuffix(SUFFIX)])].to_numpy()
        )
        rest = union_of(replaced.geometry[replaced["class"] == one.name].to_numpy()) - taken
        patches = polygons_of(union_of([union_of(drawn & free), union_of(rest)]))
        free = free - drawn
        columns = {"class": one.name, "color": one.color, "id": reproducible_ids(patches, one.name)}
        columns |= {
            "source": "qpmihc correction",
            "z": redrawn["z"].iloc[0],
            "t": redrawn["t"].iloc[0],
        }
        parts.append(
            make_objects(
                patches, columns | {"Area µm^2": shapely.area(patches) * np.prod(pixel_size)}
            )
        )
    return concat_objects(parts)
