"""The points TSV of QuPath's counting tool."""

from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects, make_objects
from qpmihc.core.tables import numbers, read_table, refuse_rows
from qpmihc.qupath.colors import pack, unpack
from qpmihc.qupath.rows import class_name

_OPTIONAL = [("class", "classification"), "name", "color", "z", "t"]


def read_points(path: Path) -> Objects:
    """One annotation for the points that share a class, a name, a colour and a plane, as QuPath reads them."""
    table = read_table(path, "x", "y", optional=_OPTIONAL, keep=lambda _: False)
    xy = np.column_stack([numbers(table, "x", path), numbers(table, "y", path)])
    about = pd.DataFrame({name: _whole_numbers(table, name, path) for name in ("color", "z", "t")}, index=table.index)
    for name in ("class", "name"):
        about[name] = table[name].replace("null", "") if name in table else ""
    about["class"] = about["class"].map({text: class_name(text.split(":")) or "" for text in about["class"].unique()})
    owners = about.groupby(list(about), sort=False, dropna=False).ngroup().to_numpy()
    order = np.argsort(owners, kind="stable")
    about = about.drop_duplicates()
    columns = {
        "object_type": "annotation",
        "class": [text or None for text in about["class"]],
        "name": [text or None for text in about["name"]],
        "color": [None if np.isnan(argb) else unpack(int(argb)) for argb in about["color"]],
        "z": about["z"].fillna(0),
        "t": about["t"].fillna(0),
    }
    return make_objects(shapely.multipoints(xy[order], indices=owners[order]) if len(xy) else (), columns)


def write_points(objects: Objects, file: IO[bytes]) -> None:
    """A row for each point. Any other shape gives its centroid."""
    shapes = objects.geometry.to_numpy()
    shapes = np.where(shapely.get_dimensions(shapes) == 0, shapes, shapely.centroid(shapes))
    xy, owners = shapely.get_coordinates(shapes, return_index=True)
    about = pd.DataFrame(objects[["z", "t", "class", "name"]])
    about["color"] = objects["color"].map({color: str(pack(color)) for color in objects["color"].dropna().unique()})
    if any(about[name].str.contains(r"[\t\r\n]").any() for name in ("class", "name")):
        raise InputError("A points file cannot hold a class or name with a tab or a line break. Write GeoJSON instead.")
    about = about.drop(columns=[name for name in ("z", "t") if not about[name].any()])
    table = about.iloc[owners].reset_index(drop=True)
    table = pd.concat([pd.DataFrame(xy.round(2), columns=["x", "y"]), table], axis=1)
    table.to_csv(file, sep="\t", index=False, lineterminator="\n", encoding="utf-8")


def _whole_numbers(table: pd.DataFrame, name: str, path: Path) -> np.ndarray:
    if name not in table:
        return np.full(len(table), np.nan)
    values = numbers(table, name, path, allow_empty=True)
    wrong = (values % 1 > 0) | (np.abs(values) > 2**31) | ((values < 0) & (name != "color"))
    refuse_rows(table[name], wrong, path, "is not a whole number that QuPath would write. Correct it")
    return values
