"""How an action ends: what was done, what is doubtful and what failed, for the closing box and for the panel."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from pathlib import Path
from typing import Any

from qpmihc.core.classes import CD3, CD3_ONLY
from qpmihc.core.scoring import NEGATIVE, POSITIVE, is_classed_by_grade
from qpmihc.results.cohort import Case, Doubt, name_images, pool_cases
from qpmihc.results.export import up_to_date
from qpmihc.results.methods import class_notes
from qpmihc.results.record import Record
from qpmihc.results.store import read_info

LAST_RUN = "work/qupath-arguments.json"
"""In a result folder, the choices of its last run from QuPath, with which the slider runs it again."""


@dataclass(frozen=True)
class Notice:
    """A flag, in a pathologist's words."""

    text: str
    withholds: bool
    accept: str | None
    """What accepts it, if it withholds a number and can be accepted."""


@dataclass
class Outcome:
    lines: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    where: list[str] = field(default_factory=list)
    """The last lines, on where to look."""
    panel: dict[str, Any] = field(default_factory=dict)
    """What only `groovy/shared/Panel.groovy` shows."""

    @property
    def text(self) -> str:
        return "\n".join(
            [*self.failures, *self.lines, *(notice.text for notice in self.notices), *self.where]
        )

    def reworded(self, reword: Callable[[str], str]) -> "Outcome":
        notices = [replace(notice, text=reword(notice.text)) for notice in self.notices]
        return replace(
            self,
            lines=[*map(reword, self.lines)],
            notices=notices,
            failures=[*map(reword, self.failures)],
        )

    def note_result(self, folder: Path, is_current: bool) -> None:
        """Add an image's flags and, if it is the one on screen, its numbers."""
        info = read_info(folder)
        (image,) = name_images([(folder, info, up_to_date(folder))])
        cases = pool_cases([image], ())
        doubts = dict.fromkeys((doubt, case.name) for case in cases for doubt in case.doubts)
        self.notices += dict.fromkeys(_notice(doubt, case) for doubt, case in doubts)
        if not is_current:
            return
        notes = list(class_notes(image))
        if info.t_cells:
            notes.append(f"In QuPath, {CD3_ONLY} is the class {CD3}.")
        if notes:
            self.lines.append(" ".join(notes))
        self.panel["classes"] = (
            [] if info.is_imported else [one.name for one in info.classes if one.kind == "cells"]
        )
        self.panel["accepted"] = info.accepted
        self.panel["counts"] = (
            _counts(cases[0], info.counts_stained_cells_only) if len(cases) == 1 else []
        )
        if info.scoring and is_classed_by_grade(info.classes):
            self.panel["scoring"] = info.scoring.model_dump() | {"classes": [NEGATIVE, POSITIVE]}

    def note_tables(self, out: Path, record: Record, image_count: int) -> None:
        held = f"The tables hold {len(record.having('done'))} of the {image_count} images"
        self.where = [f"{held}: {out / 'cases.csv'}", f"Report: {out / 'report.html'}"]
        self.panel |= {"results": str(out), "held": f"{held}."}
        if (out / LAST_RUN).exists():
            self.panel["again"] = [
                *json.loads((out / LAST_RUN).read_bytes()),
                f"out={out}",
                "scope=again",
            ]


def _notice(doubt: Doubt, case: str) -> Notice:
    subject = doubt.image or case
    state = "Withheld" if doubt.is_unsettled else "Accepted" if doubt.is_accepted else "Check"
    text = f"{state}, {subject}: {doubt.flag.message} {doubt.remedy}".strip()
    name = case if doubt.flag.cases else subject
    return Notice(text, doubt.is_unsettled, f"{doubt.flag.code}={name}" if doubt.remedy else None)


def _counts(case: Case, of_stained_cells: bool) -> list[dict[str, Any]]:
    """For each class of region, a row of text for each class of object."""
    note = ", as shares of the stained cells" if of_stained_cells else ""
    return [
        {
            "region": region + note,
            "rows": [cells for row in summary.composition for cells in _rows(row)],
        }
        for region, summary in case.summaries.items()
    ]


def _rows(row: dict[str, Any]) -> list[list[str]]:
    if "count" not in row:
        return [
            [
                row["class"],
                _shown(row["area_mm2"], "{:.3f} mm²"),
                _shown(row["area_share"], "{:.1%} of area"),
            ]
        ]
    rows = [[row["class"], _shown(row["count"], "{:,.0f}"), _shown(row["share"], "{:.1%}")]]
    if "h_score" in row and row["class"] != NEGATIVE:
        rows.append(["H-score", _shown(row["h_score"], "{:.0f}"), ""])
    return rows


def _shown(value: float, pattern: str) -> str:
    return "–" if isnan(value) else pattern.format(value)


def joined(outcomes: Sequence[Outcome]) -> Outcome:
    """Those of a batch as one. A message that many images share is said once."""
    located = [outcome for outcome in outcomes if outcome.where] or outcomes
    return Outcome(
        lines=list(dict.fromkeys(line for outcome in outcomes for line in outcome.lines)),
        notices=list(dict.fromkeys(notice for outcome in outcomes for notice in outcome.notices)),
        failures=list(
            dict.fromkeys(failure for outcome in outcomes for failure in outcome.failures)
        ),
        where=located[-1].where,
        panel=located[-1].panel,
    )
