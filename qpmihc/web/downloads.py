"""A case's numbers as a table and as a page to print."""

from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from importlib.metadata import version

import jinja2
import pandas as pd

from qpmihc.web.schema import Case, Member, ModelInfo, Numbers, PrintedCase, Summary

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("qpmihc.web"), autoescape=True)
# Halves go up, as on the screen.
_TEMPLATES.filters["tenths"] = lambda value: Decimal(value).quantize(Decimal("0.1"), ROUND_HALF_UP)


def table(case: Case, summary: Summary, model: ModelInfo) -> pd.DataFrame:
    """One row a snapshot, and a last one for the case."""
    rows = [
        {
            "level": "snapshot",
            "snapshot": numbers.name,
            **_row(numbers, summary, model),
            **_record(member),
        }
        for numbers, member in zip(summary.snapshots, case.snapshots, strict=True)
    ]
    whole_numbers = [
        "corrections",
        "cells",
        *(f"count_{model.labels[name]}" for name in summary.case.counts),
    ]
    frame = pd.DataFrame([*rows, {"level": "case", **_row(summary.case, summary, model)}])
    frame = frame.astype(dict.fromkeys(whole_numbers, "Int64"))
    frame.insert(0, "case", case.name)
    return frame.assign(
        model=summary.model, model_hash=summary.model_hash, denominator=model.denominator
    )


def _row(numbers: Numbers, summary: Summary, model: ModelInfo) -> dict[str, object]:
    low, high = numbers.interval_percent or (None, None)
    labels = model.labels
    return {
        "included": numbers.included,
        "fields": numbers.fields,
        "cells": numbers.cells,
        **{f"count_{labels[name]}": count for name, count in numbers.counts.items()},
        "positive_class": summary.positive and labels[summary.positive],
        "positive_percent": numbers.positive_percent,
        "positive_percent_low": low,
        "positive_percent_high": high,
        **{
            f"against_{position.cutoff_percent:g}_percent": position.verdict
            for position in numbers.positions
        },
        **(_scores(numbers, summary) if model.scoring else {}),
        "tissue_mm2": numbers.tissue_mm2,
        "unreadable_mm2": numbers.unreadable_mm2,
        **{f"per_mm2_{labels[name]}": density for name, density in numbers.per_mm2.items()},
        **{
            f"percent_of_tissue_{labels[name]}": percent
            for name, percent in numbers.percent_of_tissue.items()
        },
        "withheld_by": "; ".join(numbers.withheld_by),
        "accepted_flags": "; ".join(numbers.accepted),
        "notes": " ".join(numbers.notes),
    }


def _scores(numbers: Numbers, summary: Summary) -> dict[str, object]:
    percents = numbers.percent_by_grade or (None, None, None)
    return {
        **{f"percent_{grade}plus": percent for grade, percent in enumerate(percents, 1)},
        "h_score": numbers.h_score,
        **{
            f"threshold_{grade}plus": density
            for grade, density in enumerate(summary.thresholds or (), 1)
        },
    }


def _record(member: Member) -> dict[str, object]:
    size_x, size_y = member.tally.pixel_size_um
    return {"corrections": member.corrections, "pixel_width_um": size_x, "pixel_height_um": size_y}


def printable_page(case: PrintedCase, summary: Summary, model: ModelInfo) -> str:
    """One self-contained HTML page, with the numbers, the notes and the marked pictures."""
    made = f"{datetime.now():%Y-%m-%d %H:%M} by qpmihc {version('qpmihc')}"
    return _TEMPLATES.get_template("printable.html").render(
        case=case, summary=summary, model=model, made=made
    )
