"""A run's positive shares against the percentages in pathology reports, which are often ranges."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from qpmihc.core.errors import InputError
from qpmihc.core.tables import numbers, read_table, refuse_rows
from qpmihc.evaluation.plots import agreement_plot
from qpmihc.evaluation.result import Evaluation, agreement_scores

_CASE = ("case", "case id", "id", "name", "image")
_REPORTED = (
    "reported",
    "reported %",
    "reported (%)",
    "reported percent",
    "percent",
    "percentage",
    "%",
)
_NUMBER = r"(\d*[.,]?\d+(?:e[-+]\d\d)?) ?%?"
_FORMS: list[tuple[re.Pattern, Callable[..., tuple[float, float]]]] = [
    (
        re.compile(rf"(?:about|approx\.?|approximately|ca\.?|[~≈])? ?{_NUMBER}"),
        lambda value: (value, value),
    ),
    (
        re.compile(rf"(?:about|[~≈])? ?{_NUMBER} ?(?:[-‐–—−]|to) ?{_NUMBER}"),
        lambda low, high: (low, high),
    ),
    (re.compile(rf"(?:<=?|≤|less than|under|up to) ?{_NUMBER}"), lambda high: (0, high)),
    (
        re.compile(rf"(?:>=?|≥|more than|greater than|over|at least) ?{_NUMBER}"),
        lambda low: (low, 100),
    ),
    (re.compile("normal|not increased"), lambda: (0, 5)),
]
_NOT_GIVEN = ("", "na", "nan", "n/a", "#n/a", "-")


def read_reported(path: Path) -> pd.DataFrame:
    """Each case's `reported` text, with its `low` and `high` bound in per cent, which are NaN where it is empty."""
    table = read_table(path, _CASE, _REPORTED, keep=lambda name: False, refuse_totals=False)
    text = table["reported"].str.normalize("NFKC").str.lower().str.split().str.join(" ")
    low, high = np.reshape([_bounds(each) for each in text.str[:100]], (-1, 2)).T
    is_readable = (low <= high) & (high <= 100) | text.isin(_NOT_GIVEN).to_numpy()
    advice = (
        "is not a percentage or a range. Write it like 7.5, 5-10% or <5%. If a spreadsheet made a date of a range, "
        "format the column as text and type it again"
    )
    refuse_rows(table["reported"], ~is_readable, path, advice)
    if not (high > 1).any() and not text.str.contains("%").any():
        advice = (
            "could be a fraction or a percentage. Write the column as percentages, with the % sign"
        )
        refuse_rows(table["reported"], high > 0, path, advice)
    return table.assign(low=low, high=high)


def _bounds(text: str) -> tuple[float, float]:
    for pattern, bounds in _FORMS:
        if found := pattern.fullmatch(text):
            return bounds(*(float(number.replace(",", ".")) for number in found.groups()))
    return np.nan, np.nan


def is_result(path: Path) -> bool:
    return (path / "cases.csv").is_file()


def measured_shares(
    result_dir: Path, positive: str | None = None, roi_classes: Sequence[str] = ()
) -> pd.DataFrame:
    """From a result folder's `cases.csv`, by case: the `percent` of positive cells, and whether it `is_withheld`."""
    if not is_result(result_dir):
        raise InputError(
            f"{result_dir} has no cases.csv. To compare with reported percentages, give as DATA the folder that "
            "qpmihc run wrote."
        )
    path, name = result_dir / "cases.csv", positive or "Positive"
    table = read_table(path, "case", refuse_totals=False)
    columns = {column.casefold(): column for column in table}
    regions = roi_classes or [
        column.removesuffix("_cell_count") for column in table if column.endswith("_cell_count")
    ]
    found = {
        region: column
        for region in regions
        if (column := columns.get(f"{region}_{name}_share".casefold()))
    }
    if not found:
        where = f" in regions of class {' or '.join(roi_classes)}" if roi_classes else ""
        raise InputError(
            f"{path} has no share of {name} cells{where}. Check --positive-class and --roi-class."
        )
    shares = pd.DataFrame(
        {region: numbers(table, column, path, allow_empty=True) for region, column in found.items()}
    )
    in_doubt = (
        table["withheld"].to_numpy() != "" if "withheld" in table else np.zeros(len(table), bool)
    )
    # An empty share may be a withheld one, and another class of region must not stand in for it.
    candidates = np.where(in_doubt, len(found), shares.count(axis=1))
    if (candidates > 1).any():
        raise InputError(
            f"{path} has a share for each of {', '.join(found)}. Choose one with --roi-class."
        )
    percent = 100 * shares.max(axis=1)
    measured = pd.DataFrame({"percent": percent, "is_withheld": in_doubt & percent.isna()})
    return measured.set_axis(table["case"].str.removeprefix("'"))


