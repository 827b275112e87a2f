"""Tissue that cannot be read: under ink, out of focus, or folded.

Light passes between and through the cells of a single section, even a darkly stained one. Ink and folds leave no
bright gap, so they are found by the *floor*: the optical density of the brightest spot in a disc of 56 µm. How deep
a floor clean tissue can have depends on its hue. Blur is found where coarse detail has no fine detail to go with it.

Both are judged on squares of about 8 µm, and each square depends only on those within `REACH`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpmihc.slides.slide import Patch

Mask = NDArray[np.bool_]
Color = tuple[float, ...]

KINDS = ("ink", "blur", "fold")
INK, BLUR, FOLD = 1, 2, 3
"""The kinds as a map holds them. Readable squares are 0."""

PIXEL_UM = 1.0
"""The pixels to give. Up to twice this size will do."""
SQUARE, REACH = 8, 12
"""A square's side in those pixels, and the squares that are needed all round the ones to judge."""

# Radii and steps, in squares. Those of ink, and those of blur, each add up to REACH.
_FLOOR_RADIUS, _INK_SPREAD = 3, 7
_DETAIL_RADIUS, _BLUR_RADIUS, _BLUR_SPREAD = 2, 2, 4
_MARGIN = 2

_FAINT_INK, _FAINTEST_INK, _THICK_EOSIN = 0.27, 0.2, 1.35
"""Floors, as natural logarithms: the least of ink in a stain's hue, of any ink, and of H&E in several layers."""
_MOST_SHADING = 0.9
"""Darker corners are a black filling or a frame, and say nothing of the rest."""
_FLAT = 0.035
"""The texture under which a brown floor has no cells in it, and so is no DAB."""

_SOFT, _SHARP = 0.22, 0.3
"""Fine over coarse detail: a Gaussian blur of 1 µm gives about 0.2, and a scan in focus 0.5."""
_ENOUGH_DETAIL = 12.0
"""Grey levels of coarse detail. With less, glass and mucus would be judged by their noise."""
_NOISE = 2.0
"""The detail at 2 µm that a sensor adds, in grey levels."""


class Backdrop(NamedTuple):
    """What a whole image says of how its clean parts look."""

    clear: Color
    """The red, green and blue of its brightest parts."""
    shading: float
    """The optical density by which a camera's optics darken its corners."""
    has_eosin: bool
    sheet_colors: tuple[Color, ...]
    """Of the chromogens, other than DAB, that may fill wide areas."""
    pixel_size_um: float
    """Of the scan, which can show no finer detail."""


