"""The GeoJSON that is imported by hand, in which each object says what the model called it.

QuPath's own importer leaves no ledger, and before 0.6 it keeps no metadata on a detection. So the class is in the
name of a measurement, `qpmihc found: CD8`, whose value is the number of the run.
"""

import numpy as np
import pandas as pd

from qpmihc.core.objects import TEXT, Objects
from qpmihc.qupath.edits import MODEL_CLASS
from qpmihc.qupath.ids import looked_up, rows_of, run_number

IMPORTED_RUN = "Imported run"
_TAG = "qpmihc found: "


def with_tags(shown: Objects, found: Objects) -> Objects:
    """`found` are the model's own objects, and `shown` the same as corrected."""
    model_classes = looked_up(shown["id"], found["id"], found["class"])
    codes, names = pd.factorize(model_classes)
    run = run_number(found["id"])
    return shown.assign(
        **{_TAG + name: np.where(codes == code, run, np.nan) for code, name in enumerate(names)}
    )


def read_tags(objects: Objects) -> pd.DataFrame:
    """Each object's `MODEL_CLASS` and `IMPORTED_RUN`, both missing if it has no tag."""
    tags = pd.DataFrame({MODEL_CLASS: pd.Series(np.nan, objects.index, TEXT), IMPORTED_RUN: np.nan})
    for name in objects.columns[objects.columns.str.startswith(_TAG)]:
        tagged = objects[name].notna()
        tags.loc[tagged, MODEL_CLASS], tags.loc[tagged, IMPORTED_RUN] = (
            name.removeprefix(_TAG),
            objects[name][tagged],
        )
    return tags


def without_copies(objects: Objects) -> Objects:
    """Of the objects with one id and one place, one stays: that which the user gave another class, if any."""
    is_first = rows_of(objects["id"], objects["id"]) == np.arange(len(objects))
    if is_first.all():
        return objects
    is_unchanged = objects["class"] == read_tags(objects)[MODEL_CLASS]
    keys = objects[["id", "z", "t"]].join(objects.bounds.round(1))
    is_copy = keys.loc[is_unchanged.sort_values(kind="stable").index].duplicated().sort_index()
    return objects[~is_copy].reset_index(drop=True)
