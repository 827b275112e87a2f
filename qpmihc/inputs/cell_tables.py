"""Cell tables as QuPath, inForm, HALO and others export them. `conventions` has their spellings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.objects import COLUMNS, Objects, make_objects
from qpmihc.core.tables import first_rows, numbers, plain_name, present, read_table, refuse_rows
from qpmihc.core.units import PixelSize
from qpmihc.inputs import conventions
from qpmihc.inputs.conventions import CORE_NAME, POSITIONS, Positions
from qpmihc.inputs.overlaid import FIRST_ROWS, codes_of, overlaying_column, repeating
from qpmihc.inputs.phenotypes import find_class_columns, named_column, read_classes

SUFFIXES = (".csv", ".tsv", ".txt")
REGION = "Region"
"""The column that says which region the table puts each cell in."""

_FEWEST_NUMBERED_CELLS = 20
_ABOUT_POSITIONS = (
    "Name the cells' positions x and y if they are in pixels, or x µm and y µm if they are in µm."
)
_CORE = "TMA Core"
_UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_NUMERIC = "[-−+]?([0-9.,]|[ \u202f'][0-9]{3})*(e[-+]?[0-9]+)?|#?n/?a|nan|null|none"
_FARTHEST_UM = 1e6


class NoCells(InputError):
    """A table with a header and nothing under it."""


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
    needs_classes: bool = True
    """Off where the cells are to be classed by their measurements."""


@dataclass(frozen=True)
class TableImage:
    name: str
    metadata: dict[str, str]
    pixel_size_um: PixelSize
    objects: Objects


@dataclass(frozen=True)
class _Layout:
    """What each column of one table is for, under the names that the file gives them."""

    positions: Positions
    classes: list[str]
    region: str | None
    images: list[str]
    carried: list[str]
    """Those that tell of the core and the patient."""
    single: dict[str, str]
    """The id, type, z, t, name and parent, as far as the table has them."""

    @property
    def known(self) -> list[str]:
        x, y, *_, far_corner = self.positions
        groups = [[x, y], far_corner or (), self.classes, [self.region], self.images, self.carried]
        names = [name for group in [*groups, self.single.values()] for name in group if name]
        return list(dict.fromkeys(names))


def read_cell_table(path: Path, options: TableOptions) -> Iterator[TableImage]:
    """The cells of each image, field, TMA core or patient that the table holds, as points."""
    x_names, y_names = [one.x for one in POSITIONS], [one.y for one in POSITIONS]
    top = first_rows(
        path, ["x", *x_names], ["y", *y_names], count=FIRST_ROWS, advice=_ABOUT_POSITIONS
    )
    if top.empty:
        raise NoCells(f"{path} holds no cells. Export them again, or move the file away.")
    layout = _layout(top, path, options)
    unknown = _unknown_labels(top, layout)
    table = read_table(
        path, *layout.known, keep=lambda name: options.measurements or name in unknown
    )
    table = _only_cells(table, layout, path)
    xy, pixel_size = _positions(table, layout.positions, path, options)
    objects = make_objects(shapely.points(xy), _columns(table, layout, path, options))
    carried = _carried(table, layout)
    names = _image_names(table, layout, carried, path, options)
    labels = {name: codes_of(table[name]) for name in unknown}
    classes = codes_of(objects["class"])
    for name, rows in names.groupby(names.to_numpy(), sort=False).indices.items():
        own_labels = {column: codes[rows] for column, codes in labels.items()}
        if column := overlaying_column(xy[rows], own_labels, classes[rows]):
            raise _overlaid(table[column].iloc[rows], path)
        metadata = {key: values.iloc[rows[0]] for key, values in carried.items()}
        yield TableImage(str(name), metadata, pixel_size, objects.iloc[rows].reset_index(drop=True))


def _layout(top: pd.DataFrame, path: Path, options: TableOptions) -> _Layout:
    header = list(top)
    classes = [named_column(header, name, "--class-column", path) for name in options.class_columns]
    classes = classes or find_class_columns(
        top.loc[:, ~top.columns.duplicated()], last_resort=("Name",)
    )
    if options.needs_classes and not classes:
        raise InputError(
            f"{path} has no column of classes, such as Classification or Phenotype. Name it with --class-column."
        )
    region = options.region_column and named_column(
        header, options.region_column, "--region-column", path
    )
    spellings = {
        "id": conventions.ID,
        "type": [conventions.OBJECT_TYPE],
        "name": ["Name"],
        "parent": ["Parent"],
        **conventions.PLANE,
    }
    single = {
        key: found[0] for key, names in spellings.items() if (found := present(header, names))
    }
    carried = present(
        header, [*conventions.PATIENT, *filter(None, [options.case_key]), *conventions.CORE]
    )
    images = present(header, conventions.IMAGE)
    return _Layout(
        _position_columns(header, path),
        list(dict.fromkeys(classes)),
        region,
        images,
        carried,
        single,
    )


def _position_columns(header: list[str], path: Path) -> Positions:
    """The first convention that the header follows, in the header's own spelling."""
    spelled = {plain_name(name): name for name in header}
    for one in POSITIONS:
        wanted = [plain_name(name) for name in (one.x, one.y, *(one.far_corner or ()))]
        if all(name in spelled for name in wanted):
            x, y, *corner = (spelled[name] for name in wanted)
            in_um = one.in_um or any(one.um_sign in name for name in spelled if one.um_sign)
            return Positions(x, y, in_um, far_corner=(corner[0], corner[1]) if corner else None)
    raise InputError(
        f"{path} has no matching pair of x and y columns, nor all of XMin, XMax, YMin and YMax. {_ABOUT_POSITIONS}"
    )


