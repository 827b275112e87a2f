"""How well two aligned images agree, in figures and at a glance."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from qpmihc.alignment.blocks import BLOCK, CLEAR, Matches
from qpmihc.alignment.density import Density
from qpmihc.alignment.result import Registration
from qpmihc.alignment.transform import Transform
from qpmihc.alignment.warp import Warped
from qpmihc.core.geometry import Geometry, scale
from qpmihc.core.outlines import mask_to_polygons
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Slide
from qpmihc.slides.tissue import morphed
from qpmihc.slides.views import overview

_MASK_SIDE, _OVERLAY_SIDE = 1024, 2000
_FINEST_MASK_UM = 4.0
_LEAST_GLASS = 0.05
_TISSUE_SIDE, _TISSUE_MARGIN = 2048, 16
_NEAR_PX, _LEAST_SUPPORT = 4.0, 0.55
_RESOLUTION_PX = 0.5
"""A match cannot vouch for less than this, at the scale that it was made at."""


def local_errors(matches: Matches) -> NDArray:
    """As Registration.errors_px. One block may match by chance, so most of those around it must match too."""
    distance, compared = np.linalg.norm(matches.shifts, axis=2), np.isfinite(matches.trust)
    side = 2 * max(1, BLOCK // matches.step) + 1
    support, count = (
        ndimage.uniform_filter(one, side, mode="constant")
        for one in (np.nan_to_num(matches.trust) * (distance < _NEAR_PX), compared.astype(float))
    )
    is_matched = (matches.trust > CLEAR) & (support > _LEAST_SUPPORT * count)
    errors = np.hypot(distance, _RESOLUTION_PX) * matches.downsample[0]
    return np.select([is_matched, compared], [errors, np.inf], np.nan)


def mask_agreement(
    fixed: Density, moving: Density, transform: Transform
) -> dict[str, float | None]:
    """The moving tissue as a prediction of the fixed tissue, over the part that both images cover."""
    factor = max(
        1, max(fixed.size) / _MASK_SIDE, _FINEST_MASK_UM / (fixed.pixel_size_um or (np.inf,))[0]
    )
    linear = transform.affine[:, :2] * fixed.square(factor)
    own = moving.square(max(1, float(np.hypot(*linear[0])), max(moving.size) / (4 * _MASK_SIDE)))
    truth, mask = fixed.tissue(fixed.square(factor)), moving.tissue(own)
    onto_mask = Transform(
        transform.affine / np.array(own)[:, None], transform.displacement, transform.spacing
    )
    warped = Warped(ArraySlide(mask.pixels, imaged=mask.imaged), onto_mask, fixed.size, None)
    predicted = warped.read_scaled(fixed.grid(fixed.square(factor)), fixed.square(factor))
    both = truth.imaged & predicted.imaged
    return confusion_rates(truth.pixels[both] > 0.5, predicted.pixels[both] > 0.5)


def confusion_rates(
    truth: NDArray[np.bool_], predicted: NDArray[np.bool_]
) -> dict[str, float | None]:
    """A rate with nothing to rest on is None, as are the rates of glass where either mask has next to none."""
    hits = {
        "sensitivity": predicted[truth],
        "specificity": ~predicted[~truth],
        "ppv": truth[predicted],
        "npv": ~truth[~predicted],
    }
    rates = {name: float(each.mean()) if each.size else None for name, each in hits.items()}
    if min(hits["specificity"].size, hits["npv"].size) < _LEAST_GLASS * truth.size:
        rates["specificity"] = rates["npv"] = None
    return rates


def tissue_area(fixed: Slide, moving: Slide, found: Registration) -> Geometry:
    """Wherever either image shows tissue, with a wide margin, in fixed pixels."""
    factor = max(1, max(fixed.size) / _TISSUE_SIDE)
    images = (
        Density(fixed, found.fixed.is_brightfield),
        Density(found.warp(moving), found.moving.is_brightfield),
    )
    either = np.any([image.tissue((factor, factor)).pixels[..., 0] > 0 for image in images], axis=0)
    widened = morphed(either, cv2.MORPH_DILATE, _TISSUE_MARGIN)
    return scale(shapely.MultiPolygon(list(mask_to_polygons(widened))), (factor, factor))


def overlay(fixed: Slide, moving: Slide, found: Registration) -> NDArray[np.uint8]:
    """The fixed image in green and the moving one in magenta: grey or white where they agree."""
    green, downsample = overview(Density(fixed, found.fixed.is_brightfield), _OVERLAY_SIDE)
    magenta = found.warp(Density(moving, found.moving.is_brightfield)).read_scaled(
        fixed.grid(downsample), downsample
    )
    return (
        np.clip(np.dstack([magenta.pixels, green.pixels, magenta.pixels]), 0, 1) ** 0.7 * 255
    ).astype(np.uint8)
