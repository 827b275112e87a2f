"""A slide held in memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.units import PixelSizeLike, as_pixel_size
from qpmihc.slides.pyramid import Level, Pyramid
from qpmihc.slides.slide import RGB, Channel, Patch, Window


def numbered_channels(count: int) -> tuple[Channel, ...]:
    return tuple(Channel(f"Channel {index + 1}") for index in range(count))


class ArraySlide(Pyramid):
    """Pixels of shape (height, width) or (height, width, channels). Three 8-bit channels are RGB unless named."""

    def __init__(
        self,
        pixels: NDArray,
        pixel_size_um: PixelSizeLike | None = None,
        name: str = "image",
        imaged: NDArray[np.bool_] | None = None,
        channels: Sequence[Channel] | None = None,
    ) -> None:
        self.pixels = np.atleast_3d(pixels)
        self.imaged = imaged
        height, width, count = self.pixels.shape
        self.name, self.size, self.dtype = name, (width, height), self.pixels.dtype
        self.pixel_size_um = None if pixel_size_um is None else as_pixel_size(pixel_size_um)
        self.channels = tuple(
            channels or (RGB if (count, self.dtype) == (3, np.uint8) else numbered_channels(count))
        )
        self.levels = [Level(self.size)]

    def read_level(self, index: int, window: Window) -> Patch:
        part = window.slices_in(Window(0, 0, *self.size))
        pixels = self.pixels[part].copy()
        if self.imaged is None:
            return Patch(pixels, np.ones(pixels.shape[:2], bool))
        pixels[~self.imaged[part]] = self.background
        return Patch(pixels, self.imaged[part].copy())
