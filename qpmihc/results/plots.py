"""Which charts the report has: a case's, the cohort's, and those of a comparison."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import pandas as pd

from qpmihc.core.classes import distinct_colors
from qpmihc.results.charts import Axis, Chart, Series, format_number, strip_chart
from qpmihc.results.cohort import Case
from qpmihc.results.headline import Measure
from qpmihc.results.statistics import Row, Summary
from qpmihc.results.tallies import TallyHeader

_FEWEST_EXPECTED = 5
"""An enrichment is not drawn where chance would put fewer cells in the band."""


def case_charts(summary: Summary, header: TallyHeader) -> Iterator[Chart]:
    colors, target = {one.name: one.color for one in header.classes}, header.target
    lines = [
        Series(name, colors[name], curve.radii_um, [100 * share for share in curve.shares])
        for name, curve in summary.cumulative.items()
    ]
    if not lines:
        return
    x = Axis.spanning(f"Distance to {target or 'its own class'} (µm)", 0, lines[0].x[-1])
    yield Chart("Cells within each distance", x, Axis.spanning("% of cells", 0, 100), lines)
    closed = [row for row in summary.bands if math.isfinite(row["to_um"] - row["from_um"])]
    if not closed:
        return
    low, high = closed[0]["from_um"], closed[-1]["to_um"]
    title = f"µm from {target} (below 0 is inside)" if low < 0 else f"µm from {target}"
    x = Axis.spanning(title, low, high).cut_to(low, high)
    counts = _profiles(closed, colors, lambda row: row["count"])
    no_cells = f"No cell lies between {low:g} and {high:g} µm from {target}."
    yield Chart(
        "Cells in each band", x, Axis.from_zero("Cells", counts, 5), counts, if_empty=no_cells
    )
    ratios = _profiles(closed, colors, _steady_enrichment)
    note = f"A band is drawn only where chance would put {_FEWEST_EXPECTED} or more of a class's cells in it."
    y = Axis.from_zero("Observed ÷ expected", ratios, 2)
    yield Chart(
        "Enrichment in each band",
        x,
        y,
        ratios,
        level=1,
        note=note,
        if_empty=note if counts else no_cells,
    )


def _steady_enrichment(row: Row) -> float:
    return row["enrichment"] if row["expected_count"] >= _FEWEST_EXPECTED else math.nan


def _profiles(
    bands: list[Row], colors: dict[str, str], value: Callable[[Row], float]
) -> list[Series]:
    profiles = []
    for name, color in colors.items():
        rows = [row for row in bands if row["class"] == name]
        values = [value(row) for row in rows]
        if any(row["count"] > 0 for row in rows) and any(map(math.isfinite, values)):
            profiles.append(
                Series(name, color, [(row["from_um"] + row["to_um"]) / 2 for row in rows], values)
            )
    return profiles


def cohort_charts(
    cases: Sequence[Case], region_class: str, header: TallyHeader, shares_of: str
) -> Iterator[Chart]:
    """One dot a case, in a column for each class. `shares_of` names the shares' denominator."""
    summaries = {
        case.name: case.summaries[region_class] for case in cases if region_class in case.summaries
    }
    composition = [
        (case, row["class"], row) for case, one in summaries.items() for row in one.composition
    ]
    to_target = [
        (case, row["from_class"], row)
        for case, one in summaries.items()
        for row in one.distances
        if row["to_class"] == header.target
    ]
    for title, unit, rows, statistic, factor in (
        ("Density", "Cells a mm²", composition, "density_per_mm2", 1),
        (f"Share of {shares_of}", "%", composition, "share", 100),
        (f"Median distance to {header.target}", "µm", to_target, "median_um", 1),
    ):
        columns = [
            _dots(
                one.name,
                one.color,
                {case: row[statistic] * factor for case, name, row in rows if name == one.name},
            )
            for one in header.cell_classes
        ]
        if columns := [column for column in columns if column.y]:
            yield strip_chart(title, unit, columns)


def comparison_chart(measure: Measure, groups: Mapping[str, pd.Series]) -> Chart:
    """One dot a case, in a column for each group."""
    unit, factor = ("%", 100) if measure.column.unit == "fraction" else (measure.column.unit, 1)
    columns = [
        _dots(name, color, (values * factor).to_dict())._replace(key=f"{name} (n = {len(values)})")
        for (name, values), color in zip(groups.items(), distinct_colors(), strict=False)
    ]
    return strip_chart(measure.title, unit, columns)


def _dots(name: str, color: str, by_case: Mapping) -> Series:
    known = {case: value for case, value in by_case.items() if math.isfinite(value)}
    labels = [f"{case}: {format_number(value)}" for case, value in known.items()]
    return Series(name, color, [], list(known.values()), labels)
