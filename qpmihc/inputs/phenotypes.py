"""A cell table's classes: named in one column, or made up of the markers that several columns give."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from qpmihc.core.tables import refuse_rows
from qpmihc.qupath.rows import class_name

MARKER_COLUMN = re.compile(
    r"Phenotype[- ](?!confidence)(.+)|(?!DAPI|Hoechst)(.+?) Positive(?: Classification)?", re.IGNORECASE
)
_POSITIVE = re.compile(r"1([.,]0+)?|true|y|yes|pos|positive|\+", re.IGNORECASE)
_NEGATIVE = re.compile(r"0([.,]0+)?|false|n|no|.*neg(ative)?|[^+]*[-−]|others?|none|#?n/?a|null|", re.IGNORECASE)
_UNCLEAR = re.compile(r"[-+.,\de?]+", re.IGNORECASE)


def read_classes(table: pd.DataFrame, columns: list[str], path: Path) -> pd.Series:
    """One column holds the class. Several each say whether a cell has a marker, and give classes such as `CD3: CD8`."""
    is_marker = len(columns) > 1 or (table[columns[0]].isin(["0", "1"]).all() and MARKER_COLUMN.fullmatch(columns[0]))
    for column in columns if is_marker else ():
        unclear = [value for value in table[column].unique() if _UNCLEAR.fullmatch(value) and _has(value) is None]
        refuse_rows(table[column], table[column].isin(unclear), path, "is neither positive nor negative. Write 1 or 0")
    group = table.groupby(columns, sort=False).ngroup().to_numpy()
    kinds = table[columns].drop_duplicates().to_dict("records")
    names = [_markers(kind) if is_marker else _one_class(kind[columns[0]]) for kind in kinds]
    return pd.Series(np.array(names, object)[group])


def _one_class(text: str) -> str | None:
    return None if text in ("#N/A", "NA", "null") else class_name(text.split(":"))


def _markers(cell: dict[str, str]) -> str:
    found = []
    for column, value in cell.items():
        if has := _has(value):
            found.append(((match := MARKER_COLUMN.fullmatch(column)) and (match[1] or match[2])) or column)
        elif has is None:
            found.append(value)
    return class_name(found) or "Negative"


def _has(value: str) -> bool | None:
    """Whether a cell has its column's marker; None for a value that is a name itself, such as `CD3+` or `Tumor`."""
    return True if _POSITIVE.fullmatch(value) else False if _NEGATIVE.fullmatch(value) else None
