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


def hot_spots(xy: NDArray, wanted: NDArray[np.bool_], cells: int) -> list[HotSpot]:
    """For each class, the cell among whose `cells` nearest (itself included) that class is commonest.

    Centres are first tried all over, ten to a circle's worth of cells or more, and then on every cell round the best
    of those. So a spot is always a real circle's share, and can fall short of the very best by a few cells.

    Parameters
    ----------
    xy
        The cells' places, in any unit, which is that of the result. There must be `cells` of them at least.
    wanted
        (classes, cells): which cells are of each class.
    """
    tree = KDTree(xy, balanced_tree=False)
    step = int(np.clip(len(xy) // _FIRST_TRIES, 1, max(1, cells // 10)))
    first = tree.indices[::step]  # in the tree's order neighbours follow each other, so these spread evenly
    spots = []
    for of_class, counts in zip(wanted, _counts(tree, first, wanted, cells), strict=True):
        best = first[np.argsort(-counts, kind="stable")[:_BEST_KEPT]]
        near = np.unique(tree.query(xy[best], min(2 * step, len(xy)))[1].ravel().tolist() + best.tolist())
        (counts,) = _counts(tree, near, of_class[None], cells)
        centre = xy[near[counts.argmax()]]
        radius = tree.query(centre, [cells])[0].item()
        spots.append(HotSpot(counts.max() / cells, *centre.tolist(), radius))
    return spots


def _counts(tree: KDTree, centres: NDArray, wanted: NDArray[np.bool_], cells: int) -> NDArray:
    """(classes, centres)"""
    batches = np.array_split(centres, 1 + len(centres) * cells // _NEIGHBOURS_AT_ONCE)
    nearest = (tree.query(tree.data[batch], cells)[1].reshape(len(batch), cells) for batch in batches)
    return np.hstack([[of_class[rows].sum(axis=1) for of_class in wanted] for rows in nearest])
