"""Gates: classes of cells that the user defines by measurements, as in `CD8 = CD8: Cell: Mean > 12`.

A cell's class names every gate that it passes, as QuPath's derived classes do: `CD3: CD8`. With none it is `Negative`.
"""

import difflib
import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from qpmihc.core.classes import ObjectClass, to_hex, to_rgb
from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects, measurement_names
from qpmihc.core.scoring import NEGATIVE, with_classes
from qpmihc.core.tables import plain_name

_COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_CONDITION = re.compile(
    r"\s*([^<>]+?)\s*([<>]=?)\s*([^\s&]+)\s*(?:(?:\band\b|&+)(?=.)|$)", re.IGNORECASE
)
_AS_TYPED = str.maketrans({"≥": ">=", "≤": "<=", "−": "-", **dict.fromkeys('"“”', "")})
_EXAMPLE = '"CD8 = Membrane: DAB OD mean > 0.2"'

_COLORS = (
    "#e6194b",
    "#3cb44b",
    "#f5a500",
    "#00b4d8",
    "#c832e6",
    "#8c5a28",
    "#008080",
    "#f58fc0",
    "#808000",
    "#000075",
)
_NEGATIVE_COLOR = "#5a5ab4"
_MOST_CLASSES, _MOST_RANGES = 32, 200_000
_NAMES_SHOWN = 12


class Condition(BaseModel, frozen=True):
    measurement: str
    sign: Literal[">", ">=", "<", "<="]
    value: float

    def __str__(self) -> str:
        return f"{self.measurement} {self.sign} {self.value:.10g}"


class Gate(BaseModel, frozen=True):
    name: str
    conditions: tuple[Condition, ...]
    """A cell must meet them all."""

    def __str__(self) -> str:
        return f"{self.name} = {' and '.join(map(str, self.conditions))}"

    def passes(self, values: Mapping[str, NDArray]) -> NDArray[np.bool_]:
        met = [_COMPARE[one.sign](values[one.measurement], one.value) for one in self.conditions]
        return np.logical_and.reduce(met)


def read_gates(texts: str | Iterable[str] | None) -> tuple[Gate, ...]:
    """What was given to `--gate`, each as `NAME = MEASUREMENT > NUMBER`, with any more conditions after `and`."""
    gates = tuple(map(_read_gate, [texts] if isinstance(texts, str) else texts or ()))
    names = [gate.name.casefold() for gate in gates]
    for gate in gates:
        if names.count(gate.name.casefold()) > 1:
            raise InputError(
                f"Two gates are named {gate.name}. Name them apart, or join their conditions with `and`."
            )
    if gates:
        gate_classes(gates)
    return gates


def gate_classes(gates: Sequence[Gate]) -> list[ObjectClass]:
    """Every class that the gates can give, whether or not a cell has it, so that all images report the same ones."""
    return [_class_of(gates, passed) for passed in _outcomes(gates)]


def gated(cells: Objects, gates: Sequence[Gate], image: str) -> Objects:
    """The cells with the classes that the gates give. A cell that lacks one of the measurements gets no class."""
    if cells.empty:
        return cells
    numeric = [
        name for name in measurement_names(cells) if pd.api.types.is_numeric_dtype(cells[name])
    ]
    values = {
        name: _as_numbers(cells[column_named(name, numeric, image)])
        for name in measurements_of(gates)
    }
    codes = pd.Index(_outcomes(gates)).get_indexer(_passed(gates, values))
    codes[np.any([np.isnan(column) for column in values.values()], axis=0)] = -1
    return with_classes(cells, gate_classes(gates), codes)


def measurements_of(gates: Sequence[Gate]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.measurement for gate in gates for one in gate.conditions))


