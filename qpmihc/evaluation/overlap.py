"""How far predicted compartments overlap the drawn ones."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, Shapes, union_of
from qpmihc.core.objects import Objects
from qpmihc.inference.pieces import Findings
from qpmihc.inputs.labels import LabelledImage
from qpmihc.inputs.strokes import OTHER

SHARED, PREDICTED, DRAWN = range(3)


def by_class(objects: Objects, names: Sequence[str]) -> Shapes:
    """What the objects of each class cover."""
    return np.array(
        [union_of(objects.geometry[objects["class"] == name].to_numpy()) for name in names], object
    )


def judged_area(image: LabelledImage, findings: Findings) -> Geometry:
    """Where the class is known: what was drawn, and the undrawn tissue of a `Region*`, if it can be read."""
    is_other = (image.outlines["class"] == OTHER).to_numpy()
    shapes = image.outlines.geometry.to_numpy()
    covered = union_of(findings.objects.geometry.to_numpy())
    known = union_of([*shapes[~is_other], *shapely.intersection(shapes[is_other], covered)])
    return union_of(known - union_of(list(findings.unreadable.values())))


def overlaps(image: LabelledImage, findings: Findings, names: Sequence[str]) -> NDArray[np.float64]:
    """(classes, 3) µm² of the judged area that are `SHARED`, `PREDICTED` and `DRAWN`."""
    area = judged_area(image, findings)
    predicted, drawn = (
        np.array([union_of(shape & area) for shape in by_class(objects, names)], object)
        for objects in (findings.objects, image.outlines)
    )
    areas = shapely.area(
        np.column_stack([shapely.intersection(predicted, drawn), predicted, drawn])
    )
    return areas * np.prod(image.slide.require_pixel_size())


def dice(areas: NDArray) -> NDArray[np.float64]:
    """From (..., 3) overlaps. NaN for a class that was neither drawn nor predicted."""
    total = areas[..., PREDICTED] + areas[..., DRAWN]
    return 2 * areas[..., SHARED] / np.where(total > 0, total, np.nan)
