"""Which files are the fields, and where the microscope says that they lie."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from unicodedata import normalize
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import tifffile
from numpy.typing import NDArray

from qpmihc.alignment.mosaic import Fields, Mosaic
from qpmihc.core.errors import InputError
from qpmihc.core.files import visible_in, write_text
from qpmihc.core.progress import say
from qpmihc.core.tables import numbers, read_table, refuse_rows
from qpmihc.slides.companions import one_file_a_slide
from qpmihc.slides.open import IMAGE_SUFFIXES
from qpmihc.slides.tiff_metadata import UM_IN_UNIT

_CENTRE_IN_NAME = re.compile(r"\[(-?\d+), ?(-?\d+)\]")
_LONGEST_SIDE = 500_000
_FILE = ("file", "file name", "filename", "name", "image", "field")
_UNITS = {
    "um": ("{0}_um", "{0} µm", "{0} (µm)", "{0} (um)"),
    "px": ("{0}_px", "{0} (px)", "{0} pixels"),
}


def field_files(folder: Path, leave_out: Path | None = None) -> list[Path]:
    """The images in a folder, with the numbers in their names in order. Of an inForm export, the unmixed ones."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the fields.")
    images = [path for path in visible_in(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    images = [
        path
        for path in images
        if not (leave_out and leave_out.exists() and path.samefile(leave_out))
    ]
    if unmixed := [path for path in images if path.stem.lower().endswith("_component_data")]:
        say(f"Using the {len(unmixed)} component_data files among {len(images)} images.")
    if not images:
        raise InputError(f"{folder} holds no images. Give the folder that holds the fields.")
    fields = one_file_a_slide(unmixed or images)
    return sorted(
        fields, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), path.name.lower())
    )


def stated_corners(fields: Fields, positions: Path | None) -> NDArray:
    """The top-left corner of each field in pixels, from a file of positions or else from the fields' own files."""
    if positions is None:
        return _from_files(fields)
    return (_from_phenochart if positions.suffix.lower() == ".xml" else _from_table)(
        fields, positions
    )


def _from_files(fields: Fields) -> NDArray:
    """From the TIFF position tags that Vectra and inForm write, or else the centre in µm in `NAME_[x,y]`."""
    named = [_CENTRE_IN_NAME.search(path.name) for path in fields.paths]
    # What stands before a TMA field's centre differs from core to core.
    slides = {re.sub(r"_Core\[.*", "", found.string[: found.start()]) for found in named if found}
    if len(slides) > 1:
        raise InputError(
            f"The fields are of several slides ({', '.join(sorted(slides))}). Give each its own folder."
        )
    tagged = [_tagged_corner_um(path) for path in fields.paths]
    if all(tagged) and (len(set(tagged)) > 1 or len(tagged) == 1):
        return np.array(tagged) / fields.first.require_pixel_size()
    if all(named):
        centres = np.array([found.groups() for found in named if found], float)
        return centres / fields.first.require_pixel_size() - np.divide(fields.first.size, 2)
    lacking = next(path for path, found in zip(fields.paths, named, strict=True) if not found)
    raise InputError(
        f"{lacking.name} does not say where it lies. Give --grid COLUMNSxROWS, or --positions with a table or "
        "Phenochart's annotation file."
    )


def _tagged_corner_um(path: Path) -> tuple[float, float] | None:
    if path.suffix.lower() not in (".tif", ".tiff", ".qptiff"):
        return None
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        x, y, unit = (
            page.tags.valueof("XPosition"),
            page.tags.valueof("YPosition"),
            UM_IN_UNIT.get(page.resolutionunit),
        )
    return (x[0] / x[1] * unit, y[0] / y[1] * unit) if x and y and x[1] and y[1] and unit else None


