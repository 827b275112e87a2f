"""Strict GeoJSON that QuPath 0.3 and later import, built a column at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import to_rgb
from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic
from qpmihc.core.geometry import Shapes
from qpmihc.core.machine import in_threads, usable_cores
from qpmihc.core.objects import Objects, measurement_names
from qpmihc.core.repair import DECIMALS, snap
from qpmihc.qupath.colors import class_colors, own_colors, pack
from qpmihc.qupath.rings import flatten, offsets
from qpmihc.qupath.rows import MISSING_CORE

FEATURES_IN_A_PART = 100_000
"""QuPath's importer needs about 3 GB for this many."""

_BATCH, _MOST_THREADS = 10_000, 8
_TEXT = pa.large_string()
_TYPES = [
    "Point",
    "LineString",
    "LineString",
    "Polygon",
    "MultiPoint",
    "MultiLineString",
    "MultiPolygon",
]
_DEPTHS = [0, 1, 1, 2, 1, 2, 3, *[1] * len(_TYPES)]
"""The brackets round the vertices of each of shapely's types, then of each when it is empty."""
_OPENINGS = pa.array(
    [f'{{"type":"{t}","coordinates":' + "[" * n for t, n in zip(_TYPES * 2, _DEPTHS, strict=True)],
    _TEXT,
)
_CLOSINGS = pa.array(["]" * depth for depth in _DEPTHS], _TEXT)
_BETWEEN_PARTS = pa.array([",", "],[", "]],[["], _TEXT)


def write_geojson(objects: Objects, file: IO[bytes]) -> None:
    table = pd.DataFrame(
        objects, copy=False
    )  # a GeoDataFrame takes three times as long to give a column
    colors = class_colors(table)
    table = table.assign(color=own_colors(table, colors))
    file.write(b'{"type":"FeatureCollection","features":[')
    batches = (table.iloc[start : start + _BATCH] for start in range(0, len(objects), _BATCH))
    texts = in_threads(
        partial(_features, colors=colors), batches, min(usable_cores(), _MOST_THREADS)
    )
    for index, features in enumerate(texts):
        end = np.frombuffer(features.buffers()[1], np.int64)[len(features)]
        file.write(
            features.buffers()[2][0 if index else 1 : end]
        )  # the first feature has no comma before it
    file.write(b"\n]}\n")


def write_parts(
    objects: Objects, path: Path, features_in_a_part: int = FEATURES_IN_A_PART
) -> list[Path]:
    """Write `NAME.geojson`, or `NAME-1.geojson` and so on if there are many objects. Earlier parts are removed."""
    starts = range(0, max(len(objects), 1), features_in_a_part)
    paths = (
        [path]
        if len(starts) == 1
        else [path.with_stem(f"{path.stem}-{n + 1}") for n in range(len(starts))]
    )
    for start, part in zip(starts, paths, strict=True):
        with atomic(part) as scratch, scratch.open("wb") as file:
            write_geojson(objects.iloc[start : start + features_in_a_part], file)
    for stale in {path, *path.parent.glob(f"{path.stem}-[0-9]*{path.suffix}")} - set(paths):
        stale.unlink(missing_ok=True)
    return paths


def _features(objects: pd.DataFrame, colors: dict[str, str]) -> pa.Array:
    planes = _each(objects["z"].astype(np.int64) * 2**32 + objects["t"], _plane)
    geometry = _geometries(objects["geometry"].to_numpy(), planes)
    if missing := geometry[0].null_count:
        raise InputError(
            f"{missing} objects have no geometry, and QuPath would refuse the whole file."
        )
    return _joined(
        ',\n{"type":"Feature"',
        _member("id", _strings(objects["id"])),
        ',"geometry":',
        *geometry,
        _member("nucleusGeometry", _joined(*_geometries(objects["nucleus"].to_numpy(), planes))),
        ',"properties":{',
        *_properties(objects, colors),
        "}}",
    )


def _properties(objects: pd.DataFrame, colors: dict[str, str]) -> Iterator[pa.Array]:
    numeric = [
        name for name in measurement_names(objects) if pd.api.types.is_numeric_dtype(objects[name])
    ]
    others = [name for name in measurement_names(objects) if name not in numeric]
    yield _each(objects["object_type"].fillna("detection"), _object_type)
    yield _member("name", _strings(objects["name"]))
    yield _member("color", _each(objects["color"], lambda color: _json(to_rgb(color))))
    yield _member(
        "classification", _each(objects["class"], lambda name: _classification(name, colors[name]))
    )
    yield _member("measurements", _mapping({name: _numbers(objects[name]) for name in numeric}))
    yield _metadata(objects["metadata"])
    # QuPath passes over the rest, which is here so that Objects come back whole.
    yield _member("parentId", _strings(objects["parent_id"]))
    yield _member("qpmihcSource", _each(objects["source"], _json))
    yield _member("qpmihcColumns", _mapping({name: _other(objects[name]) for name in others}))


