"""Objects as GeoParquet, in which every column comes back as it was."""

from collections.abc import Collection
from pathlib import Path
from typing import IO

import geopandas as gpd
import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from qpmihc.core.objects import TEXT, Objects, make_objects
from qpmihc.qupath.rows import class_of, object_type_of, sound_shapes

FORMAT_VERSION = 1

_BATCH = 50_000
"""Outlines are converted this many at a time, so that a slide's are never in memory twice."""


def write_geoparquet(objects: Objects, file: Path | IO[bytes]) -> None:
    shapes = [name for name, dtype in objects.dtypes.items() if dtype == "geometry"]
    outlines = {name: objects[name].to_numpy() for name in shapes}
    table = pa.table({name: _stored(name, column) for name, column in objects.items()})
    # A null CRS says that the coordinates are not longitude and latitude.
    columns: dict = {
        name: {"encoding": "WKB", "geometry_types": [], "crs": None} for name in shapes
    }
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": columns}
    table = table.replace_schema_metadata(
        {"geo": orjson.dumps(geo), "qpmihc_format": str(FORMAT_VERSION)}
    )
    repetitive = ["class", "object_type", "parent_id", "z", "t", "color", "source"]
    with pq.ParquetWriter(
        file, table.schema, use_dictionary=repetitive, write_statistics=False
    ) as writer:
        for start in range(0, len(table), _BATCH):
            batch = table.slice(start, _BATCH)
            for name, column in outlines.items():
                if not shapely.is_missing(part := column[start : start + _BATCH]).all():
                    wkb = pa.array(shapely.to_wkb(part, flavor="iso"), pa.binary())
                    batch = batch.set_column(batch.column_names.index(name), name, wkb)
            writer.write_table(batch)


def read_geoparquet(file: Path | IO[bytes]) -> Objects:
    with pq.ParquetFile(file, pre_buffer=False) as stored:
        about = stored.schema_arrow.metadata or {}
        if b"geo" not in about:
            raise ValueError("it is plain Parquet, with no geometry")
        if b"qpmihc_format" not in about:
            return _read_others(file)
        if int(about[b"qpmihc_format"]) > FORMAT_VERSION:
            raise ValueError(
                f"it is in format {about[b'qpmihc_format'].decode()}, which needs a newer qpmihc"
            )
        return _read_own(stored, orjson.loads(about[b"geo"])["columns"])


def _read_own(stored: pq.ParquetFile, shapes: Collection[str]) -> Objects:
    names = stored.schema_arrow.names
    table = stored.read([name for name in names if name not in shapes], use_threads=False)
    columns = {
        name: _shapes(stored, name) if name in shapes else _loaded(table[name]) for name in names
    }
    if "metadata" in columns:
        columns["metadata"] = _metadata(columns["metadata"])
    return make_objects(columns.pop("geometry"), columns)


def _read_others(file: Path | IO[bytes]) -> Objects:
    """In any encoding. A CRS is ignored: tools that read QuPath's GeoJSON call its pixels longitude and latitude."""
    frame = gpd.read_parquet(file)
    frame = frame.reset_index(drop=not all(frame.index.names))
    if frame.geometry.isna().any():
        raise ValueError("a row has no geometry")
    columns = dict(frame.drop(columns=[frame.geometry.name, "geometry"], errors="ignore").items())
    for axis in columns.keys() & {"z", "t"}:
        if not ((columns[axis] >= 0) & (columns[axis] % 1 == 0)).all():
            raise ValueError(
                f"its column {axis} does not hold the numbers of planes, so it needs another name"
            )
    if "metadata" in columns:
        columns["metadata"] = _metadata(columns["metadata"])
    for name, column in columns.items():
        if pd.api.types.infer_dtype(column) == "string":
            columns[name] = column.astype(TEXT)
    # What geopandas makes of QuPath's GeoJSON keeps its names.
    if "classification" in columns and "class" not in columns:
        columns["class"] = [class_of(value) for value in columns.pop("classification")]
    if "objectType" in columns and "object_type" not in columns:
        columns["object_type"] = [
            object_type_of(value, "annotation") for value in columns.pop("objectType")
        ]
    return make_objects(sound_shapes(shapely.force_2d(frame.geometry.to_numpy())), columns)


def _metadata(column: pd.Series) -> list | None:
    """Stored as JSON text, or by geopandas as a record with every key of the column."""
    if column.isna().all():
        return None
    records = (orjson.loads(value) if isinstance(value, str) else value for value in column)
    return [
        {k: v for k, v in own.items() if v is not None} if isinstance(own, dict) else None
        for own in records
    ]


def _stored(name: str, column: pd.Series) -> pa.Array:
    """A column of shapes is left empty, to be filled a batch at a time."""
    if column.dtype == "geometry":
        return pa.nulls(len(column), pa.binary())
    if name == "metadata" and column.isna().all():
        return pa.nulls(len(column), pa.string())
    if name == "metadata":
        return pa.array(
            [orjson.dumps(value) if isinstance(value, dict) else None for value in column],
            pa.string(),
        )
    return pa.array(column, from_pandas=True)


def _shapes(stored: pq.ParquetFile, name: str) -> gpd.GeoSeries:
    batches = stored.iter_batches(_BATCH, columns=[name], use_threads=False)
    parts = [shapely.from_wkb(batch[name].to_numpy(zero_copy_only=False)) for batch in batches]
    return gpd.GeoSeries(np.concatenate([np.empty(0, object), *parts]))


def _loaded(column: pa.ChunkedArray) -> pd.Series:
    return column.to_pandas(types_mapper={pa.string(): TEXT, pa.large_string(): TEXT}.get)
