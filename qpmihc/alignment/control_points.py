"""Matching points that the user marked on both images."""

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.alignment.transform import Transform, apply, fit_affine, nodes
from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects
from qpmihc.core.regions import has_class

_FEWEST = 4
_WORST_MISS = 0.05
"""Of the points' own extent."""
_NODES = 33


def paired(images: dict[str, Objects], class_name: str) -> tuple[NDArray, NDArray]:
    """Pair the points of a class on two labelled images: annotations by name, and their points in the order clicked."""
    found = [_by_name(label, objects, class_name) for label, objects in images.items()]
    counts = [{name: len(points) for name, points in one.items()} for one in found]
    if counts[0] != counts[1]:
        name = min(
            name for name in counts[0] | counts[1] if counts[0].get(name) != counts[1].get(name)
        )
        tally = " but ".join(
            f"{count.get(name, 0)} on {label}" for label, count in zip(images, counts, strict=True)
        )
        raise InputError(
            f"Control points{name and f' named {name!r}'}: {tally}. Mark the same points on both."
        )
    on_fixed, on_moving = (np.concatenate([one[name] for name in sorted(one)]) for one in found)
    return on_fixed, on_moving


def _by_name(label: str, objects: Objects, class_name: str) -> dict[str, NDArray]:
    marks = objects[
        has_class(objects, [class_name]) & (shapely.get_dimensions(objects.geometry.values) == 0)
    ]
    if marks.empty:
        raise InputError(
            f"{label} has no points of class {class_name}. Mark them with QuPath's Points tool, and save."
        )
    names = marks["name"].fillna("").str.strip().str.casefold() if len(marks) > 1 else [""]
    if len(set(names)) < len(marks):
        raise InputError(
            f"{label} has several annotations of class {class_name} that no name tells apart. Put all the points in "
            "one annotation, or give each annotation the same name as its partner."
        )
    return dict(zip(names, map(shapely.get_coordinates, marks.geometry), strict=True))


def fit(on_fixed: NDArray, on_moving: NDArray) -> Transform:
    """The affine through the points, if they agree on one."""
    if on_fixed.shape != on_moving.shape or on_fixed.shape[1:] != (2,) or len(on_fixed) < _FEWEST:
        raise InputError(
            f"Mark the same {_FEWEST} or more control points on each image, spread over the tissue."
        )
    for points in on_fixed, on_moving:
        longest, shortest = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if shortest <= 0.02 * longest:
            raise InputError("The control points lie along a line. Add some to either side of it.")
    affine = fit_affine(on_fixed, on_moving)
    misses = np.hypot(*(apply(affine, on_fixed) - on_moving).T)
    if misses.max() > _WORST_MISS * np.hypot(*np.ptp(on_moving, axis=0)):
        x, y = on_fixed[misses.argmax()]
        raise InputError(
            f"The control points do not agree: the one at x = {x:.0f}, y = {y:.0f} on the fixed image is "
            f"{misses.max():.0f} pixels from its partner. Check it, and that both were clicked in the same order."
        )
    return Transform(affine)


def bend(
    start: Transform, on_fixed: NDArray, on_moving: NDArray, size: tuple[int, int]
) -> Transform:
    """Add the thin-plate spline that brings each point to its partner."""
    from scipy.interpolate import RBFInterpolator

    spacing = size[0] / (_NODES - 1), size[1] / (_NODES - 1)
    spline = RBFInterpolator(
        on_fixed / max(size), start.to_fixed(on_moving) - on_fixed, smoothing=1e-4
    )
    further = spline(nodes((_NODES, _NODES), spacing).reshape(-1, 2) / max(size))
    return start.then_moved(further.reshape(_NODES, _NODES, 2), spacing)
