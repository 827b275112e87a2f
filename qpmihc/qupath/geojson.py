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
from qpmihc.core.objects import TEXT, Objects
from qpmihc.qupath.colors import unpack
from qpmihc.qupath.rows import MISSING_CORE, OBJECT_TYPES, MeasurementTable, build_objects, class_name

MAX_BYTES = 2**31

_WKB_TYPES = {"Point": 1, "LineString": 2, "Polygon": 3, "MultiPoint": 4, "MultiLineString": 5, "MultiPolygon": 6}
_OBJECT_TYPES = OBJECT_TYPES | {name: name for name in OBJECT_TYPES.values()} | {"tmaCore": "tma_core"}

Feature = dict[str, Any]
Row = dict[str, Any]


def read_geojson(file: IO[bytes]) -> Objects:
    """Raises ValueError, or the error of a wrong type or a missing key, for a file that is not GeoJSON."""
    found = list(_features(json.loads(_contents(file), object_hook=_with_wkb), None))
    shapes = _shapes([feature["geometry"] for feature, _ in found])
    nuclei = _shapes([feature.get("nucleusGeometry") for feature, _ in found])
    columns = {name: [row[name] for _, row in found] for name in (found[0][1] if found else ())}
    objects = build_objects(shapes, nuclei, columns, _tables(columns.pop("measurements", [])))
    extras = pd.DataFrame([(feature.get("properties") or {}).get("qpmihcColumns", {}) for feature, _ in found])
    for name, column in extras.items():
        values = column.where(column.notna(), None).tolist()
        is_geometry = any(isinstance(value, dict) for value in values)
        objects[name] = gpd.GeoSeries(_shapes(values)) if is_geometry else pd.array(values, dtype=TEXT)
    return objects


def _contents(file: IO[bytes]) -> bytearray:
    contents = bytearray()
    while block := file.read(2**24):
        contents += block
        if len(contents) > MAX_BYTES:
            raise ValueError(f"it holds over {MAX_BYTES / 2**30:g} GB of text")
    return contents


def _with_wkb(node: dict[str, Any]) -> dict[str, Any]:
    """Pack each geometry as soon as it is parsed: as nested lists, it would take eight times the memory."""
    if isinstance(node.get("coordinates"), list) and node.get("type") in _WKB_TYPES:
        node["wkb"] = _wkb(_WKB_TYPES[node["type"]], node.pop("coordinates"))
    elif node.get("type") == "GeometryCollection":
        node["wkb"] = struct.pack("<BII", 1, 7, len(node["geometries"])) + b"".join(
            g["wkb"] for g in node["geometries"]
        )
    return node


def _wkb(kind: int, coordinates: list) -> bytes:
    if kind == 1 and coordinates:
        return struct.pack("<BI2d", 1, kind, *coordinates[:2])
    if kind == 2:
        return struct.pack("<BI", 1, kind) + _vertices(coordinates)
    pieces = [_vertices(piece) if kind == 3 else _wkb(kind - 3, piece) for piece in coordinates if piece != []]
    return struct.pack("<BII", 1, 4 if kind == 1 else kind, len(pieces)) + b"".join(pieces)


def _vertices(vertices: list) -> bytes:
    flat = [value for vertex in vertices for value in (vertex[0], vertex[1])]
    return struct.pack(f"<I{len(flat)}d", len(vertices), *flat)


def _shapes(geometries: list[dict | None]) -> Shapes:
    packed = np.array([g["wkb"] if g else None for g in geometries], object)
    shapes = shapely.from_wkb(packed, on_invalid="fix")
    if (lost := shapely.is_missing(shapes) & packed.astype(bool)).any():
        raise ValueError(f"shape {lost.argmax() + 1} has a part with one vertex, or a coordinate that is not a number")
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
    name = properties.get("objectType") or properties.get("object_type") or properties.get("type") or feature.get("id")
    return _OBJECT_TYPES.get(str(name), "annotation")


def _row(feature: Feature, properties: dict[str, Any], object_type: str, parent_id: str | None) -> Row:
    classification = properties.get("classification") or {}
    if isinstance(classification, str):
        classification = {"name": classification}
    measurements = properties.get("measurements") or {}
    if isinstance(measurements, list):
        measurements = {measurement["name"]: measurement["value"] for measurement in measurements}
    metadata = {key: str(value) for key, value in (properties.get("metadata") or {}).items() if value is not None}
    if properties.get("isMissing"):
        metadata[MISSING_CORE] = "true"
    plane = feature["geometry"].get("plane", {})
    return {
        "class": _class_name(classification),
        "object_type": object_type,
        "name": _text(properties.get("name")),
        "id": None if feature.get("id") in OBJECT_TYPES else _text(feature.get("id")),
        "parent_id": _text(properties.get("parentId", parent_id)),
        "z": int(plane.get("z", 0)),
        "t": int(plane.get("t", 0)),
        "color": _color(properties) or _color(classification),
        "metadata": metadata or None,
        "source": _text(properties.get("qpmihcSource")),
        "measurements": measurements,
    }


def _tables(measurements: list[dict[str, Any]]) -> list[MeasurementTable]:
    rows_with = defaultdict(list)
    for row, own in enumerate(measurements):
        rows_with[tuple(own)].append(row)
    return [(names, rows, [list(measurements[row].values()) for row in rows]) for names, rows in rows_with.items()]


def _class_name(classification: dict[str, Any]) -> str | None:
    names = classification.get("names") or (classification.get("name") or "").split(":")
    if parent := classification.get("parentClass"):
        names = [_class_name(parent), *names]
    return class_name(names)


def _color(owner: dict[str, Any]) -> str | None:
    color = owner.get("color", owner.get("colorRGB"))
    if isinstance(color, list):
        return to_hex([int(value) for value in color]) if len(color) >= 3 else None
    return unpack(color) if isinstance(color, int) else None


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
