"""Carry annotations from the moving image to the fixed one."""

import numpy as np
import shapely

from qpmihc.alignment.result import Registration
from qpmihc.alignment.transform import nodes
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.core.objects import COLUMNS, Objects, make_objects
from qpmihc.core.regions import is_ignored
from qpmihc.core.repair import repair

_LEAST_MATCHED = 0.6


def check_annotations(annotations: Objects, name: str, size: tuple[int, int]) -> None:
    if annotations[["z", "t"]].to_numpy().any():
        raise InputError(
            f"{name} has annotations beyond its first plane, which alone is registered. Remove those."
        )
    if len(annotations) and not annotations.intersects(shapely.box(0, 0, *size)).any():
        raise InputError(
            f"None of the annotations lies on {name}. Give those that were drawn on it."
        )


def carry(annotations: Objects, registration: Registration) -> tuple[Objects, Objects]:
    """The same annotations on the fixed image: those where the images match, and those where they do not.

    The local error takes the place of their old measurements.
    """
    # Straight edges bend with the tissue.
    dense = shapely.segmentize(
        np.asarray(annotations.geometry), max(registration.moving.size) / 400
    )
    shapes = repair(shapely.simplify(shapely.transform(dense, registration.transform_points), 0.1))
    unit, factor = registration.error_unit
    errors = np.array([_error_around(shape, registration) for shape in shapes]) * factor
    is_sure = np.isfinite(errors) | (registration.method == "control points")
    is_sure &= shapely.intersects(shapes, shapely.box(0, 0, *registration.fixed.size))
    # A fold or a tear never matches, and a region must not arrive without its exclusions.
    is_sure |= is_ignored(annotations) & shapely.intersects(
        shapes, shapely.union_all(shapes[is_sure])
    )
    kept = {name: annotations[name] for name in COLUMNS if name not in ("geometry", "nucleus")}
    carried = make_objects(
        shapes, kept | {"object_type": "annotation", f"Registration error {unit}": errors}
    )
    return carried[is_sure], carried[~is_sure]


def _error_around(shape: Geometry, registration: Registration) -> float:
    """The median local error in and near a shape, or NaN if most of the tissue there is unmatched."""
    x, y = np.moveaxis(nodes(registration.errors_px.shape, registration.error_spacing), -1, 0)
    spacing = max(registration.error_spacing)
    near = shape.simplify(spacing / 4).buffer(2 * spacing)
    errors = registration.errors_px[
        shapely.intersects_xy(near, x, y) & ~np.isnan(registration.errors_px)
    ]
    matched = errors[np.isfinite(errors)]
    return float(np.median(matched)) if len(matched) > _LEAST_MATCHED * len(errors) else np.nan
