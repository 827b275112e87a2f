"""From a label image to polygons, all labels at once.

Outlines run through the midpoints of pixel edges, as in marching squares, so they are always valid and neighbours
share their boundary. Along the border of the image they follow the pixels' corners instead, so that the pieces of a
shape that was cut by a grid fit together exactly.
"""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from qpmihc.core.geometry import Shapes

# Sides of a pixel, walked clockwise on the screen: top, right, bottom, left.
_STARTS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def mask_to_polygons(mask: NDArray) -> Shapes:
    """One polygon with its holes for each 4-connected patch of a mask, in the mask's pixels."""
    return trace(label_patches(mask))[1]


def label_patches(mask: NDArray) -> NDArray[np.int32]:
    return np.asarray(cv2.connectedComponents(mask.astype(np.uint8), connectivity=4)[1], np.int32)


def trace(labels: NDArray, holes: bool = True) -> tuple[NDArray[np.int64], Shapes]:
    """Return the labels above 0 that occur, in order, and a polygon for each. Each label must be 4-connected."""
    padded = np.pad(labels, 1)
    pixel, side, following = _boundary_edges(padded)
    if not len(pixel):
        return np.empty(0, np.int64), np.empty(0, object)
    order, ring = _walk(following)
    pixel, side, turns = pixel[order], side[order], (side != side[following])[order]
    start = np.column_stack(np.divmod(pixel, padded.shape[1])[::-1]) - 1 + _STARTS[side]

    # An outer ring runs clockwise, and a hole's the other way.
    is_hole = np.bincount(ring, start[:, 0] * _HEADINGS[side, 1]) < 0
    owner = padded.ravel()[pixel[np.flatnonzero(np.diff(ring, prepend=-1))]].astype(np.int64)
    xy, ring_of_vertex = _vertices(start, side, turns, ring, labels.shape[::-1])
    rings = shapely.linearrings(xy, indices=ring_of_vertex)

    by_owner = np.lexsort((is_hole, owner))
    by_owner = by_owner if holes else by_owner[~is_hole[by_owner]]
    present, polygon = np.unique(owner[by_owner], return_inverse=True)
    return present, shapely.polygons(rings[by_owner], indices=polygon)


def united(shapes: Shapes) -> tuple[Shapes, NDArray]:
    """The wholes that polygons cut by seams make, and which one each is in.

    No hole reaches a seam, so they sit out the union, which is ten times slower with them.
    """
    rings, piece = shapely.get_rings(shapes, return_index=True)
    is_hole = np.diff(piece, prepend=-1) == 0
    filled = shapely.get_parts(shapely.coverage_union_all(shapely.polygons(rings[~is_hole])))
    holder, held = shapely.STRtree(shapely.point_on_surface(shapes)).query(filled, "contains")
    whole = holder[np.argsort(held)]
    outer, owners = shapely.get_rings(filled, return_index=True)
    owners = np.append(owners, whole[piece[is_hole]])
    order = np.argsort(owners, kind="stable")
    return shapely.polygons(np.append(outer, rings[is_hole])[order], indices=owners[order]), whole


def _boundary_edges(padded: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each pixel side that faces another label: the pixel, which side, and the index of the next such edge."""
    flat, width = padded.ravel(), padded.shape[1]
    ahead = np.array([1, width, -1, -width])
    above, left = (
        np.flatnonzero(flat[:-width] != flat[width:]),
        np.flatnonzero(flat[:-1] != flat[1:]),
    )
    keys = np.concatenate([(above + width) * 4, left * 4 + 1, above * 4 + 2, (left + 1) * 4 + 3])
    keys = np.sort(keys[flat[keys >> 2] > 0])
    pixel, side = keys >> 2, keys & 3

    straight = pixel + ahead[side]
    diagonal = straight + ahead[side - 1]
    goes_on = flat[straight] == flat[pixel]
    turns_out = goes_on & (flat[diagonal] == flat[pixel])
    next_pixel = np.where(turns_out, diagonal, np.where(goes_on, straight, pixel))
    next_side = (side + ~goes_on - turns_out) & 3
    return pixel, side, np.searchsorted(keys, next_pixel * 4 + next_side)


def _walk(following: NDArray) -> tuple[NDArray, NDArray]:
    """Order the edges ring by ring. The rings are chained into one path, which SciPy walks in a single call."""
    count = len(following)

    def graph(successor: NDArray) -> csr_array:
        return csr_array(
            (np.ones(count), successor.astype(np.int32), np.arange(count + 1, dtype=np.int32)),
            (count,) * 2,
        )

    rings, ring = csgraph.connected_components(graph(following), connection="strong")
    last = np.empty(rings, np.intp)
    last[ring] = np.arange(count)
    chained = following.copy()
    chained[last] = np.roll(following[last], -1)
    order = csgraph.breadth_first_order(
        graph(chained), following[last[0]], return_predecessors=False
    )
    return order, ring[order]


def _vertices(
    start: NDArray, side: NDArray, turns: NDArray, ring: NDArray, size: tuple
) -> tuple[NDArray, NDArray]:
    """Each edge offers its starting corner, kept on the image's border, and its midpoint, kept where the line bends."""
    first = np.flatnonzero(np.diff(ring, prepend=-1))
    last = np.append(first[1:], len(ring)) - 1
    before, after = np.arange(-1, len(ring) - 1), np.arange(1, len(ring) + 1)
    before[first], after[last] = last, first

    on_border = (
        (start[:, 0] == 0)
        | (start[:, 1] == 0)
        | (start[:, 0] == size[0])
        | (start[:, 1] == size[1])
    )
    ends_on_border = on_border[after]
    bends = np.where(on_border | ends_on_border, turns | turns[before], side[before] != side[after])
    keep = np.column_stack([on_border, bends & ~(on_border & ends_on_border)]).ravel()
    xy = np.stack([start, start + _HEADINGS[side] / 2], axis=1).reshape(-1, 2)
    return xy[keep], ring.repeat(2)[keep]
