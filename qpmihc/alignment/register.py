"""Align one image to another."""

from os import PathLike

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpmihc.alignment import control_points
from qpmihc.alignment.agreement import local_errors, mask_agreement
from qpmihc.alignment.blocks import match_blocks
from qpmihc.alignment.density import Density
from qpmihc.alignment.refine import ENOUGH_EVIDENCE, PLAIN_EVIDENCE, Rough, refine, try_out
from qpmihc.alignment.result import Image, Method, Registration
from qpmihc.alignment.search import candidates
from qpmihc.alignment.transform import Transform, fit_affine
from qpmihc.core.errors import InputError
from qpmihc.slides.open import open_slide
from qpmihc.slides.slide import Slide


def register(
    fixed: str | PathLike[str] | Slide,
    moving: str | PathLike[str] | Slide,
    *,
    non_rigid: bool = True,
    points: tuple[ArrayLike, ArrayLike] | None = None,
) -> Registration:
    """Align two brightfield or fluorescence images, through any rotation, mirroring and scale.

    Parameters
    ----------
    fixed : str, Path or Slide
        The image that stays as it is.
    moving : str, Path or Slide
        The image to move onto it.
    non_rigid : bool, optional
        Whether the tissue may also stretch smoothly. If not, the transform is affine.
    points : (array, array), optional
        Control points: (n, 2) pixels on `fixed`, and the same places on `moving`. They give the
        start, and the whole transform where the images have no detail in common.

    Returns
    -------
    Registration
        With `transform_points`, `local_error_um` and `warp`.

    Raises
    ------
    InputError
        If the images do not align.
    """
    a, b = (Density(one if isinstance(one, Slide) else open_slide(one)) for one in (fixed, moving))
    method: Method
    if points is None:
        a, b, rough = _search(a, b)
        method, (transform, factor) = "automatic", refine(a, b, rough)
    else:
        method, transform, factor = _from_points(
            a, b, np.asarray(points[0], float), np.asarray(points[1], float), non_rigid
        )
    if not non_rigid and transform.displacement.any():
        matches = match_blocks(a, b, transform, factor)
        places = matches.nodes[np.isfinite(matches.trust)]
        transform = Transform(fit_affine(places, transform.to_moving(places)))
    matches = match_blocks(a, b, transform, factor)
    fixed_image, moving_image = (
        Image(one.name, one.size, one.pixel_size_um, one.is_brightfield) for one in (a, b)
    )
    errors, masks = local_errors(matches), mask_agreement(a, b, transform)
    return Registration(
        fixed_image, moving_image, transform, method, errors, matches.spacing, masks
    )


def _search(fixed: Density, moving: Density) -> tuple[Density, Density, Rough]:
    """Failing all else, try the other reading of dark and light: an image that is all tissue does not show which."""
    for attempt in range(2):
        if attempt and moving.slide.is_rgb and not fixed.slide.is_rgb:
            fixed = Density(fixed.slide, not fixed.is_brightfield)
        elif attempt:
            moving = Density(moving.slide, not moving.is_brightfield)
        best = None
        for affine in candidates(fixed, moving):
            rough = try_out(fixed, moving, Transform(affine))
            best = rough if rough.evidence > (best.evidence if best else ENOUGH_EVIDENCE) else best
            if rough.evidence > PLAIN_EVIDENCE:
                break
        if best:
            return fixed, moving, best
    raise InputError(
        f"{moving.name} does not align with {fixed.name}: they have too little detail in common. If they do show "
        "the same tissue, mark at least 4 matching points on each in QuPath and use --control-points."
    )


def _from_points(
    fixed: Density, moving: Density, on_fixed: NDArray, on_moving: NDArray, non_rigid: bool
) -> tuple[Method, Transform, float]:
    diagonal = float(np.hypot(*fixed.size))
    start = control_points.fit(on_fixed, on_moving)
    rough = try_out(fixed, moving, start)
    if rough.evidence >= ENOUGH_EVIDENCE:
        refined, factor = refine(fixed, moving, rough)
        before, after = (
            np.median(np.hypot(*(one.to_fixed(on_moving) - on_fixed).T)) for one in (start, refined)
        )
        if after < before + 0.01 * diagonal:
            return "control points, refined", refined, factor
    return (
        "control points",
        control_points.bend(start, on_fixed, on_moving, fixed.size) if non_rigid else start,
        rough.factors[1],
    )
