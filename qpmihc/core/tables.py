"""Delimited text as people and spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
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
_FEWEST_WHOLE_NUMBERS = 5

_BYTE_ORDER_MARK = re.compile(r"^(ï»¿|ï\.\.|X\.U\.FEFF\.|X\.\.\.(?=[A-Z]))")
"""What R and Excel leave of it before the first column's name."""
_MICRO = re.compile(r"Ã.?Â.|Â[µ.]|Î[¼.]|¬µ|Œº|ï¿½|\ufffd|[<.](U[+.]00B5|U[+.]03BC|b5)[>.]|[µμΜ]")
"""µ, as it is spelled once it has been through another encoding."""
_BETWEEN_WORDS = re.compile(r"[\s_\-–.,:;/?()\[\]'\"]")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_table(
    path: Path,
    *required: Column,
    optional: Sequence[Column] = (),
    keep: Callable[[str], bool] | None = None,
    refuse_totals: bool = True,
) -> pd.DataFrame:
    """Read a table as stripped text, "" where a field is empty, indexed by each row's line in the file.

    The header is the first line that has all the required columns, under any spelling with the same
    `plain_name`. Empty rows are dropped. `keep` chooses among the columns that are neither required
    nor optional. A row that starts with `Total` is an error, unless `refuse_totals` is off.
    """
    with _opened(path) as text:
        header = _find_header(path, text, required)
        names = _respell(header.names, [*required, *optional])
        named = {_spellings(column)[0] for column in [*required, *optional]}
        others = {name for name in names if name and (keep is None or keep(name))}
        kept = [at for at, name in enumerate(names) if name in named or name in others]
        columns = pd.Index([names[at] for at in kept])
        if columns.has_duplicates:
            twice = columns[columns.duplicated()][0]
            raise InputError(f"{path} has two columns named {twice!r}. Rename one.")
        rows = _rows(path, text, header, refuse_totals)
        fields = {line: [row[at] for at in kept] for line, row in rows}
    lines = pd.Index(list(fields), dtype=int)
    raw = pd.DataFrame(list(fields.values()), index=lines, columns=columns, dtype=TEXT)
    stripped = {name: raw[name].str.replace("\xa0", " ").str.strip() for name in columns}
    table = pd.DataFrame(stripped, index=lines)
    table.attrs["separator"] = header.separator
    return table


def first_rows(path: Path, *required: Column, count: int, advice: str = "") -> pd.DataFrame:
    """The top of a table, under its header as the file spells it. `advice` is for a missing header."""
    with _opened(path) as text:
        header = _find_header(path, text, required, advice)
        rows = [row for _, row in islice(_rows(path, text, header, refuse_totals=False), count)]
    named = [at for at, name in enumerate(header.names) if name]
    fields = [[row[at].strip() for at in named] for row in rows]
    return pd.DataFrame(fields, columns=[header.names[at] for at in named], dtype=TEXT)


def plain_name(name: str) -> str:
    """A column's name without its letter case and whatever lies between its words, with u for µ.

    `Centroid X µm`, `centroid_x_um` and R's `Centroid.X.Âµm` have the same one.
    """
    readable = _MICRO.sub("u", _BYTE_ORDER_MARK.sub("", name))
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", readable).casefold())


