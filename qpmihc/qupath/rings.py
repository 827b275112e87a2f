"""Shapes as flat arrays, from which GeoJSON and the arrays for QuPath are both written."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes


class Rings(NamedTuple):
    """A shape has parts, a part has rings, a ring has vertices. A point or a line is a part with one ring."""

    xy: NDArray[np.float64]
    vertex_counts: NDArray[np.int64]
    """One a ring."""
    ring_counts: NDArray[np.int64]
    """One a part."""
    part_counts: NDArray[np.int64]
    """One a shape; 0 for an empty or missing one."""


def flatten(shapes: Shapes) -> Rings:
    parts, part_counts = _split(
        shapes, shapely.get_type_id(shapes) > shapely.GeometryType.POLYGON, shapely.get_parts
    )
    rings, ring_counts = _split(parts, shapely.get_num_interior_rings(parts) > 0, shapely.get_rings)
    return Rings(
        shapely.get_coordinates(shapes),
        shapely.get_num_coordinates(rings),
        ring_counts,
        part_counts,
    )


def _split(
    shapes: Shapes, compound: NDArray[np.bool_], pieces_of: Callable
) -> tuple[Shapes, NDArray[np.int64]]:
    """Take apart only the compound shapes: GEOS copies each piece, and nearly all cells are a single ring."""
    pieces, owners = pieces_of(shapes[compound], return_index=True)
    pieces = np.concatenate([shapes[~compound], pieces])
    owners = np.concatenate([np.flatnonzero(~compound), np.flatnonzero(compound)[owners]])
    order = np.argsort(owners, kind="stable")
    order = order[shapely.get_num_coordinates(pieces[order]) > 0]
    return pieces[order], np.bincount(owners[order], minlength=len(shapes))


def offsets(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
