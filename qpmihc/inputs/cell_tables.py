"""Cell tables as QuPath, inForm and HALO export them, and plain ones with x, y and a class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects, make_objects
from qpmihc.core.tables import column_names, numbers, plain_name, read_table, refuse_rows
from qpmihc.core.units import PixelSize
from qpmihc.inputs.phenotypes import MARKER_COLUMN, read_classes

SUFFIXES = (".csv", ".tsv", ".txt")
REGION = "Region"
"""The column that says which region the table puts each cell in."""

_X, _Y = (
    (
        f"Centroid {a} µm",
        f"Centroid {a} um",
        f"Centroid {a} px",
        f"Cell {a} Position",
        f"{a}Min",
        f"{a} µm",
        f"{a} um",
        a,
    )
    for a in "XY"
)
_CLASS = ("Classification", "Class", "Phenotype", "Cell type", "Type")
_IMAGE = ("Annotation ID", "Sample Name", "Image Location", "Image File Name", "Image Tag", "Image")
_ID = ("Object ID", "Cell ID", "ID")
_PLANE = {"z": ("Z index", "Z-slice", "Z"), "t": ("Time index", "Timepoint", "T")}
_CORE, _TYPE = "TMA Core", "Object type"
_METADATA = ("Slide ID", "Lab ID", "Case ID", "TMA Sector", "TMA Row", "TMA Column")
_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_NUMERIC = "[-−+]?([0-9.,]|[ \u202f'][0-9]{3})*(e[-+]?[0-9]+)?|#?n/?a|nan|null|none"
_FARTHEST_UM = 1e6


@dataclass(frozen=True)
class TableOptions:
    pixel_size_um: PixelSize | None = None
    class_columns: Sequence[str] = ()
    region_column: str | None = None
    case_key: str | None = None
    measurements: bool = False
    """Whether to keep the table's other numbers."""
    needs_pixels: bool = False
    """Whether the cells must be placed among outlines that are in pixels."""


@dataclass(frozen=True)
class TableImage:
    name: str
    metadata: dict[str, str]
    pixel_size_um: PixelSize
    objects: Objects


def read_cell_table(path: Path, options: TableOptions) -> Iterator[TableImage]:
    """The cells of each image, field or TMA core that the table holds, as points."""
    header = column_names(path, _X, _Y)
    class_columns = list(options.class_columns) or _class_columns(header, path)
    metadata = list(dict.fromkeys([*_METADATA, *_present(header, [options.case_key or ""])]))
    chosen = [*class_columns, *filter(None, [options.region_column])]
    optional = [_IMAGE, _ID, *_PLANE.values(), _CORE, _TYPE, "XMax", "YMax"]
    named = {plain_name(name) for name in metadata}
    table = read_table(
        path, _X, _Y, *chosen, optional=optional, keep=lambda name: options.measurements or plain_name(name) in named
    )
    if _TYPE in table:
        table = table[table[_TYPE].str.lower().isin(["cell", "detection", ""])]
    if table.empty:
        raise InputError(f"{path} holds no cells. From QuPath, export the detection or cell measurements.")
    xy, pixel_size = _positions(table, header, path, options)
    objects = make_objects(shapely.points(xy), _columns(table, class_columns, path, options))
    names = _image_names(table, path)
    carried = {name: _column_for(name, header, table) for name in _present(header, [*metadata, _CORE])}
    for name, rows in names.groupby(names.to_numpy(), sort=False).indices.items():
        about = {key: "; ".join(filter(None, values.iloc[rows].unique())) for key, values in carried.items()}
        _refuse_several_cases(about, options.case_key, str(name), path)
        yield TableImage(str(name), about, pixel_size, objects.iloc[rows].reset_index(drop=True))


def _present(header: list[str], names: Sequence[str]) -> list[str]:
    """Those of the names that the header has, as it spells them, in the order given."""
    spellings = {plain_name(name): name for name in header if name}
    return list(dict.fromkeys(spellings[key] for key in map(plain_name, names) if key in spellings))


def _column_for(name: str, header: list[str], table: pd.DataFrame) -> pd.Series:
    """A column by its name in the file, which `read_table` may have respelled."""
    respelled = [names[0] for names in (_IMAGE, _ID) if _present(header, names)[:1] == [name]]
    return table[_present(list(table), [*respelled, name])[0]]


