"""The tables of a result: its summaries, laid out in rows and named columns."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from qpmihc.results.cohort import Case, MeasuredImage, Summaries
from qpmihc.results.columns import Column, Table, dictionary
from qpmihc.results.statistics import Row, Summary
from qpmihc.results.store import Failure
from qpmihc.results.tallies import RegionLabel, TallyHeader

LONG_TABLES = ("distances", "bands", "curves", "tests", "fragments")
TABLES = ("summary", "comparisons", "cases", "images", "regions", *LONG_TABLES, "columns")
"""In the workbook's order."""

_ALWAYS_WRITTEN = ("distances", "bands")
_ONLY_IN_LONG_TABLES = (
    "object_count",
    "measured_count",
    "target_area_share",
    "lower_quartile_um",
    "upper_quartile_um",
)
_MOST_REASONS = 3
_WideRow = dict[Column, object]


def make_tables(cases: Sequence[Case], failures: Sequence[Failure]) -> dict[str, Table]:
    """The three wide tables, and each long one that has something to say."""
    images = list(dict.fromkeys(image for case in cases for image in case.images))
    tables = {
        "cases": _wide_table([_case_row(case) for case in cases]),
        "images": _wide_table([*map(_image_row, images), *map(_failed_row, failures)]),
        "regions": _wide_table(
            [_region_row(image, *region) for image in images for region in image.regions]
        ),
    }
    for name in LONG_TABLES:
        rows = list(_long_rows(name, cases))
        if rows or name in _ALWAYS_WRITTEN:
            tables[name] = Table.of_rows(rows or {"level": [], "case": []})
    return tables


def as_frames(tables: dict[str, Table]) -> dict[str, pd.DataFrame]:
    """The tables in the workbook's order, and last the dictionary of their columns."""
    ordered = {name: tables[name] for name in TABLES if name in tables}
    return {name: table.frame for name, table in ordered.items()} | {"columns": dictionary(ordered)}


def _case_row(case: Case) -> _WideRow:
    pooled = case.pooled_images
    row = {
        "case": case.name,
        "image_count": len(pooled),
        "images": "; ".join(image.name for image in pooled),
        "excluded_images": "; ".join(image.name for image in case.images if image not in pooled),
        "failed_images": "; ".join(
            failure.image for failure in case.failures if not failure.skipped
        ),
        "skipped_images": "; ".join(failure.image for failure in case.failures if failure.skipped),
        "flags": _joined(doubt.flag.code for doubt in case.doubts),
        "withheld": _reasons(case),
        "accepted": _joined(doubt.flag.code for doubt in case.doubts if doubt.is_accepted),
        **_provenance(case.images),
    }
    measured = (
        _measurements(case.summaries, case.images[0].header, everything=True) if case.images else {}
    )
    return _labels(row, case.metadata) | measured


def _reasons(case: Case) -> str:
    """The first few reasons, which is as much as a spreadsheet's cell can show."""
    reasons = [str(doubt) for doubt in case.withheld[:_MOST_REASONS]]
    if more := case.withheld[_MOST_REASONS:]:
        reasons.append(
            f"The report has {len(more)} more: {_joined(doubt.flag.code for doubt in more)}."
        )
    return " ".join(reasons)


def _image_row(image: MeasuredImage) -> _WideRow:
    flags = image.flags
    row = {
        "case": "; ".join(image.cases),
        "image": image.name,
        "folder": image.folder.name,
        "status": "excluded" if image.is_excluded else "done",
        "message": " ".join(flag.message for flag in flags),
        "flags": _joined(flag.code for flag in flags),
        **_provenance([image]),
        "pixel_width_um": image.info.pixel_size_um[0],
        "pixel_height_um": image.info.pixel_size_um[1],
    }
    return _labels(row, [image.info.metadata]) | _measurements(image.summaries, image.header)


def _failed_row(failure: Failure) -> _WideRow:
    status = "skipped" if failure.skipped else "failed"
    about = {"case": "; ".join(failure.cases), "image": failure.image}
    return _labels({**about, "status": status, "message": failure.reason}, [])


def _region_row(image: MeasuredImage, label: RegionLabel, summary: Summary) -> _WideRow:
    row = {
        "case": label.case,
        "image": image.name,
        "region_class": label.region_class,
        "region": label.name,
        "region_id": label.region_id,
        "region_type": label.object_type,
        "excluded": int(image.is_left_out_of(label.case)),
        "flags": _joined(doubt.flag.code for doubt in image.doubts(label.case)),
    }
    return _labels(row, [image.info.metadata | label.metadata]) | _measurements(
        {"": summary}, image.header
    )


