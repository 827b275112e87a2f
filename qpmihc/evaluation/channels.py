"""Compare a model's channels with others over an image of any size, block by block."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.evaluation.similarity import similarity_sums
from qpmihc.inference.engine import Detector
from qpmihc.inference.virtual_stain import VirtualStain
from qpmihc.slides.slide import Slide, Window

_BLOCK, _SHOWN_SIDE, _SHOWN_IMAGES = 1024, 256, 6


class Block(NamedTuple):
    """Channels from 0 to 1."""

    reference: NDArray
    guesses: Sequence[NDArray]
    """The model's first."""
    known: NDArray[np.bool_] | bool = True


class Comparison(NamedTuple):
    sums: NDArray
    """The `similarity_sums` of each guess."""
    view: tuple[str, NDArray, NDArray, NDArray]
    """A row of `channels_plot`."""


def compare(
    slide: Slide,
    area: Geometry,
    detector: Detector,
    read: Callable[[Window, NDArray, NDArray], Block],
    thresholds: ArrayLike,
) -> Comparison:
    """`read` takes a window of the model's grid, with its brightfield pixels and the model's 8-bit channels."""
    size, stain = detector.model.card.pixel_size_um, VirtualStain(slide, detector, area)
    sums, most, view = [], 0, None
    for window in (block.intersection(stain.grid()) for block in stain.grid().blocks(_BLOCK)):
        corners = np.array([window[:2], np.add(window[:2], window[2:])]) * slide.downsample(size)
        if not area.intersects(shapely.box(*corners.ravel())):
            continue
        pixels, (predicted, inside) = slide.read(window, size).pixels, stain.read_scaled(window)
        reference, guesses, known = read(window, pixels, predicted)
        valid = inside & known
        sums.append([similarity_sums(reference, guess, thresholds, valid) for guess in guesses])
        if valid.sum() > most:
            top, left = np.argwhere(valid).mean(axis=0).astype(int).clip(_SHOWN_SIDE // 2) - _SHOWN_SIDE // 2
            middle = np.s_[top : top + _SHOWN_SIDE, left : left + _SHOWN_SIDE]
            most, view = (
                valid.sum(),
                (slide.name, pixels[middle].copy(), reference[middle].astype("f2"), guesses[0][middle].astype("f2")),
            )
    if view is None:
        raise InputError(f"{slide.name} has no tissue to compare. Check its regions, and that its partner covers it.")
    return Comparison(np.sum(sums, axis=0), view)


def some_views(comparisons: Sequence[Comparison]) -> list[tuple[str, NDArray, NDArray, NDArray]]:
    """Evenly spaced, so that the picture shows neither the best nor the worst."""
    return [comparisons[at].view for at in np.unique(np.linspace(0, len(comparisons) - 1, _SHOWN_IMAGES).astype(int))]