def _class_columns(header: list[str], path: Path) -> list[str]:
    if found := _present(header, _CLASS)[:1] or [name for name in header if MARKER_COLUMN.fullmatch(name)]:
        return found
    raise InputError(
        f"{path} has no column of classes, such as Classification or Phenotype. Name it with --class-column."
    )


def _positions(
    table: pd.DataFrame, header: list[str], path: Path, options: TableOptions
) -> tuple[NDArray[np.float64], PixelSize]:
    """In pixels. A table in µm needs no pixel size, and then a pixel is 1 µm."""
    x_name, y_name = _present(header, _X)[0], _present(header, _Y)[0]
    table = table.rename(columns={_X[0]: x_name, _Y[0]: y_name})
    xy = np.column_stack([numbers(table, name, path) for name in (x_name, y_name)])
    if plain_name(x_name) == "xmin":
        if "XMax" not in table or "YMax" not in table:
            raise InputError(
                f"{path} has XMin and YMin, but not XMax and YMax. Export the object data from HALO again."
            )
        xy = (xy + np.column_stack([numbers(table, name, path) for name in ("XMax", "YMax")])) / 2
    in_um, pixel_size = _is_in_um(x_name, header), options.pixel_size_um
    if pixel_size is None and in_um and options.needs_pixels:
        raise InputError(
            f"{path} is in µm, and --roi is in pixels. Give the image's --pixel-size to bring them together."
        )
    if pixel_size is None and not in_um:
        raise InputError(
            f"{path} does not say that {x_name} is in µm. Give --pixel-size in µm a pixel, or --pixel-size 1 if the "
            "positions are in µm already."
        )
    pixel_size = pixel_size or (1.0, 1.0)
    xy = xy / pixel_size if in_um else xy
    for name, far in zip((x_name, y_name), (np.abs(xy * pixel_size) > _FARTHEST_UM).T, strict=True):
        refuse_rows(table[name], far, path, "lies over a metre away. Correct it, or --pixel-size")
    return xy, pixel_size


def _is_in_um(x_name: str, header: list[str]) -> bool:
    """inForm names its unit only in other columns' headers."""
    if plain_name(x_name) == "cellxposition":
        return any("microns)" in name.lower() for name in header)
    return plain_name(x_name).endswith(("μm", "um"))


def _columns(table: pd.DataFrame, class_columns: list[str], path: Path, options: TableOptions) -> dict[str, object]:
    columns: dict[str, object] = {"class": read_classes(table, class_columns, path)}
    if _ID[0] in table:
        is_uuid = table[_ID[0]].str.fullmatch(_UUID)
        columns |= {"id": table[_ID[0]].where(is_uuid), "name": table[_ID[0]].mask(is_uuid)}
    for axis, (name, *_) in _PLANE.items():
        if name in table:
            columns[axis] = np.nan_to_num(numbers(table, name, path, allow_empty=True))
    if options.region_column:
        columns[REGION] = table[options.region_column]
    used = {_X[0], _Y[0], _ID[0], _IMAGE[0], *(names[0] for names in _PLANE.values()), *_METADATA, *class_columns}
    for name in [name for name in table if name not in used] if options.measurements else ():
        if table[name].str.fullmatch(_NUMERIC, case=False).all() and table[name].str.contains(r"\d").any():
            columns.setdefault(name, numbers(table, name, path, allow_empty=True))
    return columns


def _image_names(table: pd.DataFrame, path: Path) -> pd.Series:
    names = table[_IMAGE[0]] if _IMAGE[0] in table else pd.Series(path.stem, table.index)
    if _IMAGE[0] in table:
        refuse_rows(names.rename("the image"), names == "", path, "is empty. Fill it in")
        files = {
            name: PureWindowsPath(name).name if "\\" in name or name[0] == "/" else name for name in names.unique()
        }
        names = names.map(files) if len(set(files.values())) == len(files) else names
    return (names + " " + table[_CORE]).str.strip() if _CORE in table else names


def _refuse_several_cases(metadata: dict[str, str], case_key: str | None, name: str, path: Path) -> None:
    for key in _present(list(metadata), [case_key or ""]):
        if "; " in metadata[key]:
            raise InputError(
                f"In {path}, the cells of {name} have several values of {key} ({metadata[key][:60]}). Add a column "
                "named Image that tells the images apart."
            )
