"""Tell tissue from glass.

Tissue has fine dark detail, or a colour unlike the glass's. Darkness alone does not count: the palest stroma is within
2% of the glass, and a camera's corners and an eyepiece's border are far darker than that.
"""

from functools import reduce

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, scale
from qpmihc.slides.slide import Downsample, Patch, Slide, Window
from qpmihc.slides.unreadable import Mask

# As shares of the glass's brightness.
_DETAIL, _TINT = 0.016, 0.06
# A pixel depends on twice the sum of these radii.
_DETAIL_UM, _GAP_UM = 4.0, 8.0

_COARSE_SIDE, _COARSE_GAP_UM, _SPECK_UM2 = 3000, 24.0, 1500.0
_PEN_RADIUS_UM, _PEN_SAMPLE_SPACING_UM, _PEN_DETAIL = 50.0, 500.0, 0.0125
_WIDEST_PEN_UM = 1500.0
_SNAPSHOT_PIXELS = 50_000_000


def is_snapshot(slide: Slide) -> bool:
    return not slide.is_pyramid and slide.size[0] * slide.size[1] < _SNAPSHOT_PIXELS


def default_area(slide: Slide) -> Geometry:
    """What is analysed of an image on which nothing is drawn."""
    return shapely.box(0, 0, *slide.size) if is_snapshot(slide) else detect_tissue(slide)


def glass_color(slide: Slide) -> NDArray:
    """The red, green and blue of empty glass: the brightest pixels, or their grey if they are plainly stained."""
    return glass_in(overview_of(slide))


def overview_of(slide: Slide) -> Patch:
    """The whole image, at most 512 pixels wide and high."""
    factor = 2.0 ** max(0, np.ceil(np.log2(max(slide.size) / 512)))
    return slide.read_scaled(slide.grid((factor, factor)), (factor, factor))


def glass_in(patch: Patch) -> NDArray:
    step = max(1, max(patch.imaged.shape) // 96)
    pixels = patch.pixels[::step, ::step][patch.imaged[::step, ::step]]
    darkest = reduce(np.minimum, pixels.T)
    # Pure white is either overexposed glass or a scanner's filling for what it skipped, with true glass beside it.
    is_white = darkest >= 254
    if is_white.all():
        return np.full(patch.pixels.shape[2], 255.0)
    glass = np.median(
        pixels[~is_white & (darkest >= np.percentile(darkest[~is_white], 97))], axis=0
    )
    if is_white.mean() > 0.01 and glass.min() < max(0.96 * glass.max(), 200):
        return np.full(len(glass), 255.0)
    is_pink = len(glass) == 3 and glass[1] < 0.96 * min(glass[0], glass[2])
    # A halogen lamp makes glass as yellow as pale DAB, but no stain is so even.
    is_even = (np.abs(pixels - glass).max(axis=1) <= 4).mean() > 0.08
    palest_stain = 0.55 if is_even and glass.argmin() == 2 else 0.75
    is_stained = is_pink or glass.min() < max(palest_stain * glass.max(), 100)
    return np.full(len(glass), max(glass.max(), 220.0)) if is_stained else glass


def tissue_mask(patch: Patch, pixel_size_um: float, glass: NDArray) -> Mask:
    """Tissue without glass, tears, lumens or fat. Made for 2 µm pixels, where each depends on those within 24 µm."""
    side = 2 * max(1, int(_DETAIL_UM / pixel_size_um)) + 1
    lightness, tint = _lightness_and_tint(patch.pixels, glass)
    detail = cv2.morphologyEx(lightness, cv2.MORPH_BLACKHAT, np.ones((side, side), np.uint8))
    # Solid DAB is nearly black, but still has a hue.
    is_tinted = tint > np.clip(lightness / 2, _TINT / 2, _TINT)
    found = ((detail > _DETAIL) | is_tinted) & patch.imaged
    return morphed(found, cv2.MORPH_CLOSE, _GAP_UM / pixel_size_um) & patch.imaged


def signal_mask(patch: Patch) -> Mask:
    """Where a fluorescence image is brighter than its background in any channel."""
    if not patch.imaged.any():
        return patch.imaged
    pixels = np.nan_to_num(patch.pixels.astype(np.float32))
    low, high = np.percentile(pixels[patch.imaged], [2, 99.5], axis=0)
    signal = ((pixels - low) / np.maximum(high - low, max(0.1 * (high - low).max(), 1e-12))).max(
        axis=2
    )
    return (cv2.GaussianBlur(signal, (0, 0), 1) > 0.06) & patch.imaged


def detect_tissue(slide: Slide) -> Geometry:
    """The pieces of tissue on a whole slide, coarse and with narrow gaps closed, without dust or coverslip.

    Pen is left out too, except on and beside the tissue, where a run then finds it unreadable and says so.
    """
    from qpmihc.core.outlines import mask_to_polygons

    longest_um = float(np.multiply(slide.size, slide.require_pixel_size()).max())
    pixel_um = 2.0 ** max(1, np.ceil(np.log2(longest_um / _COARSE_SIDE)))
    downsample = slide.downsample(pixel_um)
    patch = slide.read_scaled(slide.grid(downsample), downsample)
    mask = (
        _stained_pieces(slide, patch, pixel_um)
        if slide.is_rgb
        else _closed(signal_mask(patch), patch, pixel_um)
    )
    pieces = mask_to_polygons(mask)
    pieces = pieces[
        shapely.area(pieces) * pixel_um**2 >= min(_SPECK_UM2, mask.size * pixel_um**2 / 100)
    ]
    # The grid's last pixel ends near the image's edge, not on it.
    to_edge: Downsample = slide.size[0] / mask.shape[1], slide.size[1] / mask.shape[0]
    return scale(shapely.MultiPolygon(list(pieces)), to_edge)


def morphed(mask: Mask, operation: int, radius: float) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(radius) + 1,) * 2)
    return cv2.morphologyEx(mask.astype(np.uint8), operation, disc) > 0


