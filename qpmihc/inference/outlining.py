"""From a view's map of classes to pieces: single cells, and areas such as nests."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.outlines import label_patches, trace
from qpmihc.inference.pieces import AREA, CELL, make_pieces
from qpmihc.inference.splitting import fill_holes, grow
from qpmihc.inference.view import ChunkView

SMALLEST_CELL_UM2 = 9.0
"""Just over a cell's core, so that a centre with no stain round it is no cell."""

Measure = Callable[[NDArray, int | None], Mapping[str, NDArray]]
"""Named values at flat indices of the view's maps, for the area class of that code, or for cells. An object gets
their means."""


class Centres(NamedTuple):
    xy: NDArray
    """Whole pixels of the map."""
    codes: NDArray
    confidence: NDArray


def outline(
    view: ChunkView, classes: NDArray[np.uint8], centres: Centres, measure: Measure
) -> Objects:
    """`classes` holds 0 for nothing, and otherwise a class's code plus 1."""
    areas = (
        outline_areas(view, AREA, filled_mask(view, classes, code), code, measure)
        for code in codes_of(view, "areas")
    )
    return concat_objects([_cells(view, classes, centres, measure), *areas])


def codes_of(view: ChunkView, kind: str) -> NDArray[np.intp]:
    return np.flatnonzero([each.kind == kind for each in view.card.classes])


def filled_mask(view: ChunkView, classes: NDArray[np.uint8], code: int) -> NDArray[np.bool_]:
    step = view.step_of(classes)
    return fill_holes(classes == code + 1, step * view.card.pixel_size_um) & view.usable(step)


def outline_areas(
    view: ChunkView, role: str, mask: NDArray[np.bool_], code: int, measure: Measure
) -> Objects:
    labels = np.zeros(mask.shape, np.int32)
    view.core(labels)[:] = patches = label_patches(view.core(mask))
    present, shapes = view.outline_core(patches, view.step_of(mask))
    return make_pieces(role, shapes, code, _means(labels, present, code, measure))


def _cells(
    view: ChunkView, classes: NDArray[np.uint8], centres: Centres, measure: Measure
) -> Objects:
    """Cells in the margin compete for pixels too, but are the neighbouring chunk's to report."""
    step = view.step_of(classes)
    pixel_size_um = step * view.card.pixel_size_um
    labels = grow(classes, centres.xy, centres.codes + 1, pixel_size_um)
    present, shapes = trace(labels, holes=False)
    owned = view.owns(centres.xy, step) & (
        shapely.area(shapes) * pixel_size_um**2 >= SMALLEST_CELL_UM2
    )
    means = _means(labels, present[owned], None, measure) | {
        "Confidence": centres.confidence[owned]
    }
    return make_pieces(
        CELL,
        shapely.transform(shapes[owned], lambda xy: view.on_grid(xy, step)),
        centres.codes[owned],
        means,
    )


def _means(
    labels: NDArray, present: NDArray, code: int | None, measure: Measure
) -> dict[str, NDArray]:
    places = np.flatnonzero(labels > 0)
    owners = labels.ravel()[places].astype(np.intp)
    sizes = np.bincount(owners)[present]
    return {
        name: np.bincount(owners, values)[present] / sizes
        for name, values in measure(places, code).items()
    }
