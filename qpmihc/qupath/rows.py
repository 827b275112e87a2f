"""Objects gathered one by one from a QuPath file, and then built in bulk."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.geometry import Shapes
from qpmihc.core.objects import COLUMNS, OUR_ID_PREFIX, Objects, make_objects
from qpmihc.core.repair import repair

MISSING_CORE = "isMissing"
"""The metadata key that a TMA core has if it is marked as missing."""
ANNOTATION_TYPES = ("annotation", "tma_core")
OBJECT_TYPES = {
    "PathAnnotationObject": "annotation",
    "PathDetectionObject": "detection",
    "PathCellObject": "cell",
    "PathTileObject": "tile",
    "TMACoreObject": "tma_core",
    "PathRootObject": "root",
}

MAX_COORDINATE = 1e9
MAX_MEASUREMENT_VALUES = 500_000_000

MeasurementTable = tuple[Sequence[str], Sequence[int], Any]
"""Names, the rows that have just those measurements, and their values."""


def build_objects(
    shapes: Shapes, nuclei: Shapes, columns: dict[str, Any], tables: Sequence[MeasurementTable]
) -> Objects:
    """Raises ValueError for what no sound file holds."""
    measurements = _measurements(len(shapes), tables)
    objects = make_objects(sound_shapes(shapes), columns | {"nucleus": sound_shapes(nuclei)} | measurements)
    objects.loc[objects["source"].isna() & has_our_id(objects), "source"] = "qpmihc"
    return objects


def class_name(parts: Iterable[str | None]) -> str | None:
    """QuPath's spelling of a derived class, `Tumor: Positive`."""
    return unicodedata.normalize("NFC", ": ".join(part.strip() for part in parts if part)) or None


def has_our_id(objects: Objects) -> pd.Series:
    return objects["id"].str.startswith(OUR_ID_PREFIX)


def sound_shapes(shapes: Shapes) -> Shapes:
    if not (np.abs(shapely.get_coordinates(shapes)) < MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a number under {MAX_COORDINATE:,.0f}")
    return repair(shapes)


def _measurements(count: int, tables: Sequence[MeasurementTable]) -> dict[str, np.ndarray]:
    every_name = dict.fromkeys(name for names, _, _ in tables for name in names)
    if len(every_name) * count > MAX_MEASUREMENT_VALUES:
        raise ValueError(f"its table of measurements would hold over {MAX_MEASUREMENT_VALUES:,} values")
    columns = {name: np.full(count, np.nan) for name in every_name}
    for names, rows, values in tables:
        index = np.array(rows)
        for name, column in zip(names, np.array(values, np.float64).reshape(len(rows), len(names)).T, strict=True):
            columns[name][index] = column
    return {name + (" (measurement)" if name in COLUMNS else ""): column for name, column in columns.items()}
