"""What every column means, with its unit. The text is in `columns.toml`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import pandas as pd

_SECTIONS = ("labels", "metadata", "measurements")


class Column(NamedTuple):
    statistic: str
    subject: tuple[str, ...] = ()
    """In a wide table, what the statistic is of: the class of region, then the classes and the band."""

    @property
    def name(self) -> str:
        return self.subject[0] if self.statistic == "metadata" else "_".join([*self.subject, self.statistic])

    @property
    def section(self) -> int:
        return _entry(self.statistic)[0]


@cache
def definitions() -> dict[str, tuple[int, str, str]]:
    """Each statistic's section, unit and meaning."""
    sections = tomllib.loads((files("qpmihc.results") / "columns.toml").read_text(encoding="utf-8"))
    return {
        name: (at, unit, meaning)
        for at, section in enumerate(_SECTIONS)
        for name, (unit, meaning) in sections[section].items()
    }


def dictionary(tables: Mapping[str, tuple[Sequence[Column], pd.DataFrame]]) -> pd.DataFrame:
    rows = [
        (table, name, " ".join(column.subject), *_entry(column.statistic)[1:])
        for table, (columns, frame) in tables.items()
        for column, name in zip(columns, frame.columns, strict=True)
    ]
    return pd.DataFrame(rows, columns=["table", "column", "of", "unit", "meaning"])


def _entry(statistic: str) -> tuple[int, str, str]:
    return definitions()[re.sub(r"^share_within_.+um$", "share_within_Rum", statistic)]
