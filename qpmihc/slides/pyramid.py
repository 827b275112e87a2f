"""A slide that has pixels at some scales, and gets every other scale from the best of them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.slides.resample import (
    SMALLEST_STEP,
    Pair,
    box_factor,
    box_reduce,
    interpolate,
    source_window,
)
from qpmihc.slides.slide import Downsample, Patch, Slide, Window

_PIECE = 4096
"""Pixels a side that are held at once on the way to a much coarser grid."""
_COARSE = 6.0
"""From this downsample on, the doubt about an inexact level is a fraction of a pixel."""


class Level(NamedTuple):
    size: tuple[int, int]
    downsample: Downsample = (1.0, 1.0)
    origin: Pair = (0.0, 0.0)
    """The full-resolution position of its first pixel's corner."""
    is_exact: bool = True


def stored_level(size: tuple[int, int], full_size: tuple[int, int]) -> Level:
    """A file's level, of which only the size is known.

    Where the full size is no multiple of it, most writers dropped or padded the odd pixels, but some stretched the
    image. No file says which, so cells are never placed from such a level.
    """
    ratios = full_size[0] / size[0], full_size[1] / size[1]
    for factor in (2.0 ** round(np.log2(max(ratios))), float(round(max(ratios)))):
        excess = np.abs(np.multiply(size, factor) - full_size).max()
        if excess < factor:
            return Level(size, (factor, factor), is_exact=bool(excess == 0))
    return Level(size, ratios, is_exact=False)


class Pyramid(Slide):
    levels: Sequence[Level]
    """Full resolution first. Of two levels at one scale, the earlier is read."""

    @abstractmethod
    def read_level(self, index: int, window: Window) -> Patch:
        """Read a window that lies within a level, into arrays of its own, with the background where not imaged."""

    def read_scaled(self, window: Window, downsample: Downsample = (1.0, 1.0)) -> Patch:
        inside = window.intersection(self.grid(downsample))
        parts = [] if inside.is_empty else [inside]
        return self.assemble(window, parts, lambda part: self._resample(part, downsample))

    def _best_level(self, downsample: Downsample) -> int:
        usable = [
            index
            for index, level in enumerate(self.levels)
            if all(
                wanted / own >= SMALLEST_STEP
                for wanted, own in zip(downsample, level.downsample, strict=True)
            )
            and (level.is_exact or min(downsample) >= _COARSE)
        ]
        return max(usable, key=lambda index: self.levels[index].downsample, default=0)

    def _resample(self, window: Window, downsample: Downsample) -> Patch:
        index = self._best_level(downsample)
        level = self.levels[index]
        box = (
            box_factor(downsample[0] / level.downsample[0]),
            box_factor(downsample[1] / level.downsample[1]),
        )
        scale_x, scale_y = level.downsample[0] * box[0], level.downsample[1] * box[1]
        step = downsample[0] / scale_x, downsample[1] / scale_y
        shift = -level.origin[0] / scale_x, -level.origin[1] / scale_y
        reduced = Window(0, 0, -(-level.size[0] // box[0]), -(-level.size[1] // box[1]))
        held = source_window(window, step, shift).intersection(reduced)
        if held.is_empty:
            return self.blank(window)
        source = self._read_reduced(index, held, box)
        pixels = np.ascontiguousarray(interpolate(source.pixels, held, window, step, shift))
        if source.imaged.all():
            return Patch(pixels, np.ones(pixels.shape[:2], bool))
        imaged = _nearest(source.imaged, held, window, step, shift)
        pixels[~imaged] = self.background
        return Patch(pixels, imaged)

    def _read_reduced(self, index: int, window: Window, box: tuple[int, int]) -> Patch:
        if box == (1, 1):
            return self.read_level(index, window)

        def read(part: Window) -> Patch:
            full = Window(
                part.x * box[0], part.y * box[1], part.width * box[0], part.height * box[1]
            )
            inside = full.intersection(Window(0, 0, *self.levels[index].size))
            return reduce_patch(self.read_level(index, inside), box, self.background)

        if window.width * box[0] * window.height * box[1] <= 2 * _PIECE**2:
            return read(window)
        blocks = window.blocks(max(1, _PIECE // box[0]), max(1, _PIECE // box[1]))
        return self.assemble(window, (block.intersection(window) for block in blocks), read)


def reduce_patch(patch: Patch, box: tuple[int, int], background: int) -> Patch:
    """Average boxes of pixels. A box is imaged if at least half of it is."""
    pixels = box_reduce(patch.pixels, box)
    if patch.imaged.all():
        return Patch(pixels, np.ones(pixels.shape[:2], bool))
    imaged = box_reduce(patch.imaged[..., None] * np.uint8(254), box)[..., 0] >= 127
    pixels[~imaged] = background
    return Patch(pixels, imaged)


def _nearest(
    mask: NDArray[np.bool_], held: Window, window: Window, step: Pair, shift: Pair
) -> NDArray[np.bool_]:
    for axis in (1, 0):
        centres = (window[axis] + np.arange(window[axis + 2]) + 0.5) * step[axis] + shift[axis]
        mask = mask.take(np.floor(centres).astype(int) - held[axis], axis=1 - axis, mode="clip")
    return mask
