"""The multiplex paper's count of masks against discs around the dots (Fassler et al., Diagn Pathol 2020).

It is generous: one giant blob, or many fragments, score well. Always show one-to-one matching beside it.
"""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from qpmihc.core.geometry import Shapes, scale
from qpmihc.core.objects import Objects
from qpmihc.core.units import PixelSizeLike, as_pixel_size
from qpmihc.evaluation.matching import UNDECIDED, class_codes

DISC_DIAMETER_UM = 10.5


def disc_counts(found: Objects, dots: Objects, classes: Sequence[str], pixel_size_um: PixelSizeLike) -> NDArray:
    """(classes, 3): masks that touch a disc of their class, masks that touch none, and discs that no mask touches.

    Objects of one class that touch are one mask. A mask that touches only `Ignore*` discs counts as nothing.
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
    groups = guess[first][hit[first]], guess[first][~(hit | excused)[first]], np.delete(truth, disc[agree])
    return np.column_stack([np.bincount(codes[codes >= 0], minlength=len(classes)) for codes in groups])


def _masks(shapes: Shapes, codes: NDArray) -> NDArray:
    """The connected component of each shape among those of its class."""
    one, other = shapely.STRtree(shapes).query(shapes)
    rivals = (one < other) & (codes[one] == codes[other])
    one, other = one[rivals], other[rivals]
    touch = shapely.intersects(shapes[one], shapes[other])
    links = coo_array((np.ones(touch.sum(), bool), (one[touch], other[touch])), shape=(len(shapes),) * 2)
    return connected_components(links, directed=False)[1]
