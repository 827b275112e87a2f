"""Other tools' classes: named in one column, or made up of the markers that several columns give."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.objects import TEXT, Objects, measurement_names
from qpmihc.core.progress import say
from qpmihc.core.tables import plain_name, present, refuse_rows
from qpmihc.inputs.conventions import CLASS, MARKER_COLUMN, MAYBE_CLASS, NUCLEAR_DYE
from qpmihc.qupath.rows import class_of

_POSITIVE = re.compile(r"1([.,]0+)?|true|y|yes|pos|positive|\+", re.IGNORECASE)
_NEGATIVE = re.compile(
    r"0([.,]0+)?|false|n|no|.*neg(ative)?|[^+]*[-−]|others?|none|#?n/?a|null|", re.IGNORECASE
)
_YES_OR_NO = r"[01]([.,]0+)?|true|false|yes|no"
_UNCLEAR = re.compile(r"[-+.,\de?]+", re.IGNORECASE)
_NO_CLASS = ("#N/A", "N/A", "NA", "NaN", "nan", "null")
_SHAPES = ("Feature", "Polygon", "Point", "annotation", "detection", "cell", "tile")
"""A `type` that holds these is no class."""
_MOST_CLASSES = 40


def find_class_columns(table: pd.DataFrame, last_resort: tuple[str, ...] = ()) -> list[str]:
    """The column of classes, or else the markers' columns without the nuclear dye's. Empty if there are none."""
    named = present(table, CLASS)
    markers = [column for column in table if MARKER_COLUMN.fullmatch(column)]
    if named and (not markers or (table[named[0]] != "").any(axis=None)):
        return named[:1]
    dyes = [column for column in markers if NUCLEAR_DYE.fullmatch(plain_name(_marker_name(column)))]
    if len(dyes) < len(markers):
        if dyes:
            say(f"Taken for a nuclear dye, and so for no marker: {', '.join(dyes)}.")
        return [column for column in markers if column not in dyes]
    others = present(table, (*MAYBE_CLASS, *last_resort))
    return [column for column in others if holds_class_names(table[column])][:1]


def named_column(header: Iterable[str], name: str, option: str, source: Path | str) -> str:
    """The column that the user named with an option, as the header spells it."""
    header = list(header)
    if found := present(header, [name]):
        return found[0]
    raise InputError(
        f"{option}: {source} has no column {name!r}. Found: {', '.join(header)[:200]}."
    )


def with_named_classes(objects: Objects) -> Objects:
    """Objects that have no class take it from a property such as `label` or `cell_type`, if there is one."""
    unclassed = objects["class"].isna() & objects["source"].isna()
    for name in (
        present(measurement_names(objects), (*CLASS, *MAYBE_CLASS)) if unclassed.any() else ()
    ):
        texts = objects.loc[unclassed, name]
        if texts.dtype != float and holds_class_names(texts) and not texts.isin(_SHAPES).any():
            classes = texts.map({text: _one_class(str(text)) for text in texts.dropna().unique()})
            return objects.assign(**{"class": objects["class"].fillna(classes.astype(TEXT))})
    return objects


def classes_from(objects: Objects, names: Sequence[str], source: str) -> pd.Series:
    """Each object's class from the properties or measurements that --class-column names."""
    header = [*measurement_names(objects), "name", "class"]
    if not present(header, ["classification"]):
        names = ["class" if plain_name(name) == "classification" else name for name in names]
    columns = list(
        dict.fromkeys(named_column(header, name, "--class-column", source) for name in names)
    )
    texts = {name: objects[name].astype(TEXT).fillna("").str.removesuffix(".0") for name in columns}
    table = pd.DataFrame(texts).set_axis(range(1, len(objects) + 1))
    return read_classes(table, columns, Path(source)).astype(TEXT).set_axis(objects.index)


def holds_class_names(column: pd.Series) -> bool:
    """Whether a column holds a few words, and not numbers or each object's own name."""
    words = {value for value in column if isinstance(value, str) and value}
    has_letters = any(re.search(r"[^\W\d]", word) for word in words)
    are_numbered = len(words) > 2 and len({re.sub(r"\d+", "", word) for word in words}) == 1
    is_one_each = are_numbered and len(words) == column.count()
    return has_letters and len(words) <= _MOST_CLASSES and not is_one_each


def read_classes(table: pd.DataFrame, columns: list[str], path: Path) -> pd.Series:
    """Each row's class, from columns of text.

    One column holds the class. Several each say whether a cell has a marker, and give classes
    such as `CD3: CD8`.
    """
    first = columns[0]
    are_markers = len(columns) > 1 or (
        MARKER_COLUMN.fullmatch(first) and table[first].str.fullmatch(_YES_OR_NO, case=False).all()
    )
    if are_markers:
        for column in columns:
            _refuse_unclear(table[column], path)
    kind_of_row = table.groupby(columns, sort=False).ngroup().to_numpy()
    kinds = table[columns].drop_duplicates().to_dict("records")
    names = [_joined_markers(kind) if are_markers else _one_class(kind[first]) for kind in kinds]
    return pd.Series(_one_spelling(names, np.bincount(kind_of_row))[kind_of_row])


def _one_spelling(names: list[str | None], counts: NDArray[np.intp]) -> NDArray[np.object_]:
    """`TUMOR` among `Tumor` was typed by hand, and takes the commonest spelling."""
    keys = [name and unicodedata.normalize("NFKC", name).casefold() for name in names]
    commonest = {keys[at]: names[at] for at in np.argsort(counts, kind="stable")}
    return np.array([commonest[key] for key in keys], object)


def _refuse_unclear(column: pd.Series, path: Path) -> None:
    unclear = [
        value for value in column.unique() if _UNCLEAR.fullmatch(value) and _has(value) is None
    ]
    refuse_rows(
        column, column.isin(unclear), path, "is neither positive nor negative. Write 1 or 0"
    )


def _one_class(text: str) -> str | None:
    return None if text in _NO_CLASS else class_of(text)


def _joined_markers(cell: dict[str, str]) -> str:
    found = []
    for column, value in cell.items():
        if has := _has(value):
            found.append(_marker_name(column))
        elif has is None:
            found.append(value)
    return class_of(found) or "Negative"


def _marker_name(column: str) -> str:
    """`CD8` for `CD8 Positive Classification`, and `CD8 Opal 520` for R's `CD8..Opal.520..Positive`."""
    match = MARKER_COLUMN.fullmatch(column)
    if match is None:
        return column
    name = match["inform"] or match["halo"]
    return name if " " in column else " ".join(name.replace(".", " ").split())


def _has(value: str) -> bool | None:
    """Whether a cell has its column's marker; None for a value that is a name itself, such as `CD3+` or `Tumor`."""
    if _POSITIVE.fullmatch(value):
        return True
    return False if _NEGATIVE.fullmatch(value) else None
