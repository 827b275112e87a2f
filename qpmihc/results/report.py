"""`report.html`: the main results, any comparison, each case, and the methods. It needs no other file or network."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from qpmihc.core.files import atomic
from qpmihc.results import charts
from qpmihc.results.charts import format_number
from qpmihc.results.checks import featured_class
from qpmihc.results.cohort import Case, Doubt, MeasuredImage
from qpmihc.results.columns import Table
from qpmihc.results.compare import Comparison
from qpmihc.results.cutoff import histogram
from qpmihc.results.headline import Measure
from qpmihc.results.methods import class_notes, methods_text
from qpmihc.results.pictures import Picture, read_pictures
from qpmihc.results.plots import case_charts, cohort_charts, comparison_chart

_NEARLY_ALL = 0.8
_OPEN_CASES = 10
"""In a larger cohort, the cases start folded."""
_PICTURED_IMAGES = 1000
"""Shared out among the cases. Flagged images are always pictured."""
_FEWEST_PICTURED, _MOST_PICTURED = 1, 6
_COLUMNS_ON_A_PAGE, _MAIN_COLUMNS_ON_A_PAGE = 9, 12


class _CaseView(NamedTuple):
    case: Case
    number: int
    to_check: list[str]
    """The codes of its doubts, without those that are accepted or that every case has."""
    main_values: dict[Measure, float]

    @property
    def names(self) -> str:
        """What the search box looks in."""
        images = [image.name for image in self.case.images] + [
            failure.image for failure in self.case.failures
        ]
        return "\n".join([self.case.name, *images])


def write_report(
    path: Path,
    cases: Sequence[Case],
    table: Table,
    measures: Sequence[Measure],
    comparison: Comparison | None,
) -> None:
    """`table` is that of the cases, and `measures` are its columns that lead the report."""
    images = list(dict.fromkeys(image for case in cases for image in case.images))
    header = images[0].header if images else None
    common = _common_doubts(cases)
    pictured = min(max(_PICTURED_IMAGES // max(len(cases), 1), _FEWEST_PICTURED), _MOST_PICTURED)
    page = (
        _environment()
        .get_template("report.html")
        .stream(
            name=path.absolute().parent.name,
            cases=cases,
            views=list(_views(cases, table, measures, common)),
            common_doubts=list(common.values()),
            images=images,
            header=header,
            measures=measures,
            comparison=comparison,
            colors={one.name: one.color for one in header.classes} if header else {},
            featured=featured_class([one.name for one in header.cell_classes] or [""])
            if header
            else "",
            region_classes=sorted({name for case in cases for name in case.summaries}),
            start_open=len(cases) <= _OPEN_CASES,
            notes=list(class_notes(images[0])) if images else [],
            methods=methods_text(cases, comparison) if images else "",
            pictures_of=partial(_pictures, most=pictured),
            case_charts=case_charts,
            histogram=histogram,
            cohort_charts=cohort_charts,
            comparison_chart=comparison_chart,
        )
    )
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(page)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("qpmihc.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_number, "percent": _percent, "in_pages": _in_pages}
    environment.filters |= {
        "as_measure": _as_measure,
        "p_value": _p_value,
        "main_pages": _main_pages,
    }
    environment.globals |= {"frame": charts}
    return environment


def _common_doubts(cases: Sequence[Case]) -> dict[str, list[Doubt]]:
    """The flags that do not tell one case from the others, with an example from each case that has them.

    They are those of every case, and the mere notes of nearly every case.
    """
    measured = [case for case in cases if case.images]
    by_code = defaultdict(list)
    for case in measured:
        for code, doubt in {
            doubt.flag.code: doubt for doubt in case.doubts if not doubt.is_accepted
        }.items():
            by_code[code].append(doubt)
    return {
        code: doubts
        for code, doubts in by_code.items()
        if len(doubts) > 1
        and len(doubts) >= len(measured) * (1 if doubts[0].flag.withholds else _NEARLY_ALL)
    }


def _views(
    cases: Sequence[Case], table: Table, measures: Sequence[Measure], common: Collection[str]
) -> Iterator[_CaseView]:
    values = table.frame.iloc[
        :, [table.columns.index(measure.column) for measure in measures]
    ].to_numpy(float)
    for at, case in enumerate(cases):
        codes = [
            doubt.flag.code
            for doubt in case.doubts
            if not doubt.is_accepted and doubt.flag.code not in common
        ]
        codes += ["skipped_image" for failure in case.failures if failure.skipped]
        yield _CaseView(
            case,
            at + 1,
            list(dict.fromkeys(codes)),
            dict(zip(measures, values[at].tolist(), strict=True)),
        )


def _pictures(view: _CaseView, most: int) -> list[tuple[MeasuredImage, list[Picture]]]:
    case = view.case
    flagged = {
        doubt.image
        for doubt in case.doubts
        if doubt.flag.withholds or doubt.flag.code in view.to_check
    }
    shown = sorted(case.images, key=lambda image: image.name not in flagged)[
        : max(most, len(flagged))
    ]
    return [
        (image, [one for one in read_pictures(image.folder) if one.case in ("", case.name)])
        for image in shown
    ]


def _in_pages(columns: Sequence) -> list[Sequence]:
    """A wide table's columns, in as few equal parts as fit across a printed page."""
    columns = list(columns)
    size = math.ceil(len(columns) / (math.ceil(len(columns) / _COLUMNS_ON_A_PAGE) or 1)) or 1
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def _main_pages(measures: Iterable[Measure]) -> list[list[list[Measure]]]:
    """The main measures in tables that fit across a page, each with the classes of a statistic side by side."""
    pages: list[list[list[Measure]]] = []
    for _, alike in groupby(measures, key=lambda measure: measure.what):
        for group in _in_pages(list(alike)):
            if not pages or sum(map(len, pages[-1])) + len(group) > _MAIN_COLUMNS_ON_A_PAGE:
                pages.append([])
            pages[-1].append(list(group))
    return pages


def _percent(share: float) -> str:
    if not math.isfinite(share):
        return "–"
    return f"{share:.2%}" if 0 < abs(share) < 0.001 else f"{share:.1%}"


def _as_measure(value: float, measure: Measure) -> str:
    return _percent(value) if measure.column.unit == "fraction" else format_number(value)


def _p_value(p: float) -> str:
    if not math.isfinite(p):
        return "–"
    return "< 0.001" if p < 0.001 else f"{p:.3f}"