def _plane(key: int) -> str:
    return ',"plane":' + _json({"c": -1, "z": key >> 32, "t": key & 0xFFFFFFFF}) if key else ""


def _object_type(name: str) -> str:
    return _json({"objectType": name.replace("tma_core", "tmaCore"), "object_type": name})[
        1:-1
    ]  # the second is 0.3's


def _classification(name: str, color: str) -> str:
    return _json({"name": name, "color": to_rgb(color), "colorRGB": pack(color)})


def _metadata(column: pd.Series) -> pa.Array:
    texts = np.full(len(column), "", object)
    for index in np.flatnonzero(column.notna()):
        metadata = {str(key): str(value) for key, value in column.iloc[index].items()}
        texts[index] = (
            ',"metadata":'
            + _json(metadata)
            + (',"isMissing":true' if MISSING_CORE in metadata else "")
        )
    return pa.array(texts, _TEXT)


def _other(column: pd.Series) -> pa.Array:
    if column.dtype == "geometry":
        return _joined(*_geometries(column.to_numpy(), ""))
    return _strings(column.astype("string"))


def _geometries(shapes: Shapes, planes: Any) -> list[pa.Array]:
    """The text before, of and after the coordinates. They are most of the file, so they are not copied here."""
    if (missing := shapely.is_missing(shapes)).all():
        return [pa.nulls(len(shapes), _TEXT)]
    if not np.isfinite(shapely.get_coordinates(shapes)).all():
        raise InputError(
            "Some objects have coordinates that are not numbers, and QuPath would refuse the whole file."
        )
    shapes, has_extent = shapes.copy(), shapely.get_type_id(shapes) > 0
    shapes[has_extent] = snap(shapes[has_extent])
    xy, vertex_counts, ring_counts, part_counts = flatten(shapes)
    types = shapely.get_type_id(shapes)
    types[(types == 0) & (part_counts == 0)] = (
        shapely.GeometryType.MULTIPOINT
    )  # QuPath cannot read an empty Point
    parts = _grouped(_vertices(xy.round(DECIMALS), vertex_counts), ring_counts, _text("],["))
    coordinates = _grouped(
        parts, part_counts, _BETWEEN_PARTS.take(shapely.get_dimensions(shapes).clip(0))
    )
    forms = pa.array(types + len(_TYPES) * (part_counts == 0), mask=missing)
    return [_OPENINGS.take(forms), coordinates, _joined(_CLOSINGS.take(forms), planes, "}")]


def _vertices(xy: NDArray[np.float64], counts: NDArray[np.int64]) -> pa.Array:
    """`[x,y],[x,y]` for each ring, cut out of the text of all the vertices."""
    text = orjson.dumps(xy, option=orjson.OPT_SERIALIZE_NUMPY)
    starts = np.append(np.flatnonzero(np.frombuffer(text, np.uint8) == ord("["))[1:], len(text))
    cuts = pa.py_buffer(starts[offsets(counts)])
    rings = pa.Array.from_buffers(pa.large_binary(), len(counts), [None, cuts, pa.py_buffer(text)])
    return pc.binary_slice(rings, 0, -1).view(_TEXT)


def _numbers(column: pd.Series) -> pa.Array:
    """JSON has no NaN or infinity, and QuPath 0.4 refuses their names: they are left out."""
    values = column.to_numpy(
        np.float32 if column.dtype == np.float32 else np.float64, na_value=np.nan
    )
    return pa.array(values, mask=~np.isfinite(values)).cast(_TEXT)


def _strings(column: pd.Series) -> pa.Array:
    texts = pa.table({"text": pa.array(column, _TEXT, from_pandas=True)})["text"].combine_chunks()
    needs_escapes = pc.any(pc.match_substring_regex(texts, r'["\\\x00-\x1f]')).as_py()
    return _each(column, _json) if needs_escapes else _joined('"', texts, '"')


def _each(column: pd.Series, text_of: Callable[[Any], str]) -> pa.Array:
    """The text of each value, worked out once for each that differs. Missing values stay missing."""
    codes, values = pd.factorize(column)
    return pa.array([text_of(value) for value in values.tolist()], _TEXT).take(
        pa.array(codes, mask=codes < 0)
    )


def _mapping(columns: dict[str, pa.Array]) -> Any:
    if not columns:
        return pa.scalar(None, _TEXT)
    members = _joined(*(_member(name, values) for name, values in columns.items()))
    return _joined("{", pc.utf8_ltrim(members, ","), "}")


def _member(name: str, values: Any) -> Any:
    return pc.coalesce(_joined(f",{_json(str(name))}:", values), _text(""))


def _grouped(texts: pa.Array, counts: NDArray[np.int64], separator: Any) -> pa.Array:
    if (counts == 1).all():
        return texts
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets(counts), texts), separator)


def _joined(*pieces: Any) -> Any:
    return pc.binary_join_element_wise(
        *(_text(p) if isinstance(p, str) else p for p in pieces), _text("")
    )


def _text(value: str) -> pa.Scalar:
    return pa.scalar(value, _TEXT)


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()
