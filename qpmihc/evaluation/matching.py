"""Found objects against dots, matched one to one or by the multiplex paper's discs, and the scores that follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from qpmihc.core.geometry import Shapes, centroids, scale
from qpmihc.core.objects import Objects
from qpmihc.core.regions import IGNORE
from qpmihc.core.units import PixelSizeLike, as_pixel_size

UNDECIDED, UNSCORED = -1, -2
DISC_DIAMETER_UM = 10.5
_PAIRS_A_BATCH = 2000


class Outcomes(NamedTuple):
    """One entry a pair, a missed dot or an extra cell. Classes are indices, and one past the last is background."""

    xy: NDArray[np.float64]
    truth: NDArray[np.intp]
    found: NDArray[np.intp]


def class_codes(objects: Objects, classes: Sequence[str]) -> NDArray[np.intp]:
    """Each object's index in `classes`, or else `UNDECIDED` or `UNSCORED`."""
    codes, names = pd.factorize(objects["class"])
    known = {IGNORE: UNDECIDED} | {name: index for index, name in enumerate(classes)}
    return np.array([*(known.get(name, UNSCORED) for name in names), UNSCORED], np.intp)[codes]


def match_points(first: NDArray, second: NDArray, radius: float) -> NDArray[np.intp]:
    """Pair two (n, 2) arrays of points one to one, as (2, pairs) indices.

    Of all pairings with no pair further apart than `radius`, this has the most pairs and then the least distance.
    """
    near = KDTree(first).sparse_distance_matrix(
        KDTree(second), radius * (1 + 1e-9), output_type="ndarray"
    )
    count = len(first) + len(second)
    links = coo_array(
        (np.ones(len(near), bool), (near["i"], near["j"] + len(first))), shape=(count, count)
    )
    cluster = connected_components(links, directed=False)[1][near["i"]]
    sizes = np.bincount(cluster)
    alone = sizes[cluster] == 1
    # The solver is quadratic, and clusters are independent: give it a few whole clusters at a time.
    batch = (np.cumsum(sizes * (sizes > 1)) // _PAIRS_A_BATCH)[cluster[~alone]]
    order = np.argsort(batch, kind="stable")
    batches = np.split(near[~alone][order], np.flatnonzero(np.diff(batch[order])) + 1)
    certain = np.stack([near["i"][alone], near["j"][alone]])
    return np.hstack([certain, *(_assign(pairs, radius) for pairs in batches if len(pairs))])


def _assign(pairs: NDArray, radius: float) -> NDArray[np.intp]:
    rows, row = np.unique(pairs["i"], return_inverse=True)
    columns, column = np.unique(pairs["j"], return_inverse=True)
    # Each row has a spare column, dearer than any pairing. Whole numbers keep the solver from cycling on rounding.
    spare, steps = np.arange(len(rows)), 2**20
    costs = np.r_[
        1 + np.rint(pairs["v"] / radius * steps), np.full(len(rows), 2.0 * steps * len(rows))
    ]
    places = (
        np.r_[row, spare].astype(np.int32),
        np.r_[column, spare + len(columns)].astype(np.int32),
    )
    row, column = min_weight_full_bipartite_matching(coo_array((costs, places)).tocsr())
    paired = column < len(columns)
    return np.stack([rows[row[paired]], columns[column[paired]]])


def outcomes(
    found: Objects,
    dots: Objects,
    classes: Sequence[str],
    pixel_size_um: PixelSizeLike,
    radius_um: float,
) -> Outcomes:
    """Pair centroids by place alone, whatever their class.

    An `Ignore*` object takes part, and then drops out with its partner. Classes that are not listed take no part.
    """
    (dot_xy, truth), (found_xy, guess) = _scored(dots, classes), _scored(found, classes)
    size = as_pixel_size(pixel_size_um)
    dot, partner = match_points(dot_xy * size, found_xy * size, radius_um)
    answer = np.full(len(truth), len(classes))
    answer[dot] = guess[partner]
    extra = np.delete(np.arange(len(guess)), partner)
    truth, answer = np.r_[truth, np.full(len(extra), len(classes))], np.r_[answer, guess[extra]]
    decided = (truth != UNDECIDED) & (answer != UNDECIDED)
    return Outcomes(np.vstack([dot_xy, found_xy[extra]])[decided], truth[decided], answer[decided])


def _scored(
    objects: Objects, classes: Sequence[str]
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    codes = class_codes(objects, classes)
    return centroids(np.asarray(objects.geometry.array)[codes != UNSCORED]), codes[
        codes != UNSCORED
    ]


def confusion_matrix(result: Outcomes, class_count: int) -> NDArray[np.intp]:
    side = class_count + 1
    return np.bincount(result.truth * side + result.found, minlength=side**2).reshape(side, side)


def confusion(
    found: Objects,
    dots: Objects,
    classes: Sequence[str],
    pixel_size_um: PixelSizeLike,
    radius_um: float,
) -> NDArray[np.intp]:
    """Counts with a row a dot's class and a column a found class, background last. Matrices add over images."""
    return confusion_matrix(outcomes(found, dots, classes, pixel_size_um, radius_um), len(classes))


def class_counts(matrix: NDArray) -> NDArray:
    """(..., classes, 3) true positives, false positives and false negatives, from confusion matrices."""
    hits = np.diagonal(matrix, axis1=-2, axis2=-1)
    return np.stack([hits, matrix.sum(-2) - hits, matrix.sum(-1) - hits], -1)[..., :-1, :]


def precision_recall_f1(counts: NDArray) -> NDArray[np.float64]:
    """(..., 3) scores from (..., 3) true positives, false positives and false negatives. NaN where undefined."""
    hits, extra, missed = np.moveaxis(counts, -1, 0)
    with np.errstate(invalid="ignore"):
        return np.stack(
            [hits / (hits + extra), hits / (hits + missed), 2 * hits / (2 * hits + extra + missed)],
            -1,
        )


def f1_of(counts: NDArray) -> NDArray[np.float64]:
    _, _, f1 = np.moveaxis(precision_recall_f1(counts), -1, 0)
    return f1


def dots_counted(counts: NDArray) -> NDArray:
    """The true positives and the false negatives together, from (..., 3) counts."""
    hits, _, missed = np.moveaxis(counts, -1, 0)
    return hits + missed


def disc_counts(
    found: Objects, dots: Objects, classes: Sequence[str], pixel_size_um: PixelSizeLike
) -> NDArray:
    """(classes, 3): masks that touch a disc of their class, masks that touch none, and discs that no mask touches.

    Objects of one class that touch are one mask. A mask that touches only `Ignore*` discs counts as nothing.

    This is the count of Fassler et al. (Diagn Pathol 2020). It is generous: one giant blob, or many fragments, score
    well. Always show one-to-one matching beside it.
    """
    size = as_pixel_size(pixel_size_um)
    shapes, guess = scale(np.asarray(found.geometry.array), size), class_codes(found, classes)
    centres, truth = scale(np.asarray(dots.geometry.array), size), class_codes(dots, classes)
    shape, disc = shapely.STRtree(centres).query(shapes, "dwithin", DISC_DIAMETER_UM / 2)
    agree = guess[shape] == truth[disc]
    mask = _masks(shapes, guess)
    hit = np.isin(mask, mask[shape[agree]])
    excused = np.isin(mask, mask[shape[truth[disc] == UNDECIDED]])
    first = np.unique(mask, return_index=True)[1]
    hits, extra = guess[first][hit[first]], guess[first][~(hit | excused)[first]]
    groups = hits, extra, np.delete(truth, disc[agree])
    return np.column_stack(
        [np.bincount(codes[codes >= 0], minlength=len(classes)) for codes in groups]
    )


def _masks(shapes: Shapes, codes: NDArray) -> NDArray:
    """The connected component of each shape among those of its class."""
    one, other = shapely.STRtree(shapes).query(shapes)
    rivals = (one < other) & (codes[one] == codes[other])
    one, other = one[rivals], other[rivals]
    touch = shapely.intersects(shapes[one], shapes[other])
    links = coo_array(
        (np.ones(touch.sum(), bool), (one[touch], other[touch])), shape=(len(shapes),) * 2
    )
    return connected_components(links, directed=False)[1]
