"""Labelled areas as arrays at the model's pixel size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Shapes, centroids, polygons_of, scale
from qpmihc.core.progress import say
from qpmihc.evaluation.matching import UNDECIDED, class_codes
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.readable import require_readable
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import glass_color

_CONTEXT = 64
_LONGEST_SIDE = 768
"""A larger labelled area is cut up, since making its targets takes about 100 bytes a pixel for a moment."""
_MOST_LABELLED, MOST_HELD = 200_000_000, 120_000_000
"""Pixels: those that the labelled areas may span, and those that are held in memory, with their context."""


@dataclass(frozen=True)
class Cutout:
    """One connected labelled area, or a rectangle of a large one, with the context round it."""

    image: LabelledImage
    pixel_size_um: float
    corner: tuple[int, int]
    """Where the arrays start on the slide's grid."""
    pixels: NDArray[np.uint8]
    labelled: NDArray[np.bool_]
    glass: NDArray
    xy: NDArray[np.float64]
    """The dots, with the first pixel's centre at (0.5, 0.5)."""
    codes: NDArray[np.intp]
    """Each dot's index among the classes, or `UNDECIDED`."""


class _Part(NamedTuple):
    """A cutout before its pixels are read, on the slide's grid."""

    image: LabelledImage
    shape: shapely.Polygon
    window: Window
    xy: NDArray[np.float64]
    codes: NDArray[np.intp]
    is_own: NDArray[np.bool_]
    """Which dots lie in `shape`. The others lie just beyond a cut, and reach across it."""


def read_cutouts(
    images: Sequence[LabelledImage],
    class_names: Sequence[str],
    pixel_size_um: float,
    most_pixels: int = MOST_HELD,
) -> list[Cutout]:
    """The images' labelled areas or, if they have more than `most_pixels`, a sample that favours the rarest dots."""
    areas = [
        (image, area)
        for image in images
        for area in polygons_of(_on_grid(image, image.area, pixel_size_um))
    ]
    mm2_a_pixel = pixel_size_um**2 / 1e6
    if (pixels := sum(area.envelope.area for _, area in areas)) > _MOST_LABELLED:
        raise InputError(
            f"The labelled areas span {pixels * mm2_a_pixel:.0f} mm², and training takes at most "
            f"{_MOST_LABELLED * mm2_a_pixel:g}. Draw Region* rectangles round only the parts "
            "in which every cell has a dot, or keep to smaller strokes."
        )
    for image in images:
        require_readable(image.slide, pixel_size_um)
    parts = [
        part for image, area in areas for part in _parts(image, area, class_names, pixel_size_um)
    ]
    chosen = _sample(parts, len(class_names), most_pixels)
    if len(chosen) < len(parts):
        used, whole = (
            sum(part.shape.area for part in each) * mm2_a_pixel for each in (chosen, parts)
        )
        dots, all_dots = (sum(part.is_own.sum() for part in each) for each in (chosen, parts))
        say(
            f"To fit in memory, training uses {used:.1f} of the {whole:.1f} mm², with {dots} of the {all_dots} dots."
        )
    glass_of = cache(glass_color)
    return [_read(part, glass_of(part.image.slide), pixel_size_um) for part in chosen]


def _on_grid(image: LabelledImage, shapes: object, pixel_size_um: float) -> shapely.Geometry:
    x, y = image.slide.downsample(pixel_size_um)
    return scale(shapes, (1 / x, 1 / y))


def _parts(
    image: LabelledImage, area: shapely.Polygon, class_names: Sequence[str], pixel_size_um: float
) -> Iterator[_Part]:
    xy = centroids(_on_grid(image, image.dots.geometry.to_numpy(), pixel_size_um))
    shapely.prepare(area)
    inside = shapely.dwithin(area, shapely.points(xy), 0.01)
    xy, codes = xy[inside], np.maximum(class_codes(image.dots, class_names), UNDECIDED)[inside]
    for shape in _cut(area):
        left, top, right, bottom = map(int, shape.bounds)
        window = Window(left, top, right - left + 1, bottom - top + 1).grown(_CONTEXT)
        near = shapely.intersects_xy(
            shape.envelope.buffer(_CONTEXT / 2), xy
        )  # so that each cell lies whole in it
        is_own = shapely.dwithin(shape, shapely.points(xy[near]), 0.01)
        yield _Part(image, shape, window, xy[near], codes[near], is_own)


def _cut(area: shapely.Polygon) -> Shapes:
    """The area along an even grid of rectangles, none with a side over `_LONGEST_SIDE`."""
    left, top, right, bottom = area.bounds
    xs = np.linspace(left, right, math.ceil((right - left) / _LONGEST_SIDE) + 1)
    ys = np.linspace(top, bottom, math.ceil((bottom - top) / _LONGEST_SIDE) + 1)
    boxes = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None])
    return polygons_of(shapely.intersection(boxes.ravel(), area))


def _sample(parts: Sequence[_Part], class_count: int, most_pixels: int) -> list[_Part]:
    """First each class's richest part. Then others at random: every class weighs the same, as does bare area."""
    sizes = np.array([part.window.width * part.window.height for part in parts])
    if sizes.sum() <= most_pixels:
        return list(parts)
    dots = np.array(
        [
            np.bincount(part.codes[part.is_own & (part.codes >= 0)], minlength=class_count)
            for part in parts
        ]
    )
    weights = (dots / dots.sum(axis=0).clip(1)).sum(axis=1) + sizes / sizes.sum()
    turns = np.random.default_rng(0).exponential(1 / weights)
    turns[dots.argmax(axis=0)] = 0
    order = np.argsort(turns, kind="stable")
    return [parts[index] for index in np.sort(order[np.cumsum(sizes[order]) <= most_pixels])]


def _read(part: _Part, glass: NDArray, pixel_size_um: float) -> Cutout:
    window, corner = part.window, part.window[:2]
    pixels, imaged = part.image.slide.read(window, pixel_size_um)
    rows, columns = np.ogrid[
        window.y : window.y + window.height, window.x : window.x + window.width
    ]
    shapely.prepare(part.shape)
    labelled = shapely.contains_xy(part.shape, columns + 0.5, rows + 0.5) & imaged
    return Cutout(
        part.image, pixel_size_um, corner, pixels, labelled, glass, part.xy - corner, part.codes
    )