def _unknown_labels(top: pd.DataFrame, layout: _Layout) -> list[str]:
    """The columns of no known meaning that could tell images apart."""
    understood = set(layout.known) - set(layout.single.values())
    others = top.loc[:, ~top.columns.duplicated(keep=False) & ~top.columns.isin(understood)]
    return repeating(others)


def _only_cells(table: pd.DataFrame, layout: _Layout, path: Path) -> pd.DataFrame:
    """QuPath lists tiles, and the spots inside cells, among its detections."""
    is_other = pd.Series(False, table.index)
    if layout.classes:
        is_other |= table[layout.classes[0]].str.startswith(conventions.SPOT_CLASSES)
    if "type" in layout.single:
        is_other |= table[layout.single["type"]].str.lower().isin(conventions.NO_CELL_TYPES)
    if is_other.all():
        raise InputError(
            f"{path} holds no cells. From QuPath, export the detection or cell measurements."
        )
    return table[~is_other]


def _positions(
    table: pd.DataFrame, columns: Positions, path: Path, options: TableOptions
) -> tuple[NDArray[np.float64], PixelSize]:
    """In pixels. A table in µm needs no pixel size, and then a pixel is 1 µm."""
    xy = np.column_stack([numbers(table, name, path) for name in (columns.x, columns.y)])
    if columns.far_corner:
        xy = (xy + np.column_stack([numbers(table, name, path) for name in columns.far_corner])) / 2
    if options.pixel_size_um is None and not columns.in_um:
        raise InputError(
            f"{path} does not say that {columns.x} is in µm. Give --pixel-size in µm a pixel, or --pixel-size 1 if "
            "the positions are in µm already."
        )
    if options.pixel_size_um is None and options.needs_pixels:
        raise InputError(
            f"{path} is in µm, and --roi is in pixels. Give the image's --pixel-size to bring them together."
        )
    pixel_size = options.pixel_size_um or (1.0, 1.0)
    if columns.in_um:
        xy = xy / pixel_size
    is_far = np.abs(xy * pixel_size) > _FARTHEST_UM
    for axis, name in enumerate((columns.x, columns.y)):
        refuse_rows(
            table[name],
            is_far[:, axis],
            path,
            "lies over a metre away. Correct it, or --pixel-size",
        )
    return xy, pixel_size


