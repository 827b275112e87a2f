"""`report.html`: each case, the cohort side by side, and the methods. It needs no other file and no network."""

import math
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from qpmihc.core.files import atomic
from qpmihc.results import charts
from qpmihc.results.charts import Axis, Chart, Series, strip_chart
from qpmihc.results.checks import featured_class
from qpmihc.results.pictures import Picture, read_pictures
from qpmihc.results.statistics import Row, Summary
from qpmihc.results.tables import Case, MeasuredImage
from qpmihc.results.tallies import TallyHeader

_OPEN_CASES = 10
"""In a larger cohort, the cases start folded."""
_PICTURED_IMAGES = 1000
"""Shared out among the cases, flagged images first."""
_FEWEST_PICTURED, _MOST_PICTURED = 1, 6
_FEWEST_EXPECTED = 5
"""An enrichment is not drawn where chance would put fewer cells in the band."""


def write_report(cases: Sequence[Case], path: Path) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    images = list(dict.fromkeys(image for case in cases for image in case.images))
    header = images[0].header if images else None
    pictured = min(max(_PICTURED_IMAGES // max(len(cases), 1), _FEWEST_PICTURED), _MOST_PICTURED)
    environment = Environment(
        loader=PackageLoader("qpmihc.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "percent": _percent}
    environment.globals |= {"frame": charts}
    page = environment.get_template("report.html").stream(
        cases=cases,
        images=images,
        header=header,
        colors={one.name: one.color for one in header.classes} if header else {},
        featured=featured_class([one.name for one in header.cell_classes] or [""]) if header else "",
        region_classes=sorted({name for case in cases for name in case.summaries}),
        start_open=len(cases) <= _OPEN_CASES,
        pictures_of=lambda case: _pictures(case, pictured),
        charts_of=_case_charts,
        cohort_charts=_cohort_charts,
        version=version("qpmihc"),
        name=path.absolute().parent.name,
    )
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(page)


def _pictures(case: Case, most: int) -> list[tuple[MeasuredImage, list[Picture]]]:
    shown = sorted(case.images, key=lambda image: (not image.is_excluded, not image.flags))[:most]
    return [(image, [one for one in read_pictures(image.folder) if one.case in ("", case.name)]) for image in shown]


def _case_charts(summary: Summary, header: TallyHeader) -> Iterator[Chart]:
    colors, target = {one.name: one.color for one in header.classes}, header.target
    lines = [
        Series(name, colors[name], radii, [100 * share for share in shares])
        for name, (radii, shares) in summary.cumulative.items()
    ]
    if lines:
        x = Axis.spanning(
            f"Distance to {target} (µm)" if target else "Distance to its own class (µm)", 0, lines[0].x[-1]
        )
        yield Chart("Cells within each distance", x, Axis.spanning("% of cells", 0, 100), lines)
    closed = [row for row in summary.bands if math.isfinite(row["to_um"] - row["from_um"])]
    if lines and closed:
        limits = closed[0]["from_um"], closed[-1]["to_um"]
        x = Axis.spanning(f"µm from {target}{' (below 0 is inside)' * (limits[0] < 0)}", *limits).cut_to(*limits)
        counts = _profiles(closed, colors, lambda row: row["count"])
        yield Chart("Cells in each band", x, Axis.from_zero("Cells", counts, 5), counts)
        ratios = _profiles(closed, colors, _steady_enrichment)
        yield Chart("Enrichment in each band", x, Axis.from_zero("Observed ÷ expected", ratios, 2), ratios, level=1)


def _steady_enrichment(row: Row) -> float:
    return row["enrichment"] if row["expected_count"] >= _FEWEST_EXPECTED else math.nan


def _profiles(bands: list[Row], colors: dict[str, str], value: Callable[[Row], float]) -> list[Series]:
    by_class = {name: [row for row in bands if row["class"] == name] for name in colors}
    return [
        Series(name, colors[name], [(row["from_um"] + row["to_um"]) / 2 for row in rows], list(map(value, rows)))
        for name, rows in by_class.items()
        if any(row["count"] > 0 for row in rows)
    ]


def _cohort_charts(cases: Sequence[Case], region_class: str, header: TallyHeader) -> Iterator[Chart]:
    summaries = {case.name: case.summaries[region_class] for case in cases if region_class in case.summaries}
    composition = [(case, row["class"], row) for case, one in summaries.items() for row in one.composition]
    to_target = [
        (case, row["from_class"], row)
        for case, one in summaries.items()
        for row in one.distances
        if row["to_class"] == header.target
    ]
    for title, unit, rows, statistic, factor in (
        ("Density", "Cells a mm²", composition, "density_per_mm2", 1),
        ("Share of the cells", "%", composition, "share", 100),
        (f"Median distance to {header.target}", "µm", to_target, "median_um", 1),
    ):
        columns = []
        for one in header.cell_classes:
            values = ((row[statistic] * factor, case) for case, name, row in rows if name == one.name)
            if found := sorted(value for value in values if math.isfinite(value[0])):
                labels = [f"{case}: {_number(value)}" for value, case in found]
                columns.append(Series(one.name, one.color, [], [value for value, _ in found], labels))
        if columns:
            yield strip_chart(title, unit, columns)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 or value == round(value) else f"{value:.3g}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if math.isfinite(share) else "–"
