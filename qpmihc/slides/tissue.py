"""Tell tissue from glass."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, scale, union_of
from qpmihc.slides.slide import Patch, Slide
from qpmihc.slides.views import overview


def glass_color(slide: Slide) -> NDArray:
    patch, _ = overview(slide, 512)
    pixels = patch.pixels[patch.imaged]
    return np.maximum(np.percentile(pixels, 99, axis=0), 200) if len(pixels) else np.full(3, 255.0)


def tissue_mask(patch: Patch, pixel_size_um: float, glass: NDArray) -> NDArray[np.bool_]:
    stained = ((patch.pixels < 0.95 * glass).any(axis=2) & patch.imaged).astype(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(8 / pixel_size_um) + 1,) * 2)
    return (cv2.morphologyEx(stained, cv2.MORPH_CLOSE, disc) > 0) & patch.imaged


def detect_tissue(slide: Slide) -> Geometry:
    patch, downsample = overview(slide, 2048)
    mask = tissue_mask(patch, downsample[0] * slide.require_pixel_size()[0], glass_color(slide))
    rows, edges = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return scale(union_of(shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)), downsample)
