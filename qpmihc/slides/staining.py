"""How haematoxylin, DAB and unstained tissue look on one slide, and the unmixing of pixels into the two stains.

This is Ruifrok and Johnston's colour deconvolution, in QuPath's units: optical densities to base 10, along vectors of
length 1. The vectors are never estimated, since an estimate finds DAB on a slide that has none.
"""

from collections.abc import Mapping
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.slides.slide import Slide
from qpmihc.slides.views import overview

Color = tuple[float, float, float]
"""Red, green and blue."""

HAEMATOXYLIN: Color = (0.651, 0.701, 0.290)
DAB: Color = (0.269, 0.568, 0.778)
"""Both are QuPath's defaults for H-DAB."""
WHITE: Color = (255, 255, 255)

_OVERVIEW_SIDE = 768
_BRIGHTEST_SHARE = 0.005
_CELL_UM = 10.0
_LEAST_BLUE = 0.85
"""Of a background, as a share of its red. Less would hide about a faint stain's worth of DAB."""
_LEAST_SINE = 0.1
"""Vectors under 6° apart would unmix into noise."""


class Staining(BaseModel, frozen=True):
    background: Color = WHITE
    """The light that passes where there is no stain, from 0 to 255."""
    haematoxylin: Color = HAEMATOXYLIN
    dab: Color = DAB
    background_is_set: bool = False
    """By the user."""

    def on(self, slide: Slide) -> Self:
        """With this slide's own background, unless one is set."""
        return (
            self
            if self.background_is_set
            else self.model_copy(update={"background": estimate_background(slide)})
        )

    def unmixed(self, pixels: NDArray) -> NDArray[np.float32]:
        """From (..., 3) 8-bit colours to (3, ...) densities: haematoxylin, DAB, and what neither explains.

        That remainder is above 0 for what is too pink to be a mixture of the two, as eosin is.
        """
        vectors = _unit(
            np.array([self.haematoxylin, self.dab, np.cross(self.dab, self.haematoxylin)])
        )
        levels = np.arange(256).clip(min=1)[:, None, None]
        density_of_level = np.log10(self.background / levels).astype(np.float32)
        densities = cv2.LUT(pixels.reshape(1, -1, 3), density_of_level)[0]
        return (np.linalg.inv(vectors).T.astype(np.float32) @ densities.T).reshape(
            3, *pixels.shape[:-1]
        )

    @property
    def flags(self) -> list[Flag]:
        """No pixel tells a warm lamp from DAB that lies over everything."""
        red, _, blue = self.background
        if self.background_is_set or blue >= _LEAST_BLUE * red:
            return []
        message = (
            "Its palest parts are brownish, and were taken as unstained. That is right under a warm lamp. If they are "
            "stained, all its DAB reads too low: take in some glass, or set the background in QuPath."
        )
        return [Flag(code="brown_background", message=message)]

    @property
    def description(self) -> str:
        vectors = "fixed stain vectors"
        if (self.haematoxylin, self.dab) != (HAEMATOXYLIN, DAB):
            vectors = "the stain vectors that were set in QuPath"
        background = (
            "that was set in QuPath" if self.background_is_set else "estimated once for each image"
        )
        return f"Stains were separated by colour deconvolution, with {vectors} and a background {background}."


def staining_as_set(vectors: Mapping[str, Color], background: Color | None, image: str) -> Staining:
    """From the stain vectors, by name, and the background that the user set in QuPath, if any.

    Raises InputError for values with which nothing can be unmixed.
    """
    if background and not min(background) >= 1:
        raise InputError(
            f"{image} has the background {background} in QuPath. Set it anew in its Image tab."
        )
    counterstain, chromogen = _counterstain_and_chromogen(vectors)
    if not np.linalg.norm(np.cross(*_unit(np.array([counterstain, chromogen])))) >= _LEAST_SINE:
        raise InputError(
            f"{image} has stain vectors in QuPath that are too alike to tell apart: {counterstain} and "
            f"{chromogen}. Estimate them again where there are both stains, or set the image type anew to reset them."
        )
    return Staining(
        background=background or WHITE,
        haematoxylin=counterstain,
        dab=chromogen,
        background_is_set=bool(background),
    )


def estimate_background(slide: Slide) -> Color:
    """The colour of a slide's brightest half per cent: its glass or, with none, the gaps between its cells.

    Pure white counts only where it lies between the cells. Elsewhere it may be a margin, a scale bar, or a scanner's
    filling for what it skipped; and if it is overexposed glass, the next brightest pixels are nearly white too.
    """
    patch, downsample = overview(slide, _OVERVIEW_SIDE)
    is_white = cv2.inRange(patch.pixels, np.full(3, 254), np.full(3, 255))
    reach = 2 + round(_CELL_UM / (downsample[0] * slide.require_pixel_size()[0]))
    is_beside_white = cv2.dilate(is_white, np.ones((2 * reach + 1,) * 2)) > 0
    pixels = patch.pixels[patch.imaged & ~is_beside_white]
    if len(pixels) <= np.count_nonzero(is_white == 0) / 2:
        return WHITE
    brightness = pixels @ np.ones(3, np.float32)
    brightest = pixels[brightness >= np.quantile(brightness, 1 - _BRIGHTEST_SHARE)]
    red, green, blue = np.median(brightest, axis=0).clip(min=1).tolist()
    return red, green, blue


def _counterstain_and_chromogen(vectors: Mapping[str, Color]) -> tuple[Color, Color]:
    """The fixed vectors stand in for those of H&E, which is only QuPath's guess for many an IHC slide."""
    named = {name.casefold().replace("ae", "e"): vector for name, vector in vectors.items()}
    counterstain = next(
        (named.pop(name) for name in list(named) if name.startswith(("hem", "htx"))), None
    )
    chromogen = named.get("dab") or next(
        (vector for name, vector in named.items() if "eosin" not in name), None
    )
    return (counterstain, chromogen) if counterstain and chromogen else (HAEMATOXYLIN, DAB)


def _unit(vectors: NDArray) -> NDArray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