def score_reported(measured: pd.DataFrame, path: Path, seed: int = 0) -> Evaluation:
    """`measured` is as `measured_shares` gives it, and `path` is the table of reported percentages."""
    reported = read_reported(path)
    cases = _as_in_results(reported["case"], measured.index)
    refuse_rows(reported["case"], cases.duplicated(), path, "is there twice. Keep one row a case")
    rows = reported.assign(measured=measured["percent"].reindex(cases).to_numpy())
    usable = (rows["measured"].notna() & rows["low"].notna()).to_numpy()
    withheld = measured.index[measured["is_withheld"]]
    if not usable.any() and cases.isin(withheld).any():
        raise InputError(
            f"The share of every case in {path} is withheld. The column withheld of cases.csv says why."
        )
    if not usable.any():
        raise InputError(
            f"No case in {path} ({', '.join(reported['case'][:3])}) has a share in the results "
            f"({', '.join(measured.index[:3])}). Name the cases as cases.csv does, or run again with --case-key."
        )
    evaluation = _compare(rows[usable], path.name, seed)
    if len(withheld):
        evaluation.notes.append(
            f"Left out, since cases.csv withholds their share: {', '.join(withheld)}."
        )
    unreported = measured.index.difference(pd.Index([*cases, *withheld]))
    if unmatched := [*reported["case"][~usable & ~cases.isin(withheld)], *unreported]:
        evaluation.notes.append(
            f"Left out, lacking a reported or a measured share: {', '.join(unmatched)}."
        )
    return evaluation


def _as_in_results(names: pd.Series, cases: Sequence[str] | pd.Index) -> pd.Series:
    """Each name as the results spell it, where it differs only in letter case or by an image's suffix."""
    stems = Counter(Path(case).stem.casefold() for case in cases)
    known = {
        Path(case).stem.casefold(): case for case in cases if stems[Path(case).stem.casefold()] == 1
    }
    known |= {case.casefold(): case for case in cases} | {case: case for case in cases}
    return names.map(lambda name: known.get(name, known.get(name.casefold(), name)))


def _compare(rows: pd.DataFrame, source: str, seed: int) -> Evaluation:
    found, ranges = rows["measured"].to_numpy(), rows[["low", "high"]].to_numpy()
    middle, outside = ranges.mean(1), found - found.clip(*ranges.T)
    errors = {
        "error": found - middle,
        "absolute error": abs(found - middle),
        "distance from the range": abs(outside),
    }
    scores = agreement_scores(middle, found, errors, list(rows["case"]), seed)
    evaluation = Evaluation(
        notes=["A range counts as its middle. 'Normal' and 'not increased' mean 0 to 5%."]
    )
    evaluation.add("reported", rows.assign(points_outside=outside), "Each case, in per cent")
    evaluation.add("scores", scores, f"{len(rows)} cases against {source}")
    evaluation.pictures["agreement"] = partial(
        agreement_plot, middle, found, ("Reported", "Measured"), ranges
    )
    return evaluation
