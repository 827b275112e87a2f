"""Objects: annotations and detections alike, as one GeoDataFrame in full-resolution pixels.

| Column | Holds |
|---|---|
| `geometry` | shapely geometry |
| `class` | `Tumor: Positive` for a derived class; missing for none |
| `object_type` | `annotation`, `detection`, `cell`, `tile` or `tma_core` |
| `name`, `id`, `parent_id` | text; ids are UUIDs |
| `z`, `t` | the plane |
| `color` | `#rrggbb`: the object's own colour, or else its class's |
| `nucleus` | a cell's nucleus |
| `metadata` | a dict of text, or None |
| `source` | what made it, starting with `qpmihc`; missing for others' objects |

Every other column is a measurement, under QuPath's kind of name (`Area µm^2`).
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from numpy.typing import NDArray

Objects: TypeAlias = gpd.GeoDataFrame

COLUMNS = (
    "geometry",
    "class",
    "object_type",
    "name",
    "id",
    "parent_id",
    "z",
    "t",
    "color",
    "nucleus",
    "metadata",
    "source",
)
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
OUR_ID_PREFIX = "71706d69-"
"""`qpmi` in hex. QuPath keeps ids but, before 0.6, no metadata on detections: this marks an object as ours."""

_DEFAULTS = {"object_type": "detection", "z": 0, "t": 0}


def make_objects(geometry: Any = (), columns: Mapping[str, Any] | None = None) -> Objects:
    """Build Objects from geometries and any columns, each an array or one value for all. The rest take defaults."""
    shapes = gpd.GeoSeries(np.asarray(geometry, dtype=object))
    given = _DEFAULTS | dict(columns or {})
    standard = {name: _column(name, given.pop(name, None), len(shapes)) for name in COLUMNS[1:]}
    measurements = {name: _unindexed(values) for name, values in given.items()}
    return gpd.GeoDataFrame({"geometry": shapes, **standard, **measurements})


def _column(name: str, values: Any, count: int) -> Any:
    values = _unindexed(values)
    if name in ("z", "t"):
        return np.broadcast_to(values, count).astype(np.int32)
    if name == "nucleus":
        return gpd.GeoSeries(
            np.full(count, None) if values is None else np.asarray(values, dtype=object)
        )
    if name == "metadata":
        return pd.Series(
            [values] * count if values is None or isinstance(values, dict) else values, dtype=object
        )
    if values is None or isinstance(values, str):
        return pd.array(pa.repeat(pa.scalar(values, pa.large_string()), count), dtype=TEXT)
    return pd.array(values, dtype=TEXT)


def _unindexed(values: Any) -> Any:
    return values.array if isinstance(values, pd.Series) else values


def concat_objects(parts: Iterable[Objects]) -> Objects:
    filled = [part for part in parts if len(part)]
    if len(filled) < 2:
        return filled[0].reset_index(drop=True) if filled else make_objects()
    # pandas looks through a column of None one value at a time.
    joined = pd.concat([part.drop(columns="metadata") for part in filled], ignore_index=True)
    joined.insert(
        filled[0].columns.get_loc("metadata"),
        "metadata",
        np.concatenate([part["metadata"] for part in filled]),
    )
    return joined


def measurement_names(objects: Objects) -> list[str]:
    return [name for name in objects.columns if name not in COLUMNS]


def reproducible_ids(geometry: Any, salt: str) -> Any:
    """Version 8 UUIDs that depend only on each shape's place and size and on `salt`, so that a rerun keeps them."""
    shapes = np.asarray(geometry, dtype=object)
    features = np.column_stack([shapely.bounds(shapes), shapely.area(shapes)]).round(2)
    keys = pd.util.hash_pandas_object(pd.DataFrame(features), index=False).to_numpy()
    octets = np.empty((len(shapes), 16), np.uint8)
    octets[:, :8] = list(
        bytes.fromhex(OUR_ID_PREFIX[:-1]) + hashlib.sha256(salt.encode()).digest()[:4]
    )
    octets[:, 8:] = keys.astype(">u8").view(np.uint8).reshape(-1, 8)
    octets[:, 6] = octets[:, 6] & 0x0F | 0x80
    octets[:, 8] = octets[:, 8] & 0x3F | 0x80
    return format_uuids(octets)


def format_uuids(octets: NDArray[np.uint8]) -> Any:
    """Rows of 16 bytes as a text column of UUIDs."""
    digits = np.frombuffer(octets.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pd.array(
        pa.array(dashed.view("S36").ravel(), pa.binary()).cast(pa.large_string()), dtype=TEXT
    )
