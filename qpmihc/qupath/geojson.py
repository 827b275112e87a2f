"""GeoJSON as QuPath 0.2 to 0.7 write it, and as other tools do."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from qpmihc.core.classes import to_hex
from qpmihc.core.geometry import Shapes
from qpmihc.core.objects import COLUMNS, TEXT, Objects
from qpmihc.qupath.colors import unpack
from qpmihc.qupath.rows import (
    MISSING_CORE,
    OBJECT_TYPES,
    MeasurementTable,
    build_objects,
    class_of,
    from_text,
    object_type_of,
    refuse_huge_table,
)

_WKB_TYPES = {
    "Point": 1,
    "LineString": 2,
    "Polygon": 3,
    "MultiPoint": 4,
    "MultiLineString": 5,
    "MultiPolygon": 6,
}
_KNOWN_PROPERTIES = {
    *COLUMNS,
    *(
        "objectType",
        "classification",
        "measurements",
        "colorRGB",
        "isLocked",
        "isMissing",
        "parentId",
    ),
    *("childObjects", "children", "qpmihcSource", "qpmihcColumns"),
}

Feature = dict[str, Any]
Row = dict[str, Any]


def read_geojson(file: IO[bytes]) -> Objects:
    """Properties that QuPath does not know become further columns, of numbers or of text.

    Raises ValueError, or the error of a wrong type or a missing key, for a file that is not GeoJSON.
    """
    found = list(_features(json.load(file, object_hook=_with_wkb), None))
    features, rows = [feature for feature, _ in found], [row for _, row in found]
    shapes = _shapes([feature["geometry"] for feature in features])
    nuclei = _shapes([feature.get("nucleusGeometry") for feature in features])
    columns = {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
    tables = _tables(columns.pop("measurements", []))
    properties = [feature.get("properties") or {} for feature in features]
    columns |= _other_columns(properties)
    objects = build_objects(shapes, nuclei, columns, tables)
    for name, column in pd.DataFrame([own.get("qpmihcColumns", {}) for own in properties]).items():
        values = column.where(column.notna(), None).tolist()
        is_geometry = any(isinstance(value, dict) for value in values)
        objects[name] = (
            gpd.GeoSeries(_shapes(values)) if is_geometry else pd.array(values, dtype=TEXT)
        )
    return objects


def _other_columns(properties: list[dict[str, Any]]) -> dict[str, Any]:
    names = sorted(set().union(*properties) - _KNOWN_PROPERTIES)
    refuse_huge_table(len(properties), len(names))
    columns: dict[str, Any] = {}
    for name in names:
        values = [own.get(name) for own in properties]
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {int, float, bool}:
            columns[name] = np.array(values, float)
        elif str in kinds:
            columns[name] = pd.array([_text(value) for value in values], dtype=TEXT)
    return columns


def _with_wkb(node: dict[str, Any]) -> dict[str, Any]:
    """Pack each geometry as soon as it is parsed: as nested lists, it would take eight times the memory."""
    if isinstance(node.get("coordinates"), list) and node.get("type") in _WKB_TYPES:
        node["wkb"] = _wkb(_WKB_TYPES[node["type"]], node.pop("coordinates"))
    elif node.get("type") == "GeometryCollection":
        parts = [part["wkb"] for part in node["geometries"]]
        node["wkb"] = struct.pack("<BII", 1, 7, len(parts)) + b"".join(parts)
    return node


def _wkb(kind: int, coordinates: list) -> bytes:
    if kind == 1 and coordinates:
        return struct.pack("<BI2d", 1, kind, *coordinates[:2])
    if kind == 2:
        return struct.pack("<BI", 1, kind) + _vertices(coordinates)
    pieces = [
        _vertices(piece) if kind == 3 else _wkb(kind - 3, piece)
        for piece in coordinates
        if piece != []
    ]
    return struct.pack("<BII", 1, 4 if kind == 1 else kind, len(pieces)) + b"".join(pieces)


def _vertices(vertices: list) -> bytes:
    flat = [value for vertex in vertices for value in (vertex[0], vertex[1])]
    return struct.pack(f"<I{len(flat)}d", len(vertices), *flat)


def _shapes(geometries: list[dict | None]) -> Shapes:
    packed = np.array([g["wkb"] if g else None for g in geometries], object)
    shapes = shapely.from_wkb(packed, on_invalid="fix")
    if (lost := shapely.is_missing(shapes) & packed.astype(bool)).any():
        raise ValueError(
            f"shape {lost.argmax() + 1} has a part with one vertex, or a coordinate that is not a number"
        )
    return shapes


def _features(node: Any, parent_id: str | None) -> Iterator[tuple[Feature, Row]]:
    if isinstance(node, list) or "features" in node:
        for feature in node if isinstance(node, list) else node["features"]:
            yield from _features(feature, parent_id)
        return
    feature = {"geometry": node} if "wkb" in node else node
    properties = feature.get("properties") or {}
    own_id = None
    if (object_type := _object_type(feature, properties)) != "root":
        if "wkb" not in (feature.get("geometry") or {}):
            raise ValueError("a feature has no geometry")
        row = _row(feature, properties, object_type, parent_id)
        own_id = row["id"]
        yield feature, row
    if children := properties.get("childObjects") or properties.get("children"):
        yield from _features(children, own_id)


def _object_type(feature: Feature, properties: dict[str, Any]) -> str:
    name = (
        properties.get("objectType")
        or properties.get("object_type")
        or properties.get("type")
        or feature.get("id")
    )
    return object_type_of(name, "annotation")


def _row(
    feature: Feature, properties: dict[str, Any], object_type: str, parent_id: str | None
) -> Row:
    classification = from_text(properties.get("classification", properties.get("class")))
    class_color = _color(classification) if isinstance(classification, dict) else None
    measurements = from_text(properties.get("measurements")) or {}
    if isinstance(measurements, list):
        measurements = {measurement["name"]: measurement["value"] for measurement in measurements}
    stated = from_text(properties.get("metadata")) or {}
    metadata = {key: str(value) for key, value in stated.items() if value is not None}
    if properties.get("isMissing"):
        metadata[MISSING_CORE] = "true"
    plane = feature["geometry"].get("plane", {})
    return {
        "class": class_of(classification),
        "object_type": object_type,
        "name": _text(properties.get("name")),
        "id": None if feature.get("id") in OBJECT_TYPES else _text(feature.get("id")),
        "parent_id": _text(properties.get("parentId", parent_id)),
        "z": int(plane.get("z", 0)),
        "t": int(plane.get("t", 0)),
        "color": _color(properties) or class_color,
        "metadata": metadata or None,
        "source": _text(properties.get("qpmihcSource")),
        "measurements": measurements,
    }


def _tables(measurements: list[dict[str, Any]]) -> list[MeasurementTable]:
    rows_with = defaultdict(list)
    for row, own in enumerate(measurements):
        rows_with[tuple(own)].append(row)
    return [
        (names, rows, [list(measurements[row].values()) for row in rows])
        for names, rows in rows_with.items()
    ]


def _color(owner: dict[str, Any]) -> str | None:
    color = owner.get("color", owner.get("colorRGB"))
    if isinstance(color, list):
        return to_hex([int(value) for value in color]) if len(color) >= 3 else None
    return unpack(color) if isinstance(color, int) else None


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
