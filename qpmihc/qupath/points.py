"""The points TSV of QuPath's counting tool."""

import re
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects, make_objects
from qpmihc.core.tables import numbers, read_table, refuse_rows
from qpmihc.qupath.colors import pack, unpack
from qpmihc.qupath.rows import class_of

_OPTIONAL = [("class", "classification"), "name", "color", "z", "t"]


def read_points(path: Path) -> Objects:
    """One annotation for the points that share a class, a name, a colour and a plane, as QuPath reads them."""
    table = read_table(path, "x", "y", optional=_OPTIONAL, keep=lambda _: False)
    xy = np.column_stack([numbers(table, "x", path), numbers(table, "y", path)])
    about = pd.DataFrame(
        {name: _whole_numbers(table, name, path) for name in ("color", "z", "t")}, index=table.index
    )
    for name in ("class", "name"):
        about[name] = table[name].replace("null", "") if name in table else ""
    about["class"] = about["class"].map(lambda text: class_of(text) or "")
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
    return make_objects(
        shapely.multipoints(xy[order], indices=owners[order]) if len(xy) else (), columns
    )


def write_points(objects: Objects, file: IO[bytes]) -> None:
    """A row for each point. Any other shape gives its centroid."""
    shapes = objects.geometry.to_numpy().copy()
    has_extent = shapely.get_dimensions(shapes) > 0
    shapes[has_extent] = shapely.centroid(shapes[has_extent])
    xy, owners = shapely.get_coordinates(shapes, return_index=True)
    texts = [*objects["class"].dropna().unique(), *objects["name"].dropna().unique()]
    if any(re.search(r"[\t\r\n]", text) for text in texts):
        raise InputError(
            "A points file cannot hold a class or name with a tab or a line break. Write GeoJSON instead."
        )
    codes, colors = pd.factorize(objects["color"])
    about = {name: objects[name] for name in ("z", "t") if objects[name].any()}
    about |= {name: objects[name] for name in ("class", "name")}
    about["color"] = pd.array([*map(pack, colors), None], "Int64")[codes]
    columns = {"x": pa.array(xy[:, 0].round(2)), "y": pa.array(xy[:, 1].round(2))}
    columns |= {name: pa.array(values).take(owners) for name, values in about.items()}
    # QuPath knows no quotation marks, so no CSV writer is used.
    fields = [column.cast(pa.string()).fill_null("") for column in columns.values()]
    lines = ["\t".join(columns), *pc.binary_join_element_wise(*fields, "\t").to_pylist(), ""]
    file.write("\n".join(lines).encode())


def _whole_numbers(table: pd.DataFrame, name: str, path: Path) -> np.ndarray:
    if name not in table:
        return np.full(len(table), np.nan)
    values = numbers(table, name, path, allow_empty=True)
    wrong = (values % 1 > 0) | (np.abs(values) > 2**31) | ((values < 0) & (name != "color"))
    refuse_rows(
        table[name], wrong, path, "is not a whole number that QuPath would write. Correct it"
    )
    return values
