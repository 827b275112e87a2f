"""An evaluation's tables, notes and pictures: on the screen, as JSON, and in a folder."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic, visible_in, write_text
from qpmihc.core.flags import Flag
from qpmihc.core.spreadsheets import write_csv
from qpmihc.evaluation.agreement import FEWEST_SUBJECTS, icc, icc_interval, resampled_interval

FORMAT_VERSION = 1
INDEX = "evaluation.json"


@dataclass
class Evaluation:
    """What `qpmihc.evaluate` returns. Printing it gives what the command prints.

    Attributes
    ----------
    scores : pandas.DataFrame
        The main scores, with their 95% intervals where there are enough cases.
    tables : dict of str to pandas.DataFrame
        Every table, by the name of its CSV file: `scores`, and such as `classes` and `images`.
    notes : list of str
        How the scores were taken, and what was left out.
    """

    tables: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict, repr=False)
    """A table with no title is too long for the screen, and is only saved."""
    pictures: dict[str, Callable[[], Figure]] = field(default_factory=dict, repr=False)
    """Drawn only if they are saved."""

    @property
    def scores(self) -> pd.DataFrame:
        return self.tables["scores"]

    def add(self, name: str, table: pd.DataFrame, title: str | None = None) -> None:
        self.tables[name] = table
        if title:
            self.titles[name] = title

    def __str__(self) -> str:
        shown = [f"{title}\n{_as_text(self.tables[name])}" for name, title in self.titles.items()]
        return "\n\n".join([*shown, "\n".join(self.notes)])

    def json(self) -> str:
        whole = {
            "format_version": FORMAT_VERSION,
            "tables": {
                name: json.loads(table.to_json(orient="records"))
                for name, table in self.tables.items()
            },
            "pictures": list(self.pictures),
            "notes": self.notes,
        }
        return json.dumps(whole, indent=1)

    def save(self, folder: str | Path) -> None:
        """Write NAME.csv, NAME.png and `evaluation.json`, in place of those of an earlier evaluation."""
        folder = Path(folder)
        for stale in earlier_files(folder):
            stale.unlink()
        write_text(folder / INDEX, self.json())
        for name, table in self.tables.items():
            write_csv(table, folder / f"{name}.csv")
        for name, draw in self.pictures.items():
            with (
                matplotlib.rc_context({"text.parse_math": False}),
                atomic(folder / f"{name}.png") as scratch,
            ):
                draw().savefig(scratch, dpi=110)


def earlier_files(folder: Path) -> list[Path]:
    """The files of an earlier evaluation in a folder. Anything else in it is an error, so that nothing is lost."""
    present = visible_in(folder)
    try:
        index = json.loads((folder / INDEX).read_bytes())
        ours = {
            INDEX,
            *(f"{name}.csv" for name in index["tables"]),
            *(f"{name}.png" for name in index["pictures"]),
        }
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if folder.is_file() or any(path.name not in ours for path in present):
        raise InputError(
            f"{folder} holds files that are not an evaluation's. Give --out a new folder."
        )
    return present


def _as_text(rows: pd.DataFrame) -> str:
    return rows.to_string(index=False, na_rep="-", float_format="{:.3f}".format)


def with_intervals(
    names: Sequence[str],
    score: Callable[[NDArray[np.intp]], ArrayLike],
    cases: Sequence[str],
    seed: int,
) -> pd.DataFrame:
    """A row for each named value of `score(rows)`, with its interval from resampling the rows' cases."""
    low, high = resampled_interval(score, cases, seed)
    return pd.DataFrame(
        {"score": names, "value": score(np.arange(len(cases))), "low": low, "high": high}
    )


def agreement_scores(
    first: NDArray, second: NDArray, errors: dict[str, NDArray], cases: Sequence[str], seed: int
) -> pd.DataFrame:
    """The ICC of two sets of percentages, with both its intervals, and the mean of each named kind of error."""

    def score(rows: NDArray) -> list[float]:
        return [
            icc(first[rows], second[rows]),
            *(mean_of_known(each[rows]) for each in errors.values()),
        ]

    table = with_intervals(
        ["ICC(A,1)", *(f"mean {name}, points" for name in errors)], score, cases, seed
    )
    table.loc[len(table)] = [
        "ICC(A,1), interval by F test",
        icc(first, second),
        *icc_interval(first, second),
    ]
    return table


def mean_of_known(values: NDArray) -> float:
    known = values[np.isfinite(values)]
    return known.mean() if len(known) else np.nan


def interval_note(cases: Sequence[str]) -> str:
    count = len(set(cases))
    if count < FEWEST_SUBJECTS:
        return f"No intervals from resampling: they need {FEWEST_SUBJECTS} cases, and there are {count}."
    if count == len(cases):
        return (
            f"low and high are a 95% interval from resampling the {count} images as separate cases. If some share a "
            "subject, it is too narrow: give --case-key."
        )
    return f"low and high are a 95% interval from resampling the {count} cases."


def flag_notes(flags: Sequence[tuple[str, Sequence[Flag]]]) -> list[str]:
    """One line for each kind of flag, from each image's name and flags."""
    names: dict[str, list[str]] = {}
    for name, raised in flags:
        for flag in raised:
            names.setdefault(flag.code, []).append(name)
    return [
        f"Flagged as {code}, and scored all the same: {', '.join(images)}."
        for code, images in names.items()
    ]
