"""The multiplex paper's masks: ColorAE's, the U-Net's, their four ensembles, and the nearest colour as a baseline."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from qpmihc.inference.peaks import strongest
from qpmihc.inference.splitting import fill_holes, without_specks
from qpmihc.inference.view import ChunkView
from qpmihc.models.stains import stain_colors
from qpmihc.tasks.multiplex import NEAREST_COLOR, PAPER_METHODS

WITH_COLORAE = tuple(method for method in PAPER_METHODS if method != "unet")

# From the authors' code. Their thresholds are 0.3 to 0.5 for the six chromogens.
_LEAST_CHROMOGEN, _LEAST_COUNTERSTAIN, _LEAST_BACKGROUND = 0.4, 0.1, 1.7
_LEAST_PIXELS = 21


class Masks(NamedTuple):
    classes: NDArray[np.uint8]
    """0 for nothing, and otherwise a class's code plus 1."""
    anchor: NDArray[np.uint8] | None = None
    """The classes of the method that a patch must touch to be kept."""
    stains: Tensor | None = None
    """ColorAE's output, if it ran."""


def masks(view: ChunkView, method: str) -> Masks:
    if method == NEAREST_COLOR:
        return Masks(_nearest_color(view))
    if method == "unet":
        return Masks(_unet(view))
    stains = view.predict("colorae")
    by_color = _colorae(view, stains)
    if method == "colorae":
        return Masks(by_color, None, stains)
    return combine(method, by_color, _unet(view))._replace(stains=stains)


def combine(method: str, colorae: NDArray[np.uint8], unet: NDArray[np.uint8]) -> Masks:
    """A pixel has one class, so that nothing counts twice. In a dispute it is the anchor's, or else ColorAE's."""
    if method == "intersection":
        return Masks(np.where(colorae == unet, colorae, 0))
    first, second = (unet, colorae) if method == "union-anchor-unet" else (colorae, unet)
    return Masks(np.where(first > 0, first, second), None if method == "union" else first)


def enlarged(maps: Tensor, factor: int) -> Tensor:
    planes = F.interpolate(
        maps.reshape(1, -1, *maps.shape[-2:]), scale_factor=float(factor), mode="bilinear"
    )
    return planes.reshape(*maps.shape[:-2], *planes.shape[-2:])


def _unet(view: ChunkView) -> NDArray[np.uint8]:
    logits = view.predict("unet")
    return strongest(enlarged(logits, view.step_of(logits)))


def _colorae(view: ChunkView, stains: Tensor) -> NDArray[np.uint8]:
    least = stains.new_tensor(
        [*[_LEAST_CHROMOGEN] * (len(stains) - 2), _LEAST_COUNTERSTAIN, _LEAST_BACKGROUND]
    )
    amounts = stains.square()
    # With background first, a pixel in which every amount is too low is nothing.
    return _tidied(view, strongest((amounts * (amounts >= least[:, None, None])).roll(1, dims=0)))


def _nearest_color(view: ChunkView) -> NDArray[np.uint8]:
    assert view.card.stains
    colors = np.roll(stain_colors(view.card.stains), 1, axis=0).astype(np.float32)
    nearest = (view.pixels @ colors.T - np.square(colors).sum(axis=1) / 2).argmax(axis=-1)
    return _tidied(view, nearest.astype(np.uint8))


def _tidied(view: ChunkView, winners: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """As the paper does for each class: drop specks, fill holes, dilate. No class grows over another."""
    kept = [
        without_specks(winners == code, _LEAST_PIXELS)
        for code in range(1, len(view.card.classes) + 1)
    ]
    grown = [
        cv2.dilate(fill_holes(mask, view.card.pixel_size_um).view(np.uint8), np.ones((3, 3))) > 0
        for mask in kept
    ]
    codes = [np.uint8(code + 1) for code in range(len(kept))]
    return np.select(kept + grown, codes + codes, np.uint8(0))
