"""The tables and the report of a result folder, from its `images/` alone."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.core.spreadsheets import write_csv, write_excel
from qpmihc.results import corrections
from qpmihc.results.cohort import Case, Doubt, MeasuredImage, name_images, pool_cases
from qpmihc.results.columns import Column
from qpmihc.results.compare import compare_groups
from qpmihc.results.headline import main_measures, summary_table
from qpmihc.results.measure import measure
from qpmihc.results.pictures import read_pictures, write_pictures
from qpmihc.results.report import write_report
from qpmihc.results.store import Failure, image_folders, read_image, read_info
from qpmihc.results.tables import TABLES, as_frames, make_tables
from qpmihc.results.tallies import VERSION, TallyHeader, read_header, write_tallies
from qpmihc.results.withholding import withhold

EXPORTED = (*(f"{name}.csv" for name in TABLES), "measurements.xlsx", "report.html")

_QUPATH_NAMES = {
    "count": "Num {}",
    "density_per_mm2": "Num {} per mm^2",
    "share": "{} %",
    "h_score": "{} H-score",
    "area_mm2": "{} area mm^2",
    "area_share": "{} area %",
}
_MOST_SAID = 10


def export(
    result_dir: Path, failures: Sequence[Failure] = (), compare: str | None = None
) -> dict[str, pd.DataFrame]:
    """Write every table and the report, say what is doubtful, and return the tables by name.

    `failures` are the images that the tables must name as missing. `compare` is a metadata key that groups the cases.
    A key that makes no groups is an error, which is raised once all else is written.
    """
    images = _measured_images(image_folders(result_dir))
    _refuse_mixture(images, result_dir)
    cases = pool_cases(images, failures)
    tables = make_tables(cases, failures)
    measures = main_measures(cases, tables["cases"])
    tables["summary"] = summary_table(tables["cases"], measures, compare)
    comparison, no_groups = None, None
    if compare and measures:
        try:
            comparison = compare_groups(cases, tables["cases"], measures, compare)
            tables["comparisons"] = comparison.table
        except InputError as error:
            no_groups = InputError(f"{error} The other tables and the report are written.")

    frames = as_frames(tables)
    for name in TABLES:
        if name in frames:
            write_csv(frames[name], result_dir / f"{name}.csv")
        else:
            (result_dir / f"{name}.csv").unlink(missing_ok=True)
    write_excel(frames, result_dir / "measurements.xlsx")
    write_report(result_dir / "report.html", cases, tables["cases"], measures, comparison)
    _say_doubts(cases)
    _say_unused_names(cases)
    if no_groups:
        raise no_groups
    return frames


def up_to_date(folder: Path) -> TallyHeader:
    """The header of an image's tallies, which are measured again first if they are old or its corrections are new."""
    earlier, edits = read_header(folder), folder / corrections.CORRECTIONS
    digest = hashlib.sha256(edits.read_bytes()).hexdigest() if edits.exists() else ""
    is_as_corrected = earlier is not None and earlier.corrections == digest
    if earlier and is_as_corrected and earlier.version == VERSION:
        return earlier
    if earlier is None:
        say(
            f"The measurements in {folder} are damaged or gone, and are made again with the default settings."
        )
    result, settings = read_image(folder), earlier.settings if earlier else None
    found = result.objects
    result = measure(replace(result, objects=corrections.corrected(folder, found)), settings)
    if not result.info.is_imported:
        corrections.write_for_qupath(folder, result.objects, found)
    assert result.tallies
    # A result of `spatial` holds objects that were corrected before, and only its header knows how many.
    corrected = earlier.corrected if earlier and is_as_corrected else corrections.counts(folder)
    header = result.tallies.header.model_copy(
        update={"corrections": digest, "corrected": corrected}
    )
    write_pictures(folder, result, read_pictures(folder))
    write_tallies(folder, replace(result.tallies, header=header))
    return header