def present(header: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of the names that a header has, as it spells them, in the order given."""
    spellings = {plain_name(name): name for name in header if name}
    return list(dict.fromkeys(spellings[key] for key in map(plain_name, names) if key in spellings))


def numbers(
    table: pd.DataFrame, column: str, path: Path, allow_empty: bool = False
) -> NDArray[np.float64]:
    """A column of `read_table` as finite numbers, with decimal points or commas. Empty fields may become NaN."""
    text = table[column].str.replace("−", "-")
    text = text.str.replace("\\b[ \u202f'](\\d{3})", r"\1", regex=True)
    empty = text.str.lower().isin(_NO_NUMBER).to_numpy()
    if text.str.contains(",", regex=False).any() or _may_have_thousands_points(text, table):
        text = _with_decimal_points(text, path)
    values = pd.to_numeric(text.astype(object).mask(empty), errors="coerce").to_numpy(float)
    wrong = ~np.isfinite(values) & ~(empty & allow_empty)
    refuse_rows(table[column], wrong, path, "is not a number. Correct it")
    return values


def refuse_rows(
    column: pd.Series, bad: NDArray[np.bool_] | pd.Series, path: Path, complaint: str
) -> None:
    """Raise an error that names the first bad row of a column of `read_table`, if there is one."""
    if bad.any():
        line = column.index[np.argmax(bad)]
        raise InputError(f"{path}, line {line}: {column.name} {column[line][:80]!r} {complaint}.")


def _may_have_thousands_points(text: pd.Series, table: pd.DataFrame) -> bool:
    """Whether each point in a column is like that of `1.234`, and the table does not show it to be decimal."""
    dotted = text[text.str.contains(".", regex=False)]
    if dotted.empty or not dotted.str.fullmatch(_GROUPED["."]).all():
        return False
    columns = [table[name] for name in table if table[name].dtype == TEXT]
    if any(column.str.fullmatch(r"[-+]?[\d.]+,\d+").any() for column in columns):
        return True
    separator = table.attrs.get("separator")
    if separator == "," or any(_has_decimal_mark(column, ".").any() for column in columns):
        return False
    return separator == ";" or _is_of_whole_numbers(text)


def _has_decimal_mark(text: pd.Series, mark: str) -> pd.Series:
    """Whether each number's last mark is this one, where it cannot separate thousands."""
    other = "," if mark == "." else "."
    ends_with_it = text.str.fullmatch(rf"[-+]?[\d {other}]*\{mark}\d*([eE][-+]?\d+)?")
    return ends_with_it & ~text.str.fullmatch(_GROUPED[mark])


def _is_of_whole_numbers(text: pd.Series) -> bool:
    """Whether `774` stands beside `2.774` too often to be a decimal that happens to be round."""
    whole = text[text.str.fullmatch(r"[-+]?\d+")]
    return whole.nunique() >= _FEWEST_WHOLE_NUMBERS and not whole.str.contains(r"\d{4}").any()


def _with_decimal_points(text: pd.Series, path: Path) -> pd.Series:
    """`1,234` alone could be either; the rest of its column says which mark is the decimal one."""
    grouped = {mark: text.str.fullmatch(_GROUPED[mark]) for mark in ".,"}
    decimal = {mark: _has_decimal_mark(text, mark) for mark in ".,"}
    has_points, has_commas = decimal["."].any(), decimal[","].any()
    has_one_mark = grouped["."].any() != grouped[","].any()
    if not has_points and not has_commas and has_one_mark and _is_of_whole_numbers(text):
        return text.mask(grouped["."] | grouped[","], text.str.replace("[.,]", "", regex=True))
    if has_points == has_commas:
        advice = "could have a decimal mark or a thousands separator. Save it with decimal points and no separators"
        refuse_rows(text, grouped["."] | grouped[","], path, advice)
    comma_is_decimal = decimal[","] | (grouped["."] & has_commas) | (grouped[","] & ~has_points)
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
        raise InputError(
            f"{path} is not UTF-8 text. Save it from your spreadsheet as 'CSV UTF-8'."
        ) from None
    except csv.Error as error:
        raise InputError(
            f"{path} is not a table ({error}). Look for a stray quotation mark."
        ) from None


def _find_header(path: Path, text: TextIO, required: Sequence[Column], advice: str = "") -> _Header:
    wanted = [_spellings(column)[0] for column in required]
    closest: list[str] = []
    most_found = 0
    lines = iter(lambda: text.readline(_LONGEST_HEADER), "")
    for line, content in enumerate(islice(lines, _LINES_ABOVE_HEADER), 1):
        splits = {
            mark: next(csv.reader([content], delimiter=mark, skipinitialspace=True))
            for mark in _SEPARATORS
        }
        for separator in sorted(splits, key=lambda mark: -len(splits[mark])):
            names = [name.strip() for name in splits[separator]]
            found = len(set(wanted) & set(_respell(names, required)))
            if found == len(wanted) and any(names):
                return _Header(line, separator, names)
            if (found, len(names)) > (most_found, len(closest)):
                most_found, closest = found, names
    missing = " and ".join(repr(name) for name in wanted if name not in _respell(closest, required))
    seen = ", ".join(closest)[:200] or "nothing"
    raise InputError(
        f"{path} needs a header row with the column {missing}. Found: {seen}. {advice}".strip()
    )


def _rows(
    path: Path, text: TextIO, header: _Header, refuse_totals: bool
) -> Iterator[tuple[int, list[str]]]:
    width = max(at for at, name in enumerate(header.names) if name) + 1
    composed = map(
        partial(unicodedata.normalize, "NFC"), text
    )  # a Mac may store é as e and an accent
    reader = csv.reader(composed, delimiter=header.separator, skipinitialspace=True, strict=True)
    for fields in reader:
        line = header.line + reader.line_num
        if len(fields) > width and "".join(fields[width:]).strip():
            raise InputError(
                f"{path}, line {line}, has more fields than the header has names. Name every column, and put "
                f"quotation marks round any value with {header.separator!r} in it."
            )
        if refuse_totals and fields and fields[0].strip(" :").lower() in _TOTALS:
            raise InputError(
                f"{path}, line {line}, is a row of totals, and would be read as data. Delete it."
            )
        if any(map(str.strip, fields)) and fields != header.names:
            yield line, fields + [""] * (width - len(fields))


def _respell(names: list[str], columns: Sequence[Column]) -> list[str]:
    """Give each column's best spelling among the names that column's own name."""
    respelled, keys = list(names), [plain_name(name) for name in names]
    for spellings in map(_spellings, columns):
        best = next((key for key in map(plain_name, spellings) if key in keys), None)
        respelled = [
            spellings[0] if key == best else name for name, key in zip(respelled, keys, strict=True)
        ]
    return respelled


def _spellings(column: Column) -> Sequence[str]:
    return [column] if isinstance(column, str) else column
