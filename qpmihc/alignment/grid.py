"""Fields on a stated grid, numbered in an order that their overlaps reveal."""

import re
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.alignment.mosaic import Fields
from qpmihc.alignment.overlaps import match, neighbours
from qpmihc.core.errors import InputError
from qpmihc.core.progress import say

ORDERS = ("rows", "columns", "snake-rows", "snake-columns")
STARTS = ("top-left", "top-right", "bottom-left", "bottom-right")

_FEW, _SAMPLE = 10, 40


class Grid(NamedTuple):
    columns: int
    rows: int
    order: str
    start: str

    def places(self) -> NDArray[np.int64]:
        """The column and row of each field, in the order of their names."""
        counts, by_columns = np.array([self.columns, self.rows]), self.order.endswith("columns")
        length = counts[int(by_columns)]
        line, along = np.divmod(np.arange(counts.prod()), length)
        along = np.where(
            self.order.startswith("snake") & (line % 2 == 1), length - 1 - along, along
        )
        places = np.column_stack([line, along] if by_columns else [along, line])
        return np.where(
            ["right" in self.start, "bottom" in self.start], counts - 1 - places, places
        )

    def __str__(self) -> str:
        return f"--grid {self.columns}x{self.rows} --order {self.order} --start {self.start}"


def from_grid(
    fields: Fields,
    grid: str,
    overlap_percent: float = 10,
    order: str | None = None,
    start: str | None = None,
) -> NDArray:
    """The corner of each field of a COLUMNSxROWS grid. A stated order that the overlaps contradict is refused."""
    sides = re.fullmatch(r"\s*(\d+)\s*[x×*,]\s*(\d+)\s*", grid.lower())
    if not sides or int(sides[1]) * int(sides[2]) != len(fields.paths):
        raise InputError(
            f"--grid {grid} does not fit the {len(fields.paths)} images in {fields.paths[0].parent}. "
            "Give COLUMNSxROWS, such as 5x4, with one image for each place."
        )
    stated = Grid(int(sides[1]), int(sides[2]), order or ORDERS[0], start or STARTS[0])
    pitch = np.multiply(fields.first.size, 1 - overlap_percent / 100)
    shares = _confirmed_shares(fields, stated, pitch)
    best = max(shares, key=lambda one: shares[one])
    is_allowed = (
        best[:2] == stated[:2] and order in (None, best.order) and start in (None, best.start)
    )
    if not is_allowed and shares[best] > 1.3 * shares[stated]:
        raise InputError(
            f"The fields in {fields.paths[0].parent} do not fit {stated}. Their overlaps fit {best}."
        )
    if not shares[best] and not order and len(fields.paths) > 1:
        raise InputError(
            f"No overlap of the fields in {fields.paths[0].parent} matches, so their order is unknown. "
            "Check --grid and --overlap, or give --order and --start."
        )
    chosen = best if is_allowed else stated
    say(f"Laying the fields out as {chosen}.")
    return chosen.places() * pitch


def _confirmed_shares(fields: Fields, stated: Grid, pitch: NDArray) -> dict[Grid, float]:
    """For each way to lay the fields out, until one is plainly right, the share of overlaps that match."""

    @cache
    def matches(first: int, second: int, across: int, down: int) -> bool:
        return match(fields[first], fields[second], pitch * (across, down)).is_clear

    shapes = dict.fromkeys([(stated.columns, stated.rows), (stated.rows, stated.columns)])
    shares: dict[Grid, float] = {}
    for grid in [
        stated,
        *(Grid(x, y, order, start) for (x, y), start, order in product(shapes, STARTS, ORDERS)),
    ]:
        places = grid.places()
        pairs = neighbours(places * pitch, np.array(fields.first.size))
        found: list[bool] = []
        for a, b in np.random.default_rng(0).permutation(pairs)[:_SAMPLE].tolist():
            found.append(matches(a, b, *(places[b] - places[a])))
            if len(found) == _FEW and all(found):
                break
        shares[grid] = sum(found) / max(len(found), 1)
        if shares[grid] > 0.8:
            break
    return shares
