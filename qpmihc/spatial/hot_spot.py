"""The hot spot: of all the circles that hold a fixed number of cells, the one with most positive cells."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_FIRST_TRIES = 500
"""Of up to twice this many cells, every one is tried as a centre."""
_BEST_KEPT = 8
_NEIGHBOURS_AT_ONCE = 2_000_000


class HotSpot(NamedTuple):
    share: float
    x: float
    y: float
    radius: float


def hot_spot(xy: NDArray, is_positive: NDArray[np.bool_], cells: int) -> HotSpot:
    """The circle round a cell that holds `cells` cells, of which the greatest share is positive.

    Centres are first tried all over, ten to a circle's worth of cells or more, and then on every cell round the best
    of those. So the share is always that of a real circle, and can fall short of the very best by a few cells.

    Parameters
    ----------
    xy
        The cells' places, in any unit, which is that of the result. There must be `cells` of them at least.
    is_positive
        For each cell.
    """
    tree = KDTree(xy, balanced_tree=False)

    def positives_round(centres: NDArray) -> NDArray:
        batches = np.array_split(centres, 1 + len(centres) * cells // _NEIGHBOURS_AT_ONCE)
        return np.concatenate(
            [is_positive[tree.query(xy[batch], cells)[1]].sum(axis=1) for batch in batches]
        )

    step = int(np.clip(len(xy) // _FIRST_TRIES, 1, max(1, cells // 10)))
    spread = tree.indices[::step]  # in the tree's order, neighbours follow each other
    best = spread[np.argsort(-positives_round(spread), kind="stable")[:_BEST_KEPT]]
    near = np.union1d(best, tree.query(xy[best], 2 * step)[1])
    counts = positives_round(near)
    x, y = xy[near[counts.argmax()]].tolist()
    return HotSpot(float(counts.max() / cells), x, y, tree.query((x, y), [cells])[0].item())