def column_named(name: str, columns: Collection[str], image: str) -> str:
    """The measurement that a typed name means. Raises InputError, with the likeliest names, if none or several do."""
    alike = (
        [name]
        if name in columns
        else [column for column in columns if _plain(column) == _plain(name)]
    )
    if len(alike) == 1:
        return alike[0]
    likeliest = difflib.get_close_matches(name, columns, _NAMES_SHOWN, cutoff=0)
    listed = (
        f"The nearest are: {'; '.join(likeliest)}."
        if likeliest
        else "They have no measurements at all."
    )
    raise InputError(
        f"--gate: the cells of {image} have no single numeric measurement named {name!r}. {listed}"
    )


def _plain(name: str) -> str:
    return plain_name(name).replace("^", "")


def _read_gate(text: str) -> Gate:
    name, _, rule = (part.strip() for part in text.translate(_AS_TYPED).partition("="))
    matches = list(_CONDITION.finditer(rule))
    if (
        not (name and matches)
        or re.search("[<>]", name)
        or "".join(match[0] for match in matches) != rule
    ):
        raise InputError(
            f"--gate {text!r} is not a gate. In quotes, give a name, =, a measurement, > or <, and a number: "
            f"{_EXAMPLE}. Join several conditions with `and`."
        )
    if ":" in name or name.casefold() == NEGATIVE.casefold():
        raise InputError(
            f"--gate {text!r}: give the gate another name. A colon joins the gates that a cell passes, and {NEGATIVE} "
            "is the class of the cells that pass none."
        )
    conditions = [
        {"measurement": one[1], "sign": one[2], "value": _read_number(one[3], text)}
        for one in matches
    ]
    return Gate.model_validate({"name": name, "conditions": conditions})


def _read_number(text: str, gate: str) -> float:
    """A decimal comma is taken for one, except where it could be a thousands separator."""
    try:
        number = (
            math.nan
            if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text)
            else float(text.replace(",", "."))
        )
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"--gate {gate!r}: write {text} as a plain number, such as 0.25 or 1200, with no unit."
        )
    return number


def _outcomes(gates: Sequence[Gate]) -> list[int]:
    """The sets of gates that a cell could pass, as bits: found by trying every cutoff, and a value on either side."""
    cutoffs: dict[str, set[float]] = {}
    for one in (one for gate in gates for one in gate.conditions):
        cutoffs.setdefault(one.measurement, {-math.inf}).update(
            [one.value, math.nextafter(one.value, math.inf)]
        )
    too_many = InputError(
        f"The gates are too many: there can be {len(_COLORS)}, which combine into up to {_MOST_CLASSES} classes, as "
        "five markers do. Give fewer, or run twice into two folders."
    )
    if len(gates) > len(_COLORS) or math.prod(map(len, cutoffs.values())) > _MOST_RANGES:
        raise too_many
    tried = dict(zip(cutoffs, np.array(list(product(*cutoffs.values()))).T, strict=True))
    for gate in gates:
        if not gate.passes(tried).any():
            raise InputError(
                f"--gate {str(gate)!r}: no cell can meet all of these conditions. Check each > and <."
            )
    outcomes = np.unique(_passed(gates, tried)).tolist()
    if len(outcomes) > _MOST_CLASSES:
        raise too_many
    return sorted(outcomes, key=int.bit_count)


def _passed(gates: Sequence[Gate], values: Mapping[str, NDArray]) -> NDArray:
    return np.sum(
        [gate.passes(values).astype(int) << bit for bit, gate in enumerate(gates)], axis=0
    )


def _class_of(gates: Sequence[Gate], passed: int) -> ObjectClass:
    """A class of several gates has the mean of their colours."""
    places = [place for place in range(len(gates)) if passed >> place & 1]
    if not places:
        return ObjectClass(name=NEGATIVE, color=_NEGATIVE_COLOR)
    color = np.mean([to_rgb(_COLORS[place]) for place in places], axis=0).astype(int).tolist()
    return ObjectClass(name=": ".join(gates[place].name for place in places), color=to_hex(color))


def _as_numbers(column: pd.Series) -> NDArray:
    """QuPath's 32-bit values stay so, and a cutoff is rounded to match: its 0.2 is then not above a typed 0.2."""
    return column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)
