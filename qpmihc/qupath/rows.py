"""Objects gathered one by one from a QuPath file, and then built in bulk."""

import ast
import json
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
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
_OBJECT_TYPES = (
    OBJECT_TYPES | {name: name for name in OBJECT_TYPES.values()} | {"tmaCore": "tma_core"}
)
_TYPE_IN_ANY_CASE = {spelling.casefold(): name for spelling, name in _OBJECT_TYPES.items()}

MAX_COORDINATE = 1e9
MAX_MEASUREMENT_VALUES = 500_000_000

MeasurementTable = tuple[Sequence[str], Sequence[int], Any]
"""Names, the rows that have just those measurements, and their values."""


def build_objects(
    shapes: Shapes, nuclei: Shapes, columns: dict[str, Any], tables: Sequence[MeasurementTable]
) -> Objects:
    """Raises ValueError for what no sound file holds."""
    measurements = _measurements(len(shapes), tables)
    objects = make_objects(
        sound_shapes(shapes), columns | {"nucleus": sound_shapes(nuclei)} | measurements
    )
    objects.loc[objects["source"].isna() & has_our_id(objects), "source"] = "qpmihc"
    return objects


def class_name(parts: Iterable[str | None]) -> str | None:
    """QuPath's spelling of a derived class, `Tumor: Positive`."""
    return unicodedata.normalize("NFC", ": ".join(part.strip() for part in parts if part)) or None


def class_of(classification: Any) -> str | None:
    """A class from its name, from a list of its parts, or from QuPath's record, which may be stored as text."""
    if classification is None:
        return None
    stored = from_text(classification)
    if isinstance(stored, dict):
        parts = class_of(stored.get("names")) or _split(stored.get("name") or "")
        return class_name([class_of(stored.get("parentClass")), parts])
    if isinstance(stored, list | tuple | np.ndarray):
        return class_name(_split(str(part)) for part in stored)
    return None if pd.isna(stored) else _split(str(stored))


@lru_cache(1024)
def _split(name: str) -> str | None:
    return class_name(name.split(":"))


def from_text(value: Any) -> Any:
    """geopandas and others store a record or a list as its text, in JSON's spelling or in Python's."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, MemoryError):
            return ast.literal_eval(value)
    return value


def object_type_of(spelling: Any, default: str) -> str:
    return _TYPE_IN_ANY_CASE.get(str(spelling).casefold(), default)


def refuse_huge_table(rows: int, columns: int) -> None:
    if rows * columns > MAX_MEASUREMENT_VALUES:
        raise ValueError(
            f"its table of measurements would hold over {MAX_MEASUREMENT_VALUES:,} values"
        )


def has_our_id(objects: Objects) -> pd.Series:
    return objects["id"].str.startswith(OUR_ID_PREFIX)


def sound_shapes(shapes: Shapes) -> Shapes:
    if not (np.abs(shapely.get_coordinates(shapes)) < MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a number under {MAX_COORDINATE:,.0f}")
    return repair(shapes)


def _measurements(count: int, tables: Sequence[MeasurementTable]) -> dict[str, np.ndarray]:
    every_name = dict.fromkeys(name for names, _, _ in tables for name in names)
    refuse_huge_table(count, len(every_name))
    columns = {name: np.full(count, np.nan) for name in every_name}
    for names, rows, values in tables:
        index = np.array(rows)
        table = np.array(values, np.float64).reshape(len(rows), len(names))
        for name, column in zip(names, table.T, strict=True):
            columns[name][index] = column
    return {
        name + (" (measurement)" if name in COLUMNS else ""): column
        for name, column in columns.items()
    }