def image_doubts(folder: Path) -> list[Doubt]:
    """The doubts about one image and its TMA cores, each once."""
    doubts = (doubt for case in pool_cases(_measured_images([folder]), ()) for doubt in case.doubts)
    return list(dict.fromkeys(doubts))


def region_measurements(folder: Path) -> pd.DataFrame:
    """Each region's counts, densities and areas under QuPath's kind of name, indexed by the region's id.

    What the image's flags withhold from the region's case is NaN, and a further column names the flag.
    """
    (image,) = _measured_images([folder])
    pool_cases([image], ())
    names = _QUPATH_NAMES | (
        {"share": "{} % of stained cells"} if image.info.counts_stained_cells_only else {}
    )
    rows = {}
    for label, measured in image.regions:
        flags = [doubt.flag for doubt in image.doubts(label.case) if doubt.is_unsettled]
        summary = withhold(measured, flags, label.region_class, image.header)
        rows[label.region_id] = {"Tissue area mm^2": summary.totals["tissue_area_mm2"]} | {
            name.format(row["class"]): row[statistic]
            * (100 if Column(statistic).unit == "fraction" else 1)
            for row in summary.composition
            for statistic, name in names.items()
            if statistic in row
        }
        rows[label.region_id] |= {
            f"Withheld until {flag.code} is settled: see the report": 1 for flag in flags
        }
    return pd.DataFrame.from_dict(rows, orient="index", dtype=np.float64)


def _measured_images(folders: Sequence[Path]) -> list[MeasuredImage]:
    return name_images([(folder, read_info(folder), up_to_date(folder)) for folder in folders])


def _refuse_mixture(images: Sequence[MeasuredImage], result_dir: Path) -> None:
    def recipe(image: MeasuredImage) -> object:
        return (
            image.header.settings,
            image.header.target,
            [(one.name, one.kind) for one in image.header.classes],
        )

    if odd := next((image for image in images if recipe(image) != recipe(images[0])), None):
        raise InputError(
            f"In {result_dir}, {images[0].name} and {odd.name} were measured with different classes or settings, and "
            "cannot share a table. Analyse all the images in one command."
        )


def _say_doubts(cases: Sequence[Case]) -> None:
    """Each message once, however many images it is true of. Those that change the tables come first."""
    names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for case in cases:
        for doubt in case.doubts:
            if doubt.is_accepted or (doubt.flag.code == "failed_image" and not case.images):
                continue
            effect = (
                "Withheld"
                if doubt in case.withheld
                else "Left out"
                if doubt.is_unsettled
                else "Check"
            )
            names[effect, f"{doubt.flag.message} {doubt.remedy}".strip()][
                doubt.image or case.name
            ] = None
    said = sorted(names, key=lambda effect_and_message: effect_and_message[0] == "Check")
    for effect, message in said[:_MOST_SAID]:
        first, *others = names[effect, message]
        subject = f"{first} and {len(others)} more" if others else first
        say(
            f"Check {subject}: {message}"
            if effect == "Check"
            else f"Check {subject} ({effect.lower()}): {message}"
        )
    if len(said) > _MOST_SAID:
        say(f"The report lists {len(said) - _MOST_SAID} more things to check.")
    if withheld := sum(bool(case.withheld and case.images) for case in cases):
        say(
            f"Numbers are withheld for {withheld} of {len(cases)} cases: see the column `withheld` of cases.csv."
        )


def _say_unused_names(cases: Sequence[Case]) -> None:
    images = [image for case in cases for image in case.images]
    known = {case.name for case in cases} | {
        failure.image for case in cases for failure in case.failures
    }
    known |= {name for image in images for name in (image.name, image.info.name)}
    for text in sorted({text for image in images for text in image.info.accepted}):
        if (name := text.partition("=")[2]) and name not in known:
            say(f"--accept {text} did nothing: no image or case is named {name}.")