def _columns(
    table: pd.DataFrame, layout: _Layout, path: Path, options: TableOptions
) -> dict[str, object]:
    """The columns of Objects, but for the geometry."""
    columns: dict[str, object] = {}
    if layout.classes:
        columns["class"] = read_classes(table, layout.classes, path)
    if "id" in layout.single:
        ids = table[layout.single["id"]]
        is_uuid = ids.str.fullmatch(_UUID)
        columns |= {"id": ids.where(is_uuid), "name": ids.mask(is_uuid)}
    for axis in layout.single.keys() & conventions.PLANE.keys():
        columns[axis] = np.nan_to_num(numbers(table, layout.single[axis], path, allow_empty=True))
    if layout.region:
        columns[REGION] = table[layout.region]
    if options.measurements:
        taken = {*layout.known, *COLUMNS, REGION}
        for name in (name for name in table if name not in taken and _is_numeric(table[name])):
            columns[name] = numbers(table, name, path, allow_empty=True)
    return columns


def _is_numeric(column: pd.Series) -> bool:
    return bool(
        column.str.fullmatch(_NUMERIC, case=False).all() and column.str.contains(r"\d").any()
    )


def _carried(table: pd.DataFrame, layout: _Layout) -> dict[str, pd.Series]:
    """Each cell's core and patient. QuPath 0.1 names the core in `A-1 - Tumor`, and later ones as the parent."""
    # Some tools number their cells under such a name as Unique ID.
    is_short = len(table) < _FEWEST_NUMBERED_CELLS
    carried = {
        name: table[name] for name in layout.carried if is_short or not table[name].is_unique
    }
    if present(carried, conventions.CORE):
        return carried
    for key, pattern in (("name", rf"^({CORE_NAME}) [-–—] "), ("parent", rf"^({CORE_NAME})$")):
        if key in layout.single:
            texts = table[layout.single[key]]
            distinct = pd.Series(texts.unique(), texts.unique())
            cores = distinct.str.extract(pattern)[0].fillna("")
            # A grid starts at A or 1, which tells its names from a class such as PD-1.
            if cores.str.match(r"(\w|\d+)-").any():
                return carried | {_CORE: texts.map(cores)}
    return carried


def _image_names(
    table: pd.DataFrame,
    layout: _Layout,
    carried: dict[str, pd.Series],
    path: Path,
    options: TableOptions,
) -> pd.Series:
    """Each cell's image, followed by its core and by whatever else differs within that image."""
    filled = [table[name] for name in layout.images if (table[name] != "").any()]
    names = pd.Series(path.stem, table.index)
    if filled:
        refuse_rows(filled[0], filled[0] == "", path, "is empty. Fill it in")
        names = _without_folders(filled[0])
    image_count = names.nunique()
    cores = [carried[name] for name in present(carried, conventions.CORE)]
    if cores:
        names = (names + " " + cores[0]).str.strip()
    for values in [*filled[1:], *carried.values()]:
        if values.nunique() > 1 and values.groupby(names).nunique().max() > 1:
            names = names + " " + _without_folders(values).replace("", "(none)")
    if options.needs_pixels and names.nunique() > image_count:
        raise InputError(
            f"{path} holds several cores or patients on one image, and each would be given all the area of --roi. "
            "Leave --roi out, or give the QuPath project in place of the table."
        )
    return names


def _without_folders(names: pd.Series) -> pd.Series:
    """Paths as their files' names, unless two would then be alike."""
    paths = [name for name in names.unique() if "\\" in name or name.startswith("/")]
    if not paths:
        return names
    files = names.map({path: PureWindowsPath(path).name for path in paths}).fillna(names)
    return files if files.nunique() == names.nunique() else names


def _overlaid(column: pd.Series, path: Path) -> InputError:
    values = ", ".join(map(repr, column.unique()[:3]))
    return InputError(
        f"In {path}, the column {column.name!r} splits the cells into fields that lie on top of each other "
        f"({values}). If they are separate images, name that column Image, or join it to the one that has that name. "
        "If it only describes the cells, delete it or give it as --class-column."
    )