def _from_table(fields: Fields, path: Path) -> NDArray:
    """A table of `file` and the top-left corner, as `x_um` and `y_um` or as `x_px` and `y_px`."""
    spellings = [
        [form.format(axis) for form in forms] for forms in _UNITS.values() for axis in "xy"
    ]
    table = read_table(path, _FILE, optional=spellings)
    unit = next((unit for unit in ("px", "um") if {f"x_{unit}", f"y_{unit}"} <= set(table)), None)
    if unit is None:
        raise InputError(
            f"{path} needs the columns x_um and y_um, or x_px and y_px, so that its unit is known."
        )
    corners = np.column_stack([numbers(table, f"{axis}_{unit}", path) for axis in "xy"])
    names = table["file"].map(_stem)
    refuse_rows(table["file"], names.duplicated(), path, "is listed twice. Keep one row")
    absent = ~names.isin([_stem(field.name) for field in fields.paths])
    refuse_rows(
        table["file"], absent, path, "is not among the fields. Add the image, or remove the row"
    )
    corners = _look_up(dict(zip(names, corners, strict=True)), fields.paths, path)
    return corners / fields.first.require_pixel_size() if unit == "um" else corners


def _from_phenochart(fields: Fields, path: Path) -> NDArray:
    """Phenochart's annotation file gives each acquired field's bounds in µm, and the name of its .im3 file."""
    corners = {}
    try:
        for node in ElementTree.parse(path).iter():
            for acquired in node.findall("History/*/Im3Path"):
                origin = [float(node.findtext(f"Bounds/Origin/{axis}", "")) for axis in "XY"]
                corners[_stem(acquired.text or "")] = np.array(origin)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(
            f"{path} is not a Phenochart annotation file ({error}). Give the scan's own."
        ) from error
    if not np.isfinite(list(corners.values())).all():
        raise InputError(
            f"{path} has a position that is not a number. Give the scan's own annotation file."
        )
    if lacking := sorted(set(corners) - {"", *(_stem(field.name) for field in fields.paths)}):
        say(
            f"{len(lacking)} field(s) in {path.name} have no image and stay as gaps, such as {lacking[0]}."
        )
    return _look_up(corners, fields.paths, path) / fields.first.require_pixel_size()


def _stem(name: str) -> str:
    """What a field's files have in common, whatever their folder, letter case and kind."""
    endings = "|".join(re.escape(suffix) for suffix in (*IMAGE_SUFFIXES, ".im3"))
    name = normalize("NFC", PureWindowsPath(name).name.lower())
    return re.sub(rf"(_component_data|_composite_image)?(\.ome)?({endings})?$", "", name)


def _look_up(corners: dict[str, NDArray], paths: Sequence[Path], source: Path) -> NDArray:
    if missing := [path.name for path in paths if _stem(path.name) not in corners]:
        raise InputError(
            f"{source} has no position for {missing[0]}. Add one, or move the image out of the folder."
        )
    return np.array([corners[_stem(path.name)] for path in paths])


def check_layout(fields: Fields, corners: NDArray) -> None:
    places = [tuple(corner) for corner in corners.round()]
    place, count = Counter(places).most_common(1)[0]
    if count > 1:
        names = [path.name for path, own in zip(fields.paths, places, strict=True) if own == place]
        raise InputError(
            f"{names[0]} and {names[1]} lie in the same place. Keep one image of each field in the folder."
        )
    extent = np.ptp(corners, axis=0) + fields.first.size
    if extent.max() > _LONGEST_SIDE:
        raise InputError(
            f"The fields would span {extent[0]:,.0f} × {extent[1]:,.0f} pixels, more than any slide. "
            "Check the pixel size and the unit of the positions."
        )


def write_positions(mosaic: Mosaic, matched: NDArray, path: Path) -> None:
    """A table that `--positions` reads. Each file is led by `./`, so that no spreadsheet takes it for a formula."""
    x, y = mosaic.corners.round(2).T
    files = [f"./{field.name}" for field in mosaic.fields.paths]
    table = pd.DataFrame({"file": files, "x_px": x, "y_px": y, "matched_overlaps": matched})
    write_text(path, table.to_csv(index=False, lineterminator="\n"))
