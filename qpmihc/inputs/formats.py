"""Objects from and to files, by the file's suffix."""

import gzip
import zipfile
from os import PathLike
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic
from qpmihc.core.objects import COLUMNS, Objects, concat_objects, make_objects
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.geojson import MAX_BYTES, read_geojson
from qpmihc.qupath.geojson_writer import write_geojson
from qpmihc.qupath.geoparquet import read_geoparquet, write_geoparquet
from qpmihc.qupath.points import read_points, write_points
from qpmihc.qupath.qpdata import read_qpdata

GEOJSON_SUFFIXES = (".geojson", ".json", ".gz", ".zip")
POINTS_SUFFIXES = (".tsv", ".txt", ".csv")
PARQUET_SUFFIXES = (".parquet", ".geoparquet")


def read_objects(path: str | PathLike) -> Objects:
    """Read a `.qpdata` file, GeoJSON (plain, `.gz` or `.zip`), a points TSV or GeoParquet."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".qpdata":
        return read_qpdata(path).objects
    if suffix in POINTS_SUFFIXES:
        return read_points(path)
    if suffix in PARQUET_SUFFIXES:
        with parsing(path, "GeoParquet", "Write it again."):
            return read_geoparquet(path)
    if suffix in GEOJSON_SUFFIXES:
        with parsing(path, "GeoJSON", "Export it again from QuPath, with File > Export objects as GeoJSON."):
            return _read_zip(path) if suffix == ".zip" else _read_text(path)
    raise InputError(f"{path} is not a file of objects. Give a .qpdata, .geojson, .tsv or .parquet file.")


def write_objects(objects: Objects, path: str | PathLike) -> None:
    """Write GeoJSON for QuPath (plain, `.gz` or `.zip`), a points TSV or GeoParquet. The file is whole or absent."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (*GEOJSON_SUFFIXES, *PARQUET_SUFFIXES, ".tsv"):
        raise InputError(f"Cannot write objects to {path}. End its name with .geojson, .tsv or .parquet.")
    if not set(COLUMNS) <= set(objects.columns):
        objects = make_objects(objects.geometry, dict(objects.drop(columns=objects.geometry.name).items()))
    with atomic(path) as scratch, scratch.open("wb") as file:
        if suffix == ".tsv":
            write_points(objects, file)
        elif suffix in PARQUET_SUFFIXES:
            write_geoparquet(objects, file)
        elif suffix == ".gz":
            with gzip.GzipFile(path.name, "wb", 1, file, mtime=0) as packed:
                write_geojson(objects, packed)  # type: ignore[arg-type]
        elif suffix == ".zip":
            name = Path(path.stem).with_suffix(".geojson").name
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(name, "w") as member:
                write_geojson(objects, member)
        else:
            write_geojson(objects, file)


def _read_text(path: Path) -> Objects:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return read_geojson(file)  # type: ignore[arg-type]


def _read_zip(path: Path) -> Objects:
    with zipfile.ZipFile(path) as archive:
        members = [
            m for m in archive.infolist() if m.filename.lower().endswith("json") and "__MACOSX" not in m.filename
        ]
        if not members:
            raise ValueError("the archive holds no .geojson file")
        if sum(member.file_size for member in members) > MAX_BYTES or any(m.flag_bits & 1 for m in members):
            raise ValueError(f"the archive is encrypted, or holds over {MAX_BYTES / 2**30:g} GB of text")
        return concat_objects(read_geojson(archive.open(member)) for member in members)
