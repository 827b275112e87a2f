"""A lab's panel file: a table with one row a stain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from qpmihc.core.classes import to_hex
from qpmihc.core.errors import InputError
from qpmihc.core.tables import read_table, refuse_rows

MOST_STAINS = 8

_CLASS, _COLOR, _KIND = (
    ("class", "marker", "stain", "name"),
    ("color", "colour", "rgb"),
    ("kind", "type", "role"),
)
_KINDS = {
    "": "",
    "cell": "cells",
    "area": "areas",
    "nest": "areas",
    "tumor": "tumor",
    "tumour": "tumor",
}
_COUNTERSTAINS, _GLASS = ("haematoxylin", "hematoxylin", "counterstain"), ("background", "glass")


@dataclass(frozen=True)
class Panel:
    """What the user declared. Whatever is missing is estimated from the dots."""

    names: list[str] = field(default_factory=list)
    colors: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, Any] = field(default_factory=dict)
    target: str | None = None
    counterstain: str | None = None
    glass: str | None = None

    def spelled_as(self, class_names: Sequence[str]) -> "Panel":
        """The panel with each name in the letter case of the dots' class."""
        spelling = {name.casefold(): name for name in class_names}
        if absent := [name for name in self.names if name.casefold() not in spelling]:
            raise InputError(
                f"The panel names {', '.join(absent)}, but the images show only {', '.join(class_names)}. "
                "Add an image with dots of that class, or take it out of the panel."
            )
        colors, kinds = (
            {spelling[name.casefold()]: value for name, value in each.items()}
            for each in (self.colors, self.kinds)
        )
        target = self.target and spelling[self.target.casefold()]
        return replace(self, names=list(class_names), colors=colors, kinds=kinds, target=target)


def read_panel(path: Path) -> Panel:
    table = read_table(path, _CLASS, optional=[_COLOR, _KIND], keep=lambda name: False)
    if len(table.columns) < 2:
        raise InputError(
            f"{path} has neither a color nor a kind column. Give it the header: class, color, kind."
        )
    table = table.reindex(columns=["class", "color", "kind"], fill_value="")
    names, keys = table["class"], table["class"].str.casefold()
    refuse_rows(
        names,
        (keys == "") | keys.duplicated(),
        path,
        "is empty or stands twice. Give each stain one row",
    )
    colors = pd.Series([_color(text) for text in table["color"]], table.index, dtype=object)
    refuse_rows(
        table["color"],
        colors.isna() & (table["color"] != ""),
        path,
        "is no colour. Write #97523e, or 151 82 62",
    )
    kinds = table["kind"].str.casefold().str.removesuffix("s").map(_KINDS)
    is_class = ~keys.isin(_COUNTERSTAINS + _GLASS)
    refuse_rows(
        table["kind"], kinds.isna() & is_class, path, "is no kind. Write cells, areas or tumour"
    )
    is_tumor = (kinds == "tumor") & is_class
    refuse_rows(
        names,
        is_tumor & (is_tumor.cumsum() > 1),
        path,
        "is a second tumour class. Give it the kind areas",
    )
    if not is_class.any():
        raise InputError(f"{path} names no stain. Give each class a row under the header.")

    def only(values: pd.Series, rows: pd.Series) -> str | None:
        return next(iter(values[rows].dropna()), None)

    return Panel(
        names=list(names[is_class]),
        colors={
            name: color
            for name, color in zip(names[is_class], colors[is_class], strict=True)
            if color
        },
        kinds={
            name: kind.replace("tumor", "areas")
            for name, kind in zip(names[is_class], kinds[is_class], strict=True)
            if kind
        },
        target=only(names, is_tumor),
        counterstain=only(colors, keys.isin(_COUNTERSTAINS)),
        glass=only(colors, keys.isin(_GLASS)),
    )


def _color(text: str) -> str | None:
    """Digits alone are not taken for hex: a spreadsheet may have made 151082 of something else."""
    if re.fullmatch(r"#[0-9a-f]{6}|(?=.*[a-f])[0-9a-f]{6}", text := text.lower()):
        return "#" + text[-6:]
    triple = re.fullmatch(r"(?:rgb)?\W*(\d{1,3})[\s,;/]+(\d{1,3})[\s,;/]+(\d{1,3})\W*", text)
    values = [int(value) for value in triple.groups()] if triple and "-" not in text else [256]
    return to_hex(values) if max(values) < 256 else None
