"""Which of another tool's objects are measured, and what kind each class is."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import Objects, make_objects, reproducible_ids
from qpmihc.core.regions import UNCLASSIFIED, is_ours
from qpmihc.core.units import PixelSize
from qpmihc.inputs.one_row_a_cell import LARGEST_CELL_UM2

_SAME_CELL_UM = 3.0
_ON_TOP_UM, _ON_TOP_SHARE, _SAMPLE = 1.5, 0.4, 5000
"""Hardly any cell has the centre of another this near to its own."""
_FEWEST_TWINS, _TWIN_SHARE = 20, 0.5
_PALETTE = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #6a3d9a #8c564b #b5b500 #555555"
NO_COLOR = "#010203"
"""Stands for a class with no colour, until the cohort's classes are all known."""


def detections_of(objects: Objects) -> Objects:
    """The detections or, where there are none, each dot of the point annotations. Each has an id.

    Classes that end in `*` are left out, as QuPath leaves them out, and so are the spots inside cells.
    """
    is_spot = objects["parent_id"].isin(objects["id"][objects["object_type"] == "cell"].dropna())
    counted = (
        ~objects["class"].str.endswith("*", na=False) & ~is_spot & (objects.count_coordinates() > 0)
    )
    found = objects[
        counted & objects["object_type"].isin(["detection", "cell", "tile"])
    ].reset_index(drop=True)
    if found.empty:
        dots = objects[counted & (shapely.get_dimensions(objects.geometry.to_numpy()) == 0)]
        points, owner = shapely.get_parts(dots.geometry.to_numpy(), return_index=True)
        found = make_objects(
            points, {name: dots[name].iloc[owner] for name in ("class", "color", "z", "t")}
        )
    # Some tools give every object one id, or count from 1 in each tile.
    if (unnamed := (found["id"].isna() | found["id"].duplicated()).to_numpy()).any():
        found.loc[unnamed, "id"] = reproducible_ids(found.geometry.to_numpy()[unnamed], "imported")
        while (twins := found["id"].duplicated().to_numpy() & unnamed).any():
            found.loc[twins, "id"] = reproducible_ids(
                found.geometry.to_numpy()[twins], f"twin {twins.sum()}"
            )
    return found


def classes_of(detections: Objects, pixel_um2: float) -> list[ObjectClass]:
    """A class is of areas if it is of tiles, or if most of what it covers lies in pieces too large for a cell."""
    areas = shapely.area(detections.geometry.to_numpy()) * pixel_um2
    types = detections["object_type"]
    large = ((areas > LARGEST_CELL_UM2) & (types != "cell")) | (types == "tile")
    rows = pd.DataFrame({"large": areas * large, "area": areas, "color": detections["color"]})
    return [
        ObjectClass(
            name=str(name),
            kind="areas" if own["large"].sum() > own["area"].sum() / 2 else "cells",
            color=next(iter(own["color"].mode()), NO_COLOR),
        )
        for name, own in rows.groupby(detections["class"].fillna(UNCLASSIFIED))
    ]


def of_kind(detections: Objects, classes: Sequence[ObjectClass], kind: str) -> NDArray[np.bool_]:
    return (
        detections["class"]
        .fillna(UNCLASSIFIED)
        .isin([one.name for one in classes if one.kind == kind])
        .to_numpy()
    )


def refuse_two_sets(
    detections: Objects, classes: Sequence[ObjectClass], pixel_size_um: PixelSize, name: str
) -> None:
    """Refuse an image that holds its cells twice, as after an import, which leaves QuPath's own in place."""
    cells = detections[of_kind(detections, classes, "cells")]
    ours = is_ours(cells)
    xy_um = centroids(cells.geometry.to_numpy()) * pixel_size_um
    if ours.any() and not ours.all():
        _refuse_ours_and_others(xy_um[ours], xy_um[~ours], name)
    _refuse_cells_on_cells(xy_um, cells["class"].fillna(UNCLASSIFIED), name)


def _refuse_cells_on_cells(xy_um: NDArray[np.float64], classes: pd.Series, name: str) -> None:
    from scipy.spatial import KDTree

    sample = xy_um[:: len(xy_um) // _SAMPLE + 1]
    gaps, pairs = KDTree(xy_um, balanced_tree=False).query(
        sample, 2, distance_upper_bound=_ON_TOP_UM
    )
    on_top = np.isfinite(gaps[:, 1])
    if on_top.sum() >= max(_FEWEST_TWINS, _ON_TOP_SHARE * len(sample)):
        commonest = classes.iloc[pairs[on_top].ravel()].value_counts().index[:2]
        raise InputError(
            f"In {name}, {on_top.mean():.0%} of the cells lie within {_ON_TOP_UM} µm of another (mostly "
            f"{' and '.join(commonest)}). If each cell is there twice, delete one set or choose the other with "
            "--class. If not, check --pixel-size and the unit of the positions."
        )


def _refuse_ours_and_others(
    ours_um: NDArray[np.float64], others_um: NDArray[np.float64], name: str
) -> None:
    from scipy.spatial import KDTree

    fewer, more = sorted((ours_um, others_um), key=len)
    twins = np.isfinite(KDTree(more).query(fewer, distance_upper_bound=_SAME_CELL_UM)[0]).sum()
    if twins >= max(_FEWEST_TWINS, _TWIN_SHARE * len(fewer)):
        raise InputError(
            f"In {name}, {twins:,} cells were detected both by qpmihc and by another tool, and would count twice. "
            "Delete one set in QuPath, choose one set's classes with --class, or give qpmihc's result folder instead."
        )


def united(of_images: Sequence[Sequence[ObjectClass]]) -> list[ObjectClass]:
    """The classes of a cohort. One that is of areas in any image is so in all."""
    classes: dict[str, ObjectClass] = {}
    for one in (one for some in of_images for one in some):
        if classes.setdefault(one.name, one).kind != "areas" and one.kind == "areas":
            classes[one.name] = one
    colors = np.resize(_PALETTE.split(), len(classes)).tolist()
    return [
        one if one.color != NO_COLOR else one.model_copy(update={"color": color})
        for one, color in zip(classes.values(), colors, strict=True)
    ]
