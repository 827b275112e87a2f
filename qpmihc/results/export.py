"""The tables and the report of a result folder, from its `images/` alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.core.spreadsheets import write_csv, write_excel
from qpmihc.results import corrections
from qpmihc.results.measure import measure
from qpmihc.results.pictures import read_pictures, write_pictures
from qpmihc.results.report import write_report
from qpmihc.results.statistics import composition, totals
from qpmihc.results.store import Failure, image_folders, read_image, read_info
from qpmihc.results.tables import TABLES, MeasuredImage, Tables, name_images
from qpmihc.results.tallies import TallyHeader, read_header, read_values, write_tallies

EXPORTED = (*(f"{name}.csv" for name in TABLES), "measurements.xlsx", "report.html")

_QUPATH_NAMES = {
    "count": "Num {}",
    "density_per_mm2": "Num {} per mm^2",
    "share": "{} %",
    "area_mm2": "{} area mm^2",
    "area_share": "{} area %",
}
_FLAGS_SAID = 10


def export(result_dir: Path, failures: Sequence[Failure] = (), compare: str | None = None) -> dict[str, pd.DataFrame]:
    """Write every table and the report, and return the tables by name.

    `failures` are the images that the tables must name as missing. `compare` is a metadata key that groups the cases.
    """
    images = name_images([(folder, read_info(folder), up_to_date(folder)) for folder in image_folders(result_dir)])
    _refuse_mixture(images, result_dir)
    tables = Tables(images, failures)
    frames = tables.frames()
    for name in TABLES:
        if name in frames:
            write_csv(frames[name], result_dir / f"{name}.csv")
        else:
            (result_dir / f"{name}.csv").unlink(missing_ok=True)
    write_excel(frames, result_dir / "measurements.xlsx")
    write_report(tables.cases, result_dir / "report.html")
    _say_flags(images)
    return frames


def up_to_date(folder: Path) -> TallyHeader:
    """The header of an image's tallies, which are measured again first if its corrections have changed."""
    header, edits = read_header(folder), folder / corrections.CORRECTIONS
    digest = hashlib.sha256(edits.read_bytes()).hexdigest() if edits.exists() else ""
    if header and header.corrections == digest:
        return header
    if header is None:
        say(f"The measurements in {folder} are damaged or gone, and are made again with the default settings.")
    result, settings = read_image(folder), header.settings if header else None
    result = measure(replace(result, objects=corrections.corrected(folder, result.objects)), settings)
    assert result.tallies
    header = result.tallies.header.model_copy(update={"corrections": digest, "corrected": corrections.counts(folder)})
    write_pictures(folder, result, read_pictures(folder))
    write_tallies(folder, replace(result.tallies, header=header))
    return header


def region_measurements(folder: Path) -> pd.DataFrame:
    """Each region's counts, densities and areas under QuPath's kind of name, indexed by the region's id."""
    header, rows = up_to_date(folder), {}
    for place, tally in zip(header.places, read_values(folder, header), strict=True):
        if place.region_id is not None:
            rows[place.region_id] = {"Tissue area mm^2": totals(tally)["tissue_area_mm2"]} | {
                name.format(row["class"]): row[statistic] * (100 if "%" in name else 1)
                for row in composition(tally, header)
                for statistic, name in _QUPATH_NAMES.items()
                if statistic in row
            }
    return pd.DataFrame.from_dict(rows, orient="index", dtype=np.float64)


def _refuse_mixture(images: Sequence[MeasuredImage], result_dir: Path) -> None:
    def recipe(image: MeasuredImage) -> object:
        return image.header.settings, image.header.target, [(one.name, one.kind) for one in image.header.classes]

    if odd := next((image for image in images if recipe(image) != recipe(images[0])), None):
        raise InputError(
            f"In {result_dir}, {images[0].name} and {odd.name} were measured with different classes or settings, and "
            "cannot share a table. Analyse all the images in one command."
        )


def _say_flags(images: Sequence[MeasuredImage]) -> None:
    """The flags that measuring raised. The others have been said by whatever raised them."""
    said = [(image, flag) for image in images for flag in image.header.flags]
    for image, flag in sorted(said, key=lambda item: item[1].code != "possible_control")[:_FLAGS_SAID]:
        say(f"Check {image.name}: {flag.message}")
    if len(said) > _FLAGS_SAID:
        say(f"The report lists {len(said) - _FLAGS_SAID} more things to check.")
