"""What every column means, with its unit. The text is in `columns.toml`."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import pandas as pd

_SECTIONS = ("labels", "metadata", "measurements")


class Column(NamedTuple):
    statistic: str
    subject: tuple[str, ...] = ()
    """In a wide table, what the statistic is of: the class of region, then the classes and the band."""

    @property
    def name(self) -> str:
        return (
            self.subject[0]
            if self.statistic == "metadata"
            else "_".join([*self.subject, self.statistic])
        )

    @property
    def section(self) -> int:
        return _entry(self.statistic).section

    @property
    def is_measurement(self) -> bool:
        return _SECTIONS[self.section] == "measurements"

    @property
    def unit(self) -> str:
        return _entry(self.statistic).unit


class Table(NamedTuple):
    columns: list[Column]
    """What each of the frame's columns is."""
    frame: pd.DataFrame

    @classmethod
    def of_rows(cls, rows: Any) -> "Table":
        """A long table, whose columns are plain statistics."""
        frame = pd.DataFrame(rows)
        return cls([Column(str(name)) for name in frame], frame)


class Definition(NamedTuple):
    section: int
    unit: str
    meaning: str


@cache
def definitions() -> dict[str, Definition]:
    """Each statistic's section, unit and meaning."""
    sections = tomllib.loads((files("qpmihc.results") / "columns.toml").read_text(encoding="utf-8"))
    return {
        name: Definition(at, unit, meaning)
        for at, section in enumerate(_SECTIONS)
        for name, (unit, meaning) in sections[section].items()
    }


def dictionary(tables: Mapping[str, Table]) -> pd.DataFrame:
    rows = [
        (table, name, " ".join(column.subject), column.unit, _entry(column.statistic).meaning)
        for table, (columns, frame) in tables.items()
        for column, name in zip(columns, frame.columns, strict=True)
    ]
    return pd.DataFrame(rows, columns=["table", "column", "of", "unit", "meaning"])


def _entry(statistic: str) -> Definition:
    return definitions()[re.sub(r"^share_within_.+um$", "share_within_Rum", statistic)]
