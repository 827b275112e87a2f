"""Tell that a column of a file of cells holds several images, laid one over the other.

Any property of the cells splits them into groups that mingle. Images differ from such groups in
two ways. Cells of one tissue keep their distance, and those of two images do not, so the closest
pairs all span two groups. And images that were joined follow each other in the file.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import Objects, measurement_names
from qpmihc.core.tables import present
from qpmihc.inputs.conventions import CORE, IMAGE, PATIENT

Codes = NDArray[np.intp]
"""A number from 0 for each cell's value in a column."""

FIRST_ROWS = 200
"""Enough to tell a column of labels from one of measurements."""

_FEWEST_CELLS = 10
_PAIRS_BY_CHANCE = 14
"""So many of the closest pairs would lie within one group by chance. None does once in a million."""
_MINGLED = 0.7
"""Of the neighbours that would be of another group if the groups were dealt out at random."""


def refuse_several_images(detections: Objects, name: str) -> None:
    """A file of outlines is one image, so a property that tells images, cores or patients apart is an error."""
    properties = detections[measurement_names(detections)].select_dtypes(
        ["number", "bool", "category", "string"]
    )
    labels = {one: codes_of(properties[one]) for one in repeating(properties)}
    known = [one for one in present(labels, (*IMAGE, *CORE, *PATIENT)) if labels[one].any()]
    column = known[0] if known else None
    if column is None and labels:
        column = overlaying_column(
            centroids(detections.geometry.to_numpy()), labels, codes_of(detections["class"])
        )
    if column:
        raise InputError(
            f"In {name}, the property {column!r} splits the cells into several images, cores or patients. Save each "
            "in a file of its own, in one folder. If it only describes the cells, remove it."
        )


def repeating(table: pd.DataFrame) -> list[str]:
    """The columns that could tell images apart, by their first rows: their values repeat, and are no marker's."""
    top = table.head(FIRST_ROWS)
    return [
        name
        for name in top
        if top[name].nunique() <= len(top) / 4 and "positive" not in name.casefold()
    ]


def codes_of(column: pd.Series) -> Codes:
    return pd.factorize(column, use_na_sentinel=False)[0]


def overlaying_column(
    xy: NDArray[np.float64], columns: Mapping[str, Codes], classes: Codes
) -> str | None:
    """The first column whose values are images that overlap, if there is one. Cells are in the file's order."""
    splitting = {name: codes for name, codes in columns.items() if _has_large_groups(codes)}
    if not splitting:
        return None
    neighbour, closest_first = _neighbours(xy)
    for name, codes in splitting.items():
        is_foreign = codes != codes[neighbour]
        chance_of_same = float(np.sum((np.bincount(codes) / len(codes)) ** 2))
        pairs = int(_PAIRS_BY_CHANCE / chance_of_same) + 1
        if pairs <= len(closest_first) and is_foreign[closest_first[:pairs]].all():
            return name
        are_mingled = is_foreign.mean() >= _MINGLED * (1 - chance_of_same)
        if are_mingled and _follow_each_other(codes) and not _follows_from(codes, classes):
            return name
    return None


def _has_large_groups(codes: Codes) -> bool:
    return bool(np.count_nonzero(np.bincount(codes) >= _FEWEST_CELLS) > 1)


def _neighbours(xy: NDArray[np.float64]) -> tuple[Codes, Codes]:
    """Each cell's nearest, and one cell of each such pair, from the closest pair on."""
    from scipy.spatial import KDTree

    distances, found = KDTree(xy, balanced_tree=False).query(xy, 2)
    cell = np.arange(len(xy))
    # Of two cells in one place, either may come first.
    neighbour = np.where(found[:, 1] == cell, found[:, 0], found[:, 1])
    once = cell[(cell < neighbour) | (neighbour[neighbour] != cell)]
    return neighbour, once[np.argsort(distances[once, 1], kind="stable")]


def _follow_each_other(codes: Codes) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) + 1 == np.count_nonzero(np.bincount(codes)))


def _follows_from(codes: Codes, classes: Codes) -> bool:
    """Whether each class has one value, as a lineage or a colour has in a table sorted by class."""
    of_class = np.zeros(classes.max() + 1, codes.dtype)
    of_class[classes] = codes
    return bool((of_class[classes] == codes).all())
