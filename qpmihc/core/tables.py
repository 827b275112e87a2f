"""Delimited text as people and spreadsheets save it."""

import csv
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.objects import TEXT

Column = str | Sequence[str]
"""A column's name, or its usual spellings. The first is the name that it gets."""

_SEPARATORS = "\t;,|"
_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 1_000_000
_TOTALS = ("total", "totals", "sum", "grand total")
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_GROUPED = {mark: rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+" for mark in ".,"}


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_table(
    path: Path, *required: Column, optional: Sequence[Column] = (), keep: Callable[[str], bool] | None = None
) -> pd.DataFrame:
    """Read a table as stripped text, "" where a field is empty, indexed by each row's line in the file.

    The header is the first line that has all the required columns, in any letter case and with any separator.
    Empty rows are dropped. `keep` chooses among the columns that are neither required nor optional.
    """
    with _opened(path) as text:
        header = _find_header(path, text, required)
        names = _respell(header.names, [*required, *optional])
        named = {_spellings(column)[0] for column in [*required, *optional]}
        kept = [at for at, name in enumerate(names) if name in named or (name and (keep is None or keep(name)))]
        columns = pd.Index([names[at] for at in kept])
        if columns.has_duplicates:
            raise InputError(f"{path} has two columns named {columns[columns.duplicated()][0]!r}. Rename one.")
        rows = {line: [fields[at] for at in kept] for line, fields in _rows(path, text, header)}
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), dtype=int), columns=columns, dtype=TEXT)
    return pd.DataFrame({name: table[name].str.replace("\xa0", " ").str.strip() for name in columns}, index=table.index)


def column_names(path: Path, *required: Column) -> list[str]:
    """The header as it is spelled in the file, without reading the rows."""
    with _opened(path) as text:
        return _find_header(path, text, required).names


def numbers(table: pd.DataFrame, column: str, path: Path, allow_empty: bool = False) -> NDArray[np.float64]:
    """A column of `read_table` as finite numbers, with decimal points or commas. Empty fields may become NaN."""
    text = table[column].str.replace("−", "-").str.replace("\\b[ \u202f'](\\d{3})", r"\1", regex=True)
    empty = text.str.lower().isin(_NO_NUMBER).to_numpy()
    if text.str.contains(",", regex=False).any() or _may_have_thousands_points(text, table):
        text = _with_decimal_points(text, path)
    values = pd.to_numeric(text.astype(object).mask(empty), errors="coerce").to_numpy(float)
    refuse_rows(table[column], ~np.isfinite(values) & ~(empty & allow_empty), path, "is not a number. Correct it")
    return values


def refuse_rows(column: pd.Series, bad: NDArray[np.bool_] | pd.Series, path: Path, complaint: str) -> None:
    """Raise an error that names the first bad row of a column of `read_table`, if there is one."""
    if bad.any():
        line = column.index[np.argmax(bad)]
        raise InputError(f"{path}, line {line}: {column.name} {column[line][:80]!r} {complaint}.")


def _may_have_thousands_points(text: pd.Series, table: pd.DataFrame) -> bool:
    """Whether each point in a column is like that of `1.234`, in a table that has decimal commas elsewhere."""
    dotted = text[text.str.contains(".", regex=False)]
    if dotted.empty or not dotted.str.fullmatch(_GROUPED["."]).all():
        return False
    return any(table[name].str.fullmatch(r"[-+]?[\d.]+,\d+").any() for name in table if table[name].dtype == TEXT)


def _with_decimal_points(text: pd.Series, path: Path) -> pd.Series:
    """`1,234` alone could be either; the rest of its column says which mark is the decimal one."""
    grouped = {mark: text.str.fullmatch(_GROUPED[mark]) for mark in ".,"}
    decimal = {mark: text.str.contains(rf"\{mark}[^.,]*$") & ~grouped[mark] for mark in ".,"}
    if decimal["."].any() == decimal[","].any():
        advice = "could have a decimal mark or a thousands separator. Save it with decimal points and no separators"
        refuse_rows(text, grouped["."] | grouped[","], path, advice)
    comma_is_decimal = decimal[","] | (grouped["."] & decimal[","].any()) | (grouped[","] & ~decimal["."].any())
    as_comma = text.str.replace(r"\.(\d{3})", r"\1", regex=True).str.replace(",", ".")
    return as_comma.where(comma_is_decimal, text.str.replace(r",(\d{3})", r"\1", regex=True))


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as text:
            yield text
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it from your spreadsheet as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Look for a stray quotation mark.") from None


def _find_header(path: Path, text: TextIO, required: Sequence[Column]) -> _Header:
    wanted = [_spellings(column)[0] for column in required]
    closest: tuple[int, int, list[str]] = (0, 0, [])
    for line, content in enumerate(islice(iter(lambda: text.readline(_LONGEST_HEADER), ""), _LINES_ABOVE_HEADER), 1):
        splits = {mark: next(csv.reader([content], delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
        for separator in sorted(splits, key=lambda mark: -len(splits[mark])):
            names = [name.strip() for name in splits[separator]]
            found = len(set(wanted) & set(_respell(names, required)))
            if found == len(wanted) and any(names):
                return _Header(line, separator, names)
            closest = max(closest, (found, len(names), names), key=lambda candidate: candidate[:2])
    missing = [name for name in wanted if name not in _respell(closest[2], required)]
    seen = ", ".join(closest[2])[:200] or "nothing"
    raise InputError(f"{path} needs a header row with the column {' and '.join(map(repr, missing))}. Found: {seen}.")


def _rows(path: Path, text: TextIO, header: _Header) -> Iterator[tuple[int, list[str]]]:
    width = max(at for at, name in enumerate(header.names) if name) + 1
    composed = map(partial(unicodedata.normalize, "NFC"), text)  # a Mac may store é as e and an accent
    reader = csv.reader(composed, delimiter=header.separator, skipinitialspace=True, strict=True)
    for fields in reader:
        line = header.line + reader.line_num
        if len(fields) > width and "".join(fields[width:]).strip():
            raise InputError(
                f"{path}, line {line}, has more fields than the header has names. Name every column, and put "
                f"quotation marks round any value with {header.separator!r} in it."
            )
        if fields and fields[0].strip(" :").lower() in _TOTALS:
            raise InputError(f"{path}, line {line}, is a row of totals, and would be read as data. Delete it.")
        if any(map(str.strip, fields)) and fields != header.names:
            yield line, fields + [""] * (width - len(fields))


def _respell(names: list[str], columns: Sequence[Column]) -> list[str]:
    """Give each column's best spelling among the names that column's own name."""
    respelled, keys = list(names), [plain_name(name) for name in names]
    for spellings in map(_spellings, columns):
        best = next((key for key in map(plain_name, spellings) if key in keys), None)
        respelled = [spellings[0] if key == best else name for name, key in zip(respelled, keys, strict=True)]
    return respelled


def _spellings(column: Column) -> Sequence[str]:
    return [column] if isinstance(column, str) else column


def plain_name(name: str) -> str:
    """A column's name without its letter case, spaces, hyphens and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())