def _lightness_and_tint(pixels: NDArray, glass: NDArray) -> tuple[NDArray, NDArray]:
    planes = [pixels[..., channel] * np.float32(1 / level) for channel, level in enumerate(glass)]
    red, green, blue = planes
    return (red + green + blue) / 3, np.minimum(reduce(np.maximum, planes), 1) - reduce(
        np.minimum, planes
    )


def _closed(mask: Mask, patch: Patch, pixel_um: float) -> Mask:
    return morphed(mask, cv2.MORPH_CLOSE, max(1, _COARSE_GAP_UM / pixel_um)) & patch.imaged


def _stained_pieces(slide: Slide, patch: Patch, pixel_um: float) -> Mask:
    glass = glass_in(patch)
    pen = _pen(slide, patch, pixel_um, glass)
    mask = _closed(tissue_mask(patch, pixel_um, glass), patch, pixel_um) & ~pen
    count, pieces = cv2.connectedComponents(mask.astype(np.uint8))
    is_tinted = _lightness_and_tint(patch.pixels, glass)[1] > _TINT / 3
    tinted, areas = (
        np.bincount(pieces[where], minlength=count) for where in (mask & is_tinted, mask)
    )
    is_tissue = (tinted > 0.05 * areas) & (
        areas * pixel_um**2 >= min(_SPECK_UM2, mask.size * pixel_um**2 / 100)
    )
    tissue = is_tissue[np.asarray(pieces, np.int32)]
    return tissue | _over_tissue(pen, tissue, pixel_um) if pen.any() else tissue


def _over_tissue(pen: Mask, tissue: Mask, pixel_um: float) -> Mask:
    """The pen that may hide tissue: what lies between two pieces of it, or right beside one."""
    from_tissue = cv2.distanceTransform((~tissue).view(np.uint8), cv2.DIST_L2, 5)
    surroundings = from_tissue <= _WIDEST_PEN_UM / 2 / pixel_um
    depth = cv2.distanceTransform(surroundings.view(np.uint8), cv2.DIST_L2, 5)
    return pen & (depth >= (_WIDEST_PEN_UM / 2 - _PEN_RADIUS_UM) / pixel_um)


def _pen(slide: Slide, patch: Patch, pixel_um: float, glass: NDArray) -> Mask:
    """Wide strokes of an ink's colour, with no nuclei. Doubtful ones stay, for a run to judge and report."""
    red, green, blue = (
        patch.pixels[..., channel] / np.float32(glass[channel]) for channel in range(3)
    )
    is_green = (green > red + 0.15) & (green > blue - 0.03)
    is_red = red > np.maximum(green, blue) + 0.35
    is_black = np.maximum(red, blue) < 0.45
    radius = max(1, _PEN_RADIUS_UM / pixel_um)
    cores = morphed(
        (is_green | is_red | is_black | (blue > red + 0.2)) & patch.imaged, cv2.MORPH_ERODE, radius
    )

    grid = Window(0, 0, *cores.shape[::-1])
    for stretch in grid.blocks(max(1, round(_PEN_SAMPLE_SPACING_UM / pixel_um))):
        core = cores[stretch.slices_in(grid)]
        if len(places := np.argwhere(core)):
            y, x = (places[len(places) // 2] + (stretch.y + 0.5, stretch.x + 0.5)) * pixel_um
            core &= not _has_nuclei(slide, x, y)
    return morphed(cores, cv2.MORPH_DILATE, 2 * radius)


def _has_nuclei(slide: Slide, x_um: float, y_um: float) -> bool:
    """Ink lies on the coverslip, out of focus, and so has no detail of a nucleus's size."""
    pixels, imaged = slide.read(Window(round(x_um / 2), round(y_um / 2), 0, 0).grown(16), 2.0)
    density = np.log(pixels.mean(axis=2, dtype=np.float32) + 20)
    return bool(np.median(np.abs(density - cv2.medianBlur(density, 5))[imaged]) > _PEN_DETAIL)
