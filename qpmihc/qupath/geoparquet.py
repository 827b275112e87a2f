"""Objects as GeoParquet, in which every column comes back as it was."""

from pathlib import Path
from typing import IO

import geopandas as gpd
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from qpmihc.core.objects import TEXT, Objects, make_objects

FORMAT_VERSION = 1


def write_geoparquet(objects: Objects, file: Path | IO[bytes]) -> None:
    shapes = [name for name, dtype in objects.dtypes.items() if dtype == "geometry"]
    table = pa.table({name: _stored(name, column) for name, column in objects.items()})
    # A null CRS says that the coordinates are not longitude and latitude.
    columns: dict = {name: {"encoding": "WKB", "geometry_types": [], "crs": None} for name in shapes}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": columns}
    table = table.replace_schema_metadata({"geo": orjson.dumps(geo), "qpmihc_format": str(FORMAT_VERSION)})
    repetitive = ["class", "object_type", "parent_id", "z", "t", "color", "source"]
    pq.write_table(table, file, use_dictionary=repetitive, write_statistics=False)


def read_geoparquet(file: Path | IO[bytes]) -> Objects:
    with pq.ParquetFile(file) as stored:
        table = stored.read()
    about = table.schema.metadata or {}
    if int(about.get(b"qpmihc_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise ValueError(f"it is in format {about[b'qpmihc_format'].decode()}, which needs a newer qpmihc")
    if b"geo" not in about:
        raise ValueError("it is plain Parquet, with no geometry")
    geo = orjson.loads(about[b"geo"])
    columns = {name: _loaded(table[name], name in geo["columns"]) for name in table.column_names}
    if "metadata" in columns:
        texts = table["metadata"].to_pylist() if table["metadata"].null_count < len(table) else None
        columns["metadata"] = texts and [orjson.loads(text) if text else None for text in texts]
    return make_objects(columns.pop(geo["primary_column"]), columns)


def _stored(name: str, column: pd.Series) -> pa.Array:
    if (name == "metadata" or column.dtype == "geometry") and column.isna().all():
        return pa.nulls(len(column), pa.string() if name == "metadata" else pa.large_binary())
    if column.dtype == "geometry":
        return pa.array(shapely.to_wkb(column.to_numpy()), pa.large_binary())
    if name == "metadata":
        return pa.array([orjson.dumps(value) if isinstance(value, dict) else None for value in column], pa.string())
    return pa.array(column, from_pandas=True)


def _loaded(column: pa.ChunkedArray, is_geometry: bool) -> pd.Series:
    if is_geometry:
        return gpd.GeoSeries(shapely.from_wkb(column.to_numpy()))
    return column.to_pandas(types_mapper={pa.string(): TEXT, pa.large_string(): TEXT}.get)
