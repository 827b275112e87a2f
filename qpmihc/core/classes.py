"""The classes that a model finds and a table reports."""

import colorsys
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Literal

from pydantic import BaseModel, Field

T_CELLS, CD3, CD3_ONLY = "T_cells", "CD3", "CD3_only"

_DISTINCT_COLORS = "#0072b2 #e69f00 #009e73 #cc79a7 #d55e00 #56b4e9 #6a3d9a #8c564b #b2b200 #e31a1c"
_GOLDEN_ANGLE = 0.381966


class ObjectClass(BaseModel, frozen=True):
    name: str
    kind: Literal["cells", "areas"] = "cells"
    """Cells are counted. Areas, such as tumour nests, have an area and no count."""
    color: str = Field(pattern="^#[0-9a-f]{6}$")
    stain_color: str | None = None
    """Where `color` was chosen to stand out on the class's chromogen, that one's."""


def t_cell_classes(classes: Sequence[ObjectClass]) -> tuple[str, ...]:
    """The classes that add up to all T cells, where `CD3` is only what `CD4` and `CD8` leave over; otherwise none.

    That is so when each cell has one class: a CD8 cell carries CD3 too, but is counted as CD8.
    """
    names = [one.name for one in classes if one.kind == "cells"]
    subsets = [name for name in ("CD4", "CD8") if name in names]
    has_double_positives = any(":" in name for name in names)
    return (CD3, *subsets) if CD3 in names and subsets and not has_double_positives else ()


def distinct_colors() -> Iterator[str]:
    """Colours without end, each unlike those just before it."""
    yield from _DISTINCT_COLORS.split()
    for number in count():
        rgb = colorsys.hsv_to_rgb(
            number * _GOLDEN_ANGLE % 1, (0.9, 0.5)[number % 2], (0.45, 0.95, 0.7)[number % 3]
        )
        yield to_hex([round(255 * part) for part in rgb])


def to_hex(rgb: tuple[int, ...] | list[int]) -> str:
    return "#" + bytes(rgb[:3]).hex()


def to_rgb(color: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(color[1:]))
