"""Changes to one image's objects, as the compact arrays that `groovy/shared/Importer.groovy` reads.

`parcel.json` describes them. `objects.bin` has the ids to remove, then a fixed-size record for each object of each
batch. `shapes.bin` has the shapes, one after another, and `nuclei.bin` the cells' nuclei.
Numbers are big-endian, as Java reads them.
"""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes
from qpmihc.core.objects import Objects, make_objects, measurement_names
from qpmihc.core.regions import is_ours
from qpmihc.core.repair import snap
from qpmihc.qupath.colors import class_colors, own_colors, pack
from qpmihc.qupath.ids import among
from qpmihc.qupath.ledger import IMPORT, Filing

FORMAT_VERSION = 2
REGION_PREFIX = "qpmihc: "
"""Starts the name of each measurement that is put on an annotation, so that the next import can replace just those."""

_NO_SHAPE, _POINT, _RING, _WKB = range(4)
_LONGEST_RING = 500
"""QuPath turns a polygon ROI into a geometry in quadratic time, so a longer outline goes in as a geometry."""
_FLOAT32_LIMIT = 2**18
"""Up to here, a polygon ROI's float32 holds a coordinate to better than 0.01 px."""
_AT_ONCE = 100_000


class Step(NamedTuple):
    """For the image's workflow."""

    name: str
    script: str


@dataclass(frozen=True)
class Parcel:
    object_count: int
    """How many objects the image must have now. QuPath reads a damaged file as empty, and must not then save it."""
    _: KW_ONLY
    remove: pd.Series = field(default_factory=lambda: make_objects()["id"])
    add: Objects = field(default_factory=make_objects)
    editable: pd.Series = field(default_factory=lambda: make_objects()["id"])
    """Those of our annotations that come in unlocked."""
    measure: Sequence[Objects] = ()
    """Objects that QuPath has, with the measurements to put on them."""
    ledger: Filing | None = None
    step: Step | None = None
    stain_colors: dict[str, str] = field(default_factory=dict)
    """A class of the project keeps its colour, unless that is near this one, in which it could not be seen."""


def write_parcel(parcel: Parcel, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    colors, types = class_colors(parcel.add), parcel.add["object_type"]
    is_annotation, is_cell = types == "annotation", types == "cell"
    is_locked = is_ours(parcel.add) & ~among(parcel.add["id"], parcel.editable)
    kinds = {
        "locked": is_annotation & is_locked,
        "annotations": is_annotation & ~is_locked,
        "cells": is_cell,
        "detections": ~is_annotation & ~is_cell,
    }
    batches = [(kind, parcel.add[rows]) for kind, rows in kinds.items()]
    batches += [("existing", objects) for objects in parcel.measure]
    with ExitStack() as stack:
        files = _Files(
            *(stack.enter_context((folder / f"{name}.bin").open("wb")) for name in _Files._fields)
        )
        files.objects.write(_uuid_bytes(parcel.remove).tobytes())
        described = [_write_batch(kind, batch, colors, files) for kind, batch in batches]
    stains = {name: pack(color) for name, color in parcel.stain_colors.items()}
    about = {
        "format": FORMAT_VERSION,
        "objectCount": parcel.object_count,
        "removeCount": len(parcel.remove),
        "regionPrefix": REGION_PREFIX,
        "classes": [
            {"name": name, "color": pack(color), "stain": stains.get(name)}
            for name, color in colors.items()
        ],
        "batches": described,
        "step": parcel.step,
    }
    if ledger := parcel.ledger:
        (folder / "ledger.parquet").write_bytes(ledger.content)
        about["ledger"] = {
            "key": ledger.key,
            "rootKey": IMPORT,
            "imports": ledger.imports,
            "outdated": ledger.outdated,
        }
    (folder / "parcel.json").write_text(json.dumps(about), "utf-8")


class _Files(NamedTuple):
    objects: IO[bytes]
    shapes: IO[bytes]
    nuclei: IO[bytes]


def _write_batch(kind: str, objects: Objects, colors: dict[str, str], files: _Files) -> dict:
    numeric = [
        name for name in measurement_names(objects) if pd.api.types.is_numeric_dtype(objects[name])
    ]
    measured = [name for name in numeric if kind == "existing" or objects[name].notna().any()]
    fields = [
        "shape",
        "size",
        "nucleus_shape",
        "nucleus_size",
        "class",
        "name",
        "z",
        "t",
        "parent",
        "color",
    ]
    table = np.zeros(
        len(objects),
        [("id", "V16"), *((n, ">i4") for n in fields), ("values", ">f4", len(measured))],
    )
    table["id"], table["z"], table["t"] = _uuid_bytes(objects["id"]), objects["z"], objects["t"]
    table["class"] = pd.Index(list(colors)).get_indexer(objects["class"])
    table["name"], names = pd.factorize(objects["name"])
    table["parent"], parents = pd.factorize(objects["parent_id"])
    codes, own = pd.factorize(own_colors(objects, colors))
    table["color"] = np.array([*map(pack, own), 0])[codes]  # 0 leaves it to the class
    for column, name in enumerate(measured):
        table["values"][:, column] = objects[name].to_numpy(float, na_value=np.nan)
    for start in range(0, len(objects) if kind != "existing" else 0, _AT_ONCE):
        part, some = table[start : start + _AT_ONCE], objects.iloc[start : start + _AT_ONCE]
        part["shape"], part["size"] = _write_shapes(some.geometry.to_numpy(), files.shapes)
        if kind == "cells":
            part["nucleus_shape"], part["nucleus_size"] = _write_shapes(
                some["nucleus"].to_numpy(), files.nuclei
            )
    files.objects.write(table.tobytes())
    return {
        "kind": kind,
        "count": len(objects),
        "measurements": measured,
        "names": list(names),
        "parents": list(parents),
    }


def _write_shapes(shapes: Shapes, file: IO[bytes]) -> tuple[NDArray, NDArray]:
    """Points and rings are float32 (x, y) pairs. Returns each shape's kind, and its size in bytes."""
    counts, types = shapely.get_num_coordinates(shapes), shapely.get_type_id(shapes)
    near = np.abs(shapely.bounds(shapes)).max(axis=1) < _FLOAT32_LIMIT
    is_ring = (types == shapely.GeometryType.POLYGON) & (
        shapely.get_num_interior_rings(shapes) == 0
    )
    is_short_ring = is_ring & near & (counts <= _LONGEST_RING)
    kinds = np.select(
        [counts == 0, types == shapely.GeometryType.POINT, is_short_ring],
        [_NO_SHAPE, _POINT, _RING],
        _WKB,
    )
    others = np.flatnonzero(kinds == _WKB)
    sizes = np.where(kinds == _WKB, 0, 8 * counts)
    vertices = memoryview(shapely.get_coordinates(shapes[kinds != _WKB]).astype(">f4").tobytes())
    written = 0
    for row, before, wkb in zip(
        others, sizes.cumsum()[others], shapely.to_wkb(snap(shapes[others])), strict=True
    ):
        file.write(vertices[written:before])
        sizes[row], written = file.write(wkb), before
    file.write(vertices[written:])
    return kinds, sizes


def _uuid_bytes(ids: pd.Series) -> NDArray:
    digits = pa.array(ids.str.replace("-", "", regex=False), pa.large_string()).to_pylist()
    return np.frombuffer(bytes.fromhex("".join(digits)), "V16")