def _long_rows(table: str, cases: Sequence[Case]) -> Iterator[Row]:
    def rows(about: Row, summaries: Summaries, excluded: bool = False) -> Iterator[Row]:
        for region_class, summary in summaries.items():
            for row in getattr(summary, table):
                yield {**about, "region_class": region_class, **row, "excluded": int(excluded)}

    done = set()
    for case in cases:
        for image in case.images:
            if image not in done:
                about = {"level": "image", "case": "; ".join(image.cases), "image": image.name}
                yield from rows(about, image.summaries, image.is_excluded)
                done.add(image)
        if table != "fragments":
            yield from rows({"level": "case", "case": case.name, "image": ""}, case.summaries)


def _provenance(images: Sequence[MeasuredImage]) -> Row:
    row: Row = {
        "model": _joined(image.info.model for image in images),
        "model_hash": _joined(image.info.model_hash for image in images),
        "denominator": _joined(image.info.shares_of for image in images),
    }
    redrawn = ["redrawn"] if any(image.info.compartments for image in images) else []
    for kind in ("reclassified", "deleted", "added", *redrawn) if images else ():
        row[f"{kind}_count"] = sum(image.header.corrected.get(kind, 0) for image in images)
    return row


def _labels(row: Row, metadata: Sequence[dict[str, str]]) -> _WideRow:
    keys = dict.fromkeys(key for entries in metadata for key in entries)
    carried = {
        Column("metadata", (key,)): _joined(entries.get(key, "") for entries in metadata)
        for key in keys
    }
    return {Column(name): value for name, value in row.items()} | carried


def _measurements(summaries: Summaries, header: TallyHeader, everything: bool = False) -> _WideRow:
    return {
        Column(statistic, (region_class, *subject) if region_class else subject): value
        for region_class, summary in summaries.items()
        for subject, row in _subjects(summary, header, everything)
        for statistic, value in row.items()
    }


def _subjects(
    summary: Summary, header: TallyHeader, everything: bool
) -> Iterator[tuple[tuple[str, ...], Row]]:
    """What each group of columns is about, and its statistics. Only a case's row has `everything`."""
    yield (), summary.totals
    for row in summary.composition:
        yield (row["class"],), _without(row, "class")
    for row in summary.sides:
        yield (row["class"], row["zone"], row["target"]), _only(row, "density_per_mm2")
    for row in summary.distances:
        if everything or row["to_class"] == header.target:
            numbers = _without(row, "from_class", "to_class", *_ONLY_IN_LONG_TABLES)
            yield (row["from_class"], "to", row["to_class"]), numbers
    for row in summary.bands if everything else ():
        yield (
            (row["class"], row["target"], row["band"]),
            _only(row, "density_per_mm2", "enrichment"),
        )
    for row in summary.tests if everything else ():
        yield (
            (row["from_class"], row["zone"], row["to_class"]),
            _only(row, "effect_ratio", "p_value"),
        )


def _wide_table(rows: list[_WideRow]) -> Table:
    """Labels come first, then metadata, then measurements."""
    found = dict.fromkeys(column for row in rows for column in row) or {Column("case"): None}
    columns = sorted(found, key=lambda column: column.section)
    values = [[row.get(column) for column in columns] for row in rows]
    return Table(columns, pd.DataFrame(values, columns=_unique_names(columns)))


def _unique_names(columns: Sequence[Column]) -> list[str]:
    """Metadata gives way to any other column, and a class's column (as of one named `cell`) to the region's own."""
    names: dict[Column, str] = {}
    taken: set[str] = set()
    for column in sorted(
        columns, key=lambda column: (column.statistic == "metadata", len(column.subject))
    ):
        name = column.name
        is_metadata = column.statistic == "metadata"
        while name in taken or (is_metadata and name.casefold() in map(str.casefold, taken)):
            name = f"metadata_{name}" if is_metadata else f"class_{name}"
        names[column] = name
        taken.add(name)
    return [names[column] for column in columns]


def _only(row: Row, *names: str) -> Row:
    return {name: row[name] for name in names}


def _without(row: Row, *names: str) -> Row:
    return {name: value for name, value in row.items() if name not in names}


def _joined(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))
