"""Cells that the pathologist has checked, as labels to train on."""

import numpy as np
import shapely

from qpmihc.core.geometry import union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.regions import LABELLED, drawn_areas, has_class, on_plane
from qpmihc.core.units import PixelSize
from qpmihc.qupath.edits import match_cells
from qpmihc.qupath.ledger import our_detections, users_dots
from qpmihc.qupath.parents import cores

REVIEWED = "Reviewed*"
"""The class of an annotation in which the pathologist has checked every cell."""

_LARGEST_CELL_UM2 = 400.0


def reviewed_as_labels(objects: Objects, pixel_size: PixelSize) -> Objects:
    """The annotations, with each `Reviewed*` one as a `Region*`, and qpmihc's objects in it as dots and outlines."""
    annotations = objects[objects["object_type"].isin(["annotation", "tma_core"])]
    areas = drawn_areas(annotations)
    reviewed = areas[has_class(areas, [REVIEWED])]
    ours, dots = our_detections(objects), users_dots(annotations)
    labels = [annotations.drop(index=reviewed.index), reviewed.assign(**{"class": LABELLED})]
    for plane, own in reviewed.groupby(["z", "t"]):
        here = on_plane(ours, plane)
        here = here[shapely.intersects(union_of(own.geometry.to_numpy()), here.geometry.to_numpy())]
        labels.append(_as_labels(here, on_plane(dots, plane), pixel_size))
    return concat_objects(labels)


def _as_labels(found: Objects, dots: Objects, pixel_size: PixelSize) -> Objects:
    """A cell that the pathologist also put a dot on is labelled by that dot alone."""
    shapes = cores(found)
    is_cell = shapely.area(shapes) * pixel_size[0] * pixel_size[1] <= _LARGEST_CELL_UM2
    dotted = np.isin(
        np.arange(len(found)), match_cells(dots, found, np.flatnonzero(is_cell), pixel_size)
    )
    columns = {name: found[name] for name in ("class", "color", "z", "t")}
    labels = make_objects(
        np.where(is_cell, shapely.centroid(shapes), shapes),
        {"object_type": "annotation", **columns},
    )
    return labels[~dotted]
