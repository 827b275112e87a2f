"""The dozen columns of `cases.csv` that a study starts from. They lead the report and the workbook."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qpmihc.core.classes import CD3_ONLY, T_CELLS
from qpmihc.results.checks import featured_class
from qpmihc.results.cohort import Case
from qpmihc.results.columns import Column, Table
from qpmihc.results.tallies import TallyHeader

_MOST_MEASURES = 18
"""For each class of region. A statistic is given for all the classes or for none, and the first always is."""
_SCORES = {
    "share": "share",
    "share_low": "share, 95% low",
    "share_high": "share, 95% high",
    "h_score": "H-score",
    "hot_spot_share": "share in the hot spot",
    "hottest_field_share": "share in the hottest field",
    "density_per_mm2": "cells a mm²",
}
_SIDES = ("inside", "outside")
_NO_OUTCOMES = {"tissue_area_mm2", "cell_count", "share_low", "share_high"}


class Measure(NamedTuple):
    column: Column
    of: str
    """The class of objects, if it is about one."""
    what: str
    """The statistic in words, to follow the class's name."""

    @property
    def region_class(self) -> str:
        return self.column.subject[0]

    @property
    def title(self) -> str:
        return f"{self.of}: {self.what}" if self.of else self.what

    @property
    def is_outcome(self) -> bool:
        """Whether it says something of the patient, and not just of how much was looked at."""
        return self.column.statistic not in _NO_OUTCOMES


def main_measures(cases: Sequence[Case], table: Table) -> list[Measure]:
    """`table` is that of the cases."""
    image = next((image for case in cases for image in case.images), None)
    if image is None:
        return []
    measures, present = [], set(table.columns)
    for region_class in sorted({name for case in cases for name in case.summaries}):
        header = image.header
        if (
            image.info.compartments
            and Column("area_share", (region_class, header.target or "")) not in present
        ):
            header = header.model_copy(
                update={"target": None}
            )  # a compartment has cells, and no distances
        chosen = list(_totals(region_class, header))
        for number, group in enumerate(
            _by_statistic(region_class, header, image.info.scores_a_share)
        ):
            group = [measure for measure in group if measure.column in present]
            if number == 0 or len(chosen) + len(group) <= _MOST_MEASURES:
                chosen += group
        measures += chosen
    return measures


def summary_table(table: Table, measures: Sequence[Measure], key: str | None) -> Table:
    """The main measures of each case, after its name and its value for the key that is compared."""
    metadata = (column for column in table.columns if column.statistic == "metadata")
    keys = [
        column for column in metadata if key and column.name.casefold() == key.strip().casefold()
    ]
    wanted = [
        Column("case"),
        *keys,
        *(measure.column for measure in measures),
        Column("flags"),
        Column("withheld"),
    ]
    columns = [column for column in wanted if column in table.columns]
    return Table(columns, table.frame.iloc[:, [table.columns.index(column) for column in columns]])


def _totals(region_class: str, header: TallyHeader) -> Iterator[Measure]:
    yield Measure(Column("tissue_area_mm2", (region_class,)), "", "Tissue, mm²")
    areas = [one.name for one in header.classes if one.kind == "areas"]
    shown = [name for name in areas if name == header.target or not header.cell_classes]
    for name in shown:
        yield Measure(Column("area_share", (region_class, name)), name, "share of the tissue")
    if not shown:
        yield Measure(Column("cell_count", (region_class,)), "", "Cells")


def _by_statistic(
    region_class: str, header: TallyHeader, scores_a_share: bool
) -> Iterator[list[Measure]]:
    """The candidates, the most used first."""
    names, target = [one.name for one in header.cell_classes], header.target
    if T_CELLS in names and CD3_ONLY in names:
        names = [T_CELLS, *(name for name in names if name not in (T_CELLS, CD3_ONLY))]

    def of_each(statistic: str, what: str, *relation: str) -> list[Measure]:
        return [
            Measure(Column(statistic, (region_class, name, *relation)), name, what)
            for name in names
        ]

    is_score = scores_a_share and len(names) == 2
    if is_score:
        name = featured_class(names)
        yield [
            Measure(Column(statistic, (region_class, name)), name, what)
            for statistic, what in _SCORES.items()
        ]
        names = [name]
    elif not header.target_is_area:
        yield of_each("density_per_mm2", "cells a mm²")
        yield of_each("h_score", _SCORES["h_score"])
    if target and header.target_is_area:
        inside, outside = (
            of_each("density_per_mm2", f"cells a mm² {side} {target}", side, target)
            for side in _SIDES
        )
        yield inside + outside
    if target:
        yield of_each("median_um", f"median µm to {target}", "to", target)
    if not (is_score or header.target_is_area) and len(names) > 1:
        yield of_each("share", "share")
