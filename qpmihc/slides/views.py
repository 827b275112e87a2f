"""A slide turned, mirrored or cropped as QuPath does it, and a whole slide at a glance."""

import math

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.slides.pyramid import Level, Pyramid
from qpmihc.slides.slide import Downsample, Patch, Slide, Window


class _View(Pyramid):
    """Crop, then transpose, then mirror. Its levels are the source's grids at powers of two, moved but not blurred."""

    def __init__(
        self, slide: Slide, crop: Window, transpose: bool, mirror: tuple[bool, bool]
    ) -> None:
        self.source, self._crop, self._transpose, self._mirror = slide, crop, transpose, mirror
        self.name, self.is_pyramid = slide.name, slide.is_pyramid
        self.channels, self.dtype = slide.channels, slide.dtype
        self.size = (crop.height, crop.width) if transpose else (crop.width, crop.height)
        size_um = slide.pixel_size_um
        self.pixel_size_um = (size_um[1], size_um[0]) if size_um and transpose else size_um
        self.levels = [self._level(2**power) for power in range(min(self.size).bit_length())]

    def _cover(self, factor: int) -> Window:
        """The crop, in the source's grid."""
        x, y, width, height = self._crop
        left, top = x // factor, y // factor
        return Window(
            left,
            top,
            math.ceil((x + width) / factor) - left,
            math.ceil((y + height) / factor) - top,
        )

    def _level(self, factor: int) -> Level:
        cover = self._cover(factor)
        sizes, origins = [], []
        for axis, mirrored in zip((1, 0) if self._transpose else (0, 1), self._mirror, strict=True):
            before = cover[axis] * factor - self._crop[axis]
            sizes.append(cover[axis + 2])
            origins.append(
                self._crop[axis + 2] - before - cover[axis + 2] * factor if mirrored else before
            )
        return Level((sizes[0], sizes[1]), (factor, factor), (origins[0], origins[1]))

    def read_level(self, index: int, window: Window) -> Patch:
        level, cover = self.levels[index], self._cover(2**index)
        x, y, width, height = window
        x = level.size[0] - x - width if self._mirror[0] else x
        y = level.size[1] - y - height if self._mirror[1] else y
        unturned = Window(y, x, height, width) if self._transpose else Window(x, y, width, height)
        pixels, imaged = self.source.read_scaled(unturned.moved(cover.x, cover.y), level.downsample)
        return Patch(self._orient(pixels), self._orient(imaged))

    def _orient(self, array: NDArray) -> NDArray:
        turned = array.swapaxes(0, 1) if self._transpose else array
        return np.ascontiguousarray(
            turned[:: -1 if self._mirror[1] else 1, :: -1 if self._mirror[0] else 1]
        )


class Rotated(_View):
    """Turned clockwise by 0, 90, 180 or 270 degrees."""

    def __init__(self, slide: Slide, degrees: int) -> None:
        if degrees % 90:
            raise InputError(
                f"{slide.name} is rotated by {degrees}°. Only 90°, 180° and 270° can be read."
            )
        turns = degrees // 90 % 4
        super().__init__(
            slide, Window(0, 0, *slide.size), turns in (1, 3), (turns in (1, 2), turns in (2, 3))
        )


class Flipped(_View):
    """`horizontal` swaps left and right, `vertical` top and bottom."""

    def __init__(self, slide: Slide, horizontal: bool = False, vertical: bool = False) -> None:
        super().__init__(slide, Window(0, 0, *slide.size), False, (horizontal, vertical))


class Cropped(_View):
    def __init__(self, slide: Slide, window: Window) -> None:
        super().__init__(slide, window, False, (False, False))


def overview(slide: Slide, longest_side: int) -> tuple[Patch, Downsample]:
    """The whole slide in square pixels, never enlarged, and the downsample that leads back to full resolution."""
    size_x, size_y = slide.pixel_size_um or (1.0, 1.0)
    pixel = max(
        slide.size[0] * size_x / longest_side, slide.size[1] * size_y / longest_side, size_x, size_y
    )
    downsample = pixel / size_x, pixel / size_y
    return slide.read_scaled(slide.grid(downsample), downsample), downsample
