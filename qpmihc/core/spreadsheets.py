"""Tables as CSV and Excel files, in which users' text stays text."""

import math
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from qpmihc.core.files import atomic, write_text

_FORMULA = r"^(?![-+]?[\d.]*$)(?=\s*[=+\-@]|[\t\r])"
_END_OF_ROW = "\r\x1e\n"
"""The writer quotes only the line breaks that its rows end with. The middle sign tells these from a field's."""
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_383


def csv_text(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it. A missing value is left empty."""
    safe = frame.set_axis(_inert(pd.Series(frame.columns, dtype=object)), axis=1)
    for at, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(at, _inert(safe.iloc[:, at].astype(object)))
    text = safe.to_csv(index=False, lineterminator=_END_OF_ROW, float_format="%.8g")
    return str(text).replace(_END_OF_ROW, "\n")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    write_text(path, csv_text(frame))


def write_excel(frames: Mapping[str, pd.DataFrame], path: Path) -> None:
    """A sheet for each table. One that is too large for Excel goes on in further sheets."""
    from xlsxwriter import Workbook

    with (
        atomic(path) as scratch,
        scratch.open("wb") as file,
        Workbook(file, {"constant_memory": True}) as book,
    ):
        bold = book.add_format({"bold": True})
        for name, frame in frames.items():
            pages = product(
                range(0, len(frame) or 1, _SHEET_ROWS),
                range(1, max(frame.shape[1], 2), _SHEET_COLUMNS),
            )
            for number, (top, left) in enumerate(pages):
                columns = [0, *range(left, min(left + _SHEET_COLUMNS, frame.shape[1]))]
                sheet = book.add_worksheet(f"{name} {number + 1}" if number else name)
                _fill(sheet, frame.iloc[top : top + _SHEET_ROWS, columns], bold)


def _fill(sheet: Any, frame: pd.DataFrame, bold: Any) -> None:
    sheet.freeze_panes(1, 1)
    for at, name in enumerate(frame.columns):
        sheet.set_column(at, at, min(max(len(name) + 2, 10), 60))
        sheet.write_string(0, at, name, bold)
    for line, row in enumerate(frame.to_numpy(object).tolist(), 1):
        for at, value in enumerate(row):
            if isinstance(value, int | float) and math.isfinite(value):
                sheet.write_number(line, at, value)
            elif value and not pd.isna(value):
                sheet.write_string(line, at, str(value))


def _inert(values: pd.Series) -> pd.Series:
    texts = pd.Series([value for value in values.unique() if isinstance(value, str)], dtype=object)
    risky = texts[texts.str.contains(_FORMULA)]
    return values.mask(values.isin(risky), "'" + values.astype(str)) if len(risky) else values
