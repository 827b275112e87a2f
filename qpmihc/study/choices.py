"""What the user chose for `qpmihc spatial`, and how it is read from what they typed."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qpmihc.core.errors import InputError
from qpmihc.inputs.settings import Names, Settings, as_names
from qpmihc.spatial.settings import SpatialSettings

Lengths = float | str | Sequence[float | str]

THOROUGH = SpatialSettings(all_pairs=True, shifts=199)

_MOST_LENGTHS = 200
_SHORTEST_UM, _LONGEST_UM = 0.5, 100_000


@dataclass(frozen=True)
class Choices:
    regions: Settings = field(default_factory=Settings)
    spatial: SpatialSettings = THOROUGH
    target: str | None = None
    drawn_target: bool = False
    """Whether `target` names annotations even if detections have that class too."""
    classes: tuple[str, ...] = ()
    """Only these; all, if there are none."""
    area_classes: tuple[str, ...] = ()
    margin_um: float | None = None
    margin_around: str | None = None
    band_polygons: bool = False
    anndata: bool = False


def read_lengths(given: Lengths, option: str, lowest: float, highest: float) -> tuple[float, ...]:
    """Lengths in µm, in order: numbers, text such as `10,20,50`, or a run of them as `FROM:TO:STEP`."""
    texts = [str(each) for each in np.atleast_1d(np.asarray(given))]
    items = [
        item for text in texts for item in re.split(r"[,;\s]+", re.sub(r"[µμu]m", "", text)) if item
    ]
    try:
        lengths = sorted({round(value, 6) + 0.0 for item in items for value in _run_of(item)})
    except ValueError:
        lengths = []
    if not (
        lengths
        and len(lengths) <= _MOST_LENGTHS
        and all(lowest <= value <= highest for value in lengths)
    ):
        raise InputError(
            f"{option} {' '.join(texts)!r} is not a list of lengths. Give up to {_MOST_LENGTHS}, from {lowest:g} to "
            f"{highest:g} µm and with decimal points: 10,20,50, or FROM:TO:STEP such as 0:100:10."
        )
    return tuple(lengths)


def read_bands(given: Lengths) -> tuple[float, ...]:
    edges = tuple(sorted({0.0, *read_lengths(given, "--bands", -_LONGEST_UM, _LONGEST_UM)}))
    if np.diff(edges).min(initial=np.inf) < _SHORTEST_UM:
        raise InputError(
            f"--bands {given!r} makes a band under {_SHORTEST_UM} µm wide. Make the bands wider."
        )
    return edges


def read_margin(given: float | str | None) -> float | None:
    return None if given is None else read_lengths(given, "--margin", 1, 10_000)[0]


def read_count(value: int, option: str, lowest: int, highest: int) -> int:
    if value not in range(lowest, highest + 1):
        raise InputError(
            f"{option} {value!r} is out of range. Give a whole number from {lowest} to {highest}."
        )
    return int(value)


def read_groups(given: Mapping[str, Sequence[str]] | Names) -> dict[str, tuple[str, ...]]:
    """Each group's classes, from a mapping or from texts such as `T cell = CD3, CD4, CD8`."""
    if isinstance(given, Mapping):
        return {name: as_names(members) for name, members in given.items()}
    groups = {}
    for text in as_names(given):
        name, _, listed = (part.strip() for part in text.partition("="))
        members = tuple(filter(None, map(str.strip, re.split("[,;]", listed))))
        if not (name and members) or name in groups:
            raise InputError(
                f'--group {text!r} needs a name of its own and its classes: "T cell = CD3, CD4, CD8".'
            )
        groups[name] = members
    return groups


def spelled(name: str, known: Collection[str], option: str) -> str:
    """The class that a typed name means, whatever its letter case and spaces."""
    alike = [name] if name in known else [one for one in known if _plain(one) == _plain(name)]
    if len(alike) != 1:
        listed = ", ".join(sorted(known)) or "none"
        raise InputError(f"{option} {name!r} is not one of the classes, which are: {listed}.")
    return alike[0]


def _run_of(item: str) -> list[float]:
    if ":" not in item:
        return [float(item)]
    start, stop, step = map(float, item.split(":"))
    if not (step > 0 and 0 < (stop - start) / step <= _MOST_LENGTHS):
        raise ValueError(item)
    return [start + step * n for n in range(math.ceil((stop - start) / step - 1e-9))] + [stop]


def _plain(name: str) -> str:
    return "".join(name.casefold().split())
