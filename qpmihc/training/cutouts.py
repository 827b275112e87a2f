"""Labelled areas as arrays at the model's pixel size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import centroids, polygons_of, scale
from qpmihc.evaluation.matching import UNDECIDED, class_codes
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.readable import require_readable
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import glass_color

_CONTEXT = 64
_MOST_PIXELS = 200_000_000


@dataclass(frozen=True)
class Cutout:
    """One connected labelled area, with the context round it."""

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


def read_cutouts(images: Sequence[LabelledImage], class_names: Sequence[str], pixel_size_um: float) -> list[Cutout]:
    parts = [(image, part) for image in images for part in polygons_of(_on_grid(image, image.area, pixel_size_um))]
    if (pixels := sum(part.envelope.area for _, part in parts)) > _MOST_PIXELS:
        raise InputError(
            f"The labelled areas span {pixels * pixel_size_um**2 / 1e6:.0f} mm², and training takes at most "
            f"{_MOST_PIXELS * pixel_size_um**2 / 1e6:g}. Draw Region* rectangles round only the parts "
            "in which every cell has a dot."
        )
    return [_read(image, part, class_names, pixel_size_um) for image, part in parts]


def _on_grid(image: LabelledImage, shapes: object, pixel_size_um: float) -> shapely.Geometry:
    x, y = image.slide.downsample(pixel_size_um)
    return scale(shapes, (1 / x, 1 / y))


def _read(image: LabelledImage, part: shapely.Polygon, class_names: Sequence[str], pixel_size_um: float) -> Cutout:
    require_readable(image.slide, pixel_size_um)
    left, top, right, bottom = map(int, part.bounds)
    window = Window(left, top, right - left + 1, bottom - top + 1).grown(_CONTEXT)
    pixels, imaged = image.slide.read(window, pixel_size_um)
    rows, columns = np.ogrid[window.y : window.y + window.height, window.x : window.x + window.width]
    shapely.prepare(part)
    labelled = shapely.contains_xy(part, columns + 0.5, rows + 0.5) & imaged
    xy = centroids(_on_grid(image, image.dots.geometry.to_numpy(), pixel_size_um))
    inside = shapely.dwithin(part, shapely.points(xy), 0.01)
    codes = np.maximum(class_codes(image.dots, class_names), UNDECIDED)
    corner, glass = window[:2], glass_color(image.slide)
    return Cutout(image, pixel_size_um, corner, pixels, labelled, glass, xy[inside] - corner, codes[inside])
