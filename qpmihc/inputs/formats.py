"""Objects from and to files, by the file's suffix."""

import gzip
import io
import zipfile
from os import PathLike
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic
from qpmihc.core.objects import COLUMNS, Objects, concat_objects, make_objects
from qpmihc.inputs.phenotypes import with_named_classes
from qpmihc.inputs.viewers import VIEWER_SUFFIXES, read_viewer_file
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.geojson import read_geojson
from qpmihc.qupath.geojson_writer import write_geojson
from qpmihc.qupath.geoparquet import read_geoparquet, write_geoparquet
from qpmihc.qupath.points import read_points, write_points
from qpmihc.qupath.qpdata import read_qpdata

GEOJSON_SUFFIXES = (".geojson", ".json", ".gz", ".zip")
POINTS_SUFFIXES = (".tsv", ".txt", ".csv")
PARQUET_SUFFIXES = (".parquet", ".geoparquet")

MAX_BYTES = 2**31
_ALWAYS_UNPACKED_BYTES, _MOST_PACKED = 2**26, 150
"""Outlines pack to about a tenth, and indented ones to a fiftieth. What packs far better is padding."""


def read_objects(path: str | PathLike, image: str | PathLike | None = None) -> Objects:
    """Read annotations and detections from a file.

    Parameters
    ----------
    path : str or path
        QuPath's `.qpdata`, GeoJSON (plain, `.gz` or `.zip`), a points TSV or GeoParquet; or what
        was drawn in ImageScope or ASAP (`.xml`), HALO (`.annotations`) or NDP.view (`.ndpa`).
    image : str or path, optional
        The image that a file of those four viewers was drawn on, if it is not beside the file
        under the same name. NDP.view's positions mean nothing without it, and ASAP's are moved
        where QuPath crops the image to its scanned area.

    Returns
    -------
    geopandas.GeoDataFrame
        One row an object, in the full-resolution pixels that QuPath shows, with the columns
        `geometry`, `class`, `object_type`, `name`, `id`, `parent_id`, `z`, `t`, `color`, `nucleus`,
        `metadata` and `source`. Further columns are measurements, and other tools' properties.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or of another kind.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".qpdata":
        return read_qpdata(path).objects
    if suffix in POINTS_SUFFIXES:
        return read_points(path)
    if suffix in VIEWER_SUFFIXES:
        return read_viewer_file(path, Path(image) if image else None)
    if suffix in PARQUET_SUFFIXES:
        with parsing(path, "GeoParquet", "Write it again."):
            return with_named_classes(read_geoparquet(path))
    if suffix in GEOJSON_SUFFIXES:
        with parsing(
            path, "GeoJSON", "Export it again from QuPath, with File > Export objects as GeoJSON."
        ):
            return with_named_classes(_read_zip(path) if suffix == ".zip" else _read_text(path))
    raise InputError(
        f"{path} is not a file of objects. Give a .qpdata, .geojson, .tsv, .parquet, .xml, .annotations or .ndpa file."
    )


def write_objects(objects: Objects, path: str | PathLike) -> None:
    """Write annotations and detections to a file, which is then either whole or absent.

    Parameters
    ----------
    objects : geopandas.GeoDataFrame
        In full-resolution pixels, with any of the columns that `read_objects` gives. A row with
        no `object_type` is a detection.
    path : str or path
        Its suffix chooses the format. `.geojson`, `.geojson.gz` and `.zip` are for QuPath.
        `.parquet` keeps every column as it is. `.tsv` is for QuPath's counting tool, and keeps
        only each object's centroid, class, name, colour and plane.

    Raises
    ------
    InputError
        If the suffix is none of these.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (*GEOJSON_SUFFIXES, *PARQUET_SUFFIXES, ".tsv"):
        raise InputError(
            f"Cannot write objects to {path}. End its name with .geojson, .tsv or .parquet."
        )
    if not set(COLUMNS) <= set(objects.columns):
        objects = make_objects(
            objects.geometry, dict(objects.drop(columns=objects.geometry.name).items())
        )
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
            with (
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
                archive.open(name, "w") as member,
            ):
                write_geojson(objects, member)
        else:
            write_geojson(objects, file)


def _read_text(path: Path) -> Objects:
    if path.suffix.lower() != ".gz":
        _refuse_too_much(path.stat().st_size, path)
        with path.open("rb") as file:
            return read_geojson(file)
    with gzip.open(path) as packed:
        # Seeking unpacks without keeping anything, and stops at the end.
        _refuse_too_much(packed.seek(_most_bytes(path) + 1), path)
        packed.rewind()
        return read_geojson(packed)  # type: ignore[arg-type]


def _read_zip(path: Path) -> Objects:
    with zipfile.ZipFile(path) as archive:
        members = [
            member for member in archive.infolist() if member.filename.lower().endswith("json")
        ]
        members = [member for member in members if "__MACOSX" not in member.filename]
        if not members:
            raise ValueError("the archive holds no .geojson file")
        if any(member.flag_bits & 1 for member in members):
            raise ValueError("the archive is encrypted")
        _refuse_too_much(sum(member.file_size for member in members), path)
        # Read whole, a member that understates its size would be unpacked before it is cut to it.
        texts = (archive.open(member).read(member.file_size) for member in members)
        return concat_objects(read_geojson(io.BytesIO(text)) for text in texts)


def _most_bytes(path: Path) -> int:
    return min(MAX_BYTES, max(_ALWAYS_UNPACKED_BYTES, _MOST_PACKED * path.stat().st_size))


def _refuse_too_much(text_bytes: int, path: Path) -> None:
    if text_bytes > (most := _most_bytes(path)):
        raise ValueError(
            f"it holds over {most / 2**20:,.0f} MB of text, the limit for a file of its size"
        )