def backdrop_of(
    overview: Patch,
    pixel_size_um: float,
    may_have_eosin: bool = True,
    sheet_colors: Sequence[Color] = (),
) -> Backdrop:
    """From a small picture of a whole RGB image, and the size of the image's own pixels.

    Red and purple ink look like eosin. Unless the image `may_have_eosin`, pink is a stain only if it is the rule there.
    """
    step = max(1, max(overview.imaged.shape) // 128)
    overview = Patch(*(np.ascontiguousarray(part[::step, ::step]) for part in overview))
    pixels = overview.pixels[overview.imaged]
    # Pure white may be a scanner's filling for what it skipped, with true glass beside it.
    is_white = pixels.min(axis=1) >= 254
    if is_white.all():
        return Backdrop((255.0,) * 3, 0.0, may_have_eosin, tuple(sheet_colors), pixel_size_um)
    brightness = np.where(is_white, 0, pixels.sum(axis=1))
    clear = np.median(pixels[brightness >= np.percentile(brightness[~is_white], 98)], axis=0)
    density = optical_density(overview.pixels, clear)
    # Pale parts only, since a pen's circle can be larger than the tissue in it.
    depth, _, pink = _depth_and_hue(density[overview.imaged])
    is_pale = (depth > 0.06) & (depth < 0.6)
    has_eosin = may_have_eosin or (is_pale & (pink > 0.3)).sum() > 0.6 * is_pale.sum()
    shading = _shading(density, overview.imaged)
    return Backdrop(
        tuple(clear.tolist()), shading, bool(has_eosin), tuple(sheet_colors), pixel_size_um
    )


def find_unreadable(patch: Patch, pixel_size_um: float, backdrop: Backdrop) -> NDArray[np.uint8]:
    """Map the unreadable squares of an RGB patch whose sides are multiples of `SQUARE`.

    Returns 0, `INK`, `BLUR` or `FOLD` for each square. Those within `REACH` of the border lack their context.
    """
    imaged = shrunk(patch.imaged.view(np.uint8) * np.uint8(255), SQUARE) == 255
    ink, fold = _ink_and_folds(shrunk(patch.pixels, 2), imaged, backdrop)
    # An enlarged scan is soft without being out of focus.
    coarseness = max(1.0, backdrop.pixel_size_um / (0.8 * pixel_size_um))
    blur = _blur(cv2.cvtColor(patch.pixels, cv2.COLOR_RGB2GRAY), imaged, coarseness)
    masks = [_grown(mask, _MARGIN) for mask in (ink, fold, blur)]
    return np.select(masks, [INK, FOLD, BLUR]).astype(np.uint8)


def _ink_and_folds(
    pixels: NDArray[np.uint8], imaged: NDArray[np.bool_], backdrop: Backdrop
) -> tuple[Mask, Mask]:
    """From pixels of about 2 µm. A floor too deep for clean tissue is followed out to its rim."""
    density = optical_density(pixels, backdrop.clear)
    side = SQUARE // 2
    # With the anchor in the corner, every `side`-th pixel holds the least of its own square.
    gaps = cv2.erode(density, np.ones((side, side), np.uint8), anchor=(0, 0))[::side, ::side]
    gaps = (gaps - np.float32(backdrop.shading)) * imaged[..., None]
    floor = cv2.erode(gaps, _disc(_FLOOR_RADIUS))
    if floor.max() <= _FAINTEST_INK:
        return np.zeros_like(imaged), np.zeros_like(imaged)

    grey = cv2.transform(density, np.full((1, 3), 1 / 3))
    texture = cv2.blur(shrunk(cv2.absdiff(grey, cv2.blur(grey, (5, 5))), side), (5, 5))
    depth, blue, pink = _depth_and_hue(floor)
    is_eosin = (pink > 0.25) & backdrop.has_eosin
    is_usual = (pink > -0.25) & (pink < 0.42)  # any mixture of DAB and haematoxylin
    is_chromogen = is_usual & (blue > -0.8) & (blue < -0.2)  # DAB, from pale to nearly black
    for color in backdrop.sheet_colors:
        _, its_blue, its_pink = _depth_and_hue(
            optical_density(np.array([[color]], np.uint8), backdrop.clear)
        )
        is_chromogen |= np.hypot(blue - its_blue, pink - its_pink) < 0.25
    # Crowded cells deepen the floor too, but unlike ink they bring texture with them.
    crowded = np.where(is_usual, _FAINT_INK, _FAINTEST_INK) + 0.5 * texture + 18 * texture**2
    deepest_clean = np.select(
        [is_chromogen & (texture > _FLAT), is_eosin], [np.inf, _THICK_EOSIN], crowded
    )
    seeds = depth > deepest_clean
    # The rim of a stroke is at least half as deep as its middle, or it would run on into any dense tissue.
    rim = np.maximum(_FAINTEST_INK, cv2.dilate(depth * seeds, _disc(_INK_SPREAD)) / 2)
    is_dim = _depth_and_hue(gaps)[0] > rim
    # A fold has the section's own colours, and the texture of several layers of cells.
    is_haematoxylin = is_usual & (blue > 0.15)
    is_fold = (is_eosin | is_haematoxylin) & (texture > 0.15)
    return _spread(seeds & ~is_fold, is_dim, _INK_SPREAD), _spread(
        seeds & is_fold, is_dim, _INK_SPREAD
    )


def _blur(grey: NDArray, imaged: NDArray[np.bool_], coarseness: float) -> Mask:
    """Compare detail two octaves apart: 1 with 4 µm, and, for a blur that leaves neither, 2 with 8 µm."""
    # The edge of what was imaged is sharp, whatever the focus.
    levels = [grey.astype(np.float32)]
    for _ in range(3):
        levels.append(shrunk(levels[-1], 2))
    one, two, four = (_detail(level, ~_grown(~imaged, 1)) for level in levels[:3])
    eight = _detail(levels[3], ~_grown(~imaged, 2))
    has_detail = four > _ENOUGH_DETAIL
    is_soft = has_detail & (one * coarseness < _SOFT * four)
    is_soft |= (eight > _ENOUGH_DETAIL / 3) & (
        np.square(two) < np.square(_SOFT * eight) + _NOISE**2
    )
    is_sharp = has_detail & (one * coarseness > _SHARP * four)
    seeds = ~_grown(is_sharp | ~is_soft, _BLUR_RADIUS)
    return _spread(seeds, ~is_sharp & (eight > _NOISE), _BLUR_SPREAD)


def _detail(grey: NDArray[np.float32], counted: Mask) -> NDArray[np.float32]:
    """The root mean square of the Laplacian round each square."""
    energy = shrunk(np.square(cv2.Laplacian(grey, -1)), len(grey) // len(counted)) * counted
    return np.sqrt(np.abs(cv2.blur(energy, (2 * _DETAIL_RADIUS + 1,) * 2)))


def _shading(density: NDArray[np.float32], imaged: NDArray[np.bool_]) -> float:
    """The grey floor that the outermost parts share in three quadrants or more. A stroke crosses only two."""
    rows, columns = np.nonzero(imaged)
    y, x = rows - rows.mean(), columns - columns.mean()
    radius, quadrant = np.hypot(x, y), 2 * (x > 0) + (y > 0)
    grey = density.min(axis=2)[imaged]
    corners = [(quadrant == each) & (radius >= 0.85 * radius.max()) for each in range(4)]
    floors = sorted(np.percentile(grey[corner], 10) if corner.any() else 0.0 for corner in corners)
    shading = float(floors[1])
    return shading if 0 < shading < _MOST_SHADING else 0.0


def optical_density(pixels: NDArray[np.uint8], clear: ArrayLike) -> NDArray[np.float32]:
    """Optical density in natural logarithms. The 8 grey levels added keep black finite, and its noise small."""
    table = np.log(np.add(clear, 8) / np.arange(8, 264)[:, None]).astype(np.float32)
    return np.asarray(cv2.LUT(pixels, table[None]), np.float32)


def _depth_and_hue(density: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The greatest of three densities; then, from -1 to 1, how blue (not brown) and how pink (not green) they are."""
    red, green, blue = np.moveaxis(density, -1, 0)
    depth = np.maximum(np.maximum(red, green), np.maximum(blue, 1e-3))
    return depth, (red - blue) / depth, (green - (red + blue) / 2) / depth


def _spread(seeds: Mask, allowed: Mask, steps: int) -> Mask:
    for _ in range(steps if seeds.any() else 0):
        seeds = seeds | (_grown(seeds, 1) & allowed)
    return seeds


def _grown(mask: Mask, radius: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), _disc(radius)) > 0


def _disc(radius: int) -> NDArray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def shrunk(image: NDArray, factor: int) -> NDArray:
    """The means of boxes, whose side is a power of two. Halving is several times faster than any other factor."""
    for _ in range(factor.bit_length() - 1):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return image
