"""Colour pictures that were not saved as 8-bit RGB: with 48 bits, or as three channels.

Fluorescence is saved in the same ways, so the pixels decide. Little of a brightfield picture is
black, and its lightest pixels are nearly white, where those of fluorescence have one dye's colour.
"""

import numpy as np
from numpy.typing import NDArray

from qpmihc.slides.array import numbered_channels
from qpmihc.slides.pyramid import Pyramid
from qpmihc.slides.slide import RGB, Patch, Window

_CAMERA_BITS = (8, 10, 12, 14, 16)
_SAMPLES_A_SIDE, _SAMPLE_SIDE = 3, 256
_LEAST_MEDIAN = 0.25
"""Of the lightest pixels' value."""
_LEAST_WHITENESS = 0.5
"""The lightest pixels' weakest channel, over their strongest."""
_LEAST_LIGHT = {"uint8": 100, "uint16": 600}
"""A dimmer picture is an empty field of fluorescence."""


class _EightBitRgb(Pyramid):
    def __init__(self, source: Pyramid, bits: int) -> None:
        self._source, self._shift = source, bits - 8
        self.name, self.size, self.pixel_size_um = source.name, source.size, source.pixel_size_um
        self.levels, self.is_pyramid, self.bounds = source.levels, source.is_pyramid, source.bounds

    def read_level(self, index: int, window: Window) -> Patch:
        stored, imaged = self._source.read_level(index, window)
        pixels = np.minimum(stored >> self._shift, 255).astype(np.uint8)
        pixels[~imaged] = self.background
        return Patch(pixels, imaged)


def _may_be_brightfield(slide: Pyramid) -> bool:
    """Whether its channels are red, green and blue, with no dye's name."""
    names = [channel.name for channel in slide.channels]
    is_unnamed = names in (
        [one.name for one in RGB],
        [one.name for one in numbered_channels(len(RGB))],
    )
    is_coloured = [channel.color for channel in slide.channels] == [
        channel.color for channel in RGB
    ]
    return is_unnamed and is_coloured and slide.dtype in (np.uint8, np.uint16)


def as_brightfield(slide: Pyramid) -> Pyramid:
    """The slide as 8-bit RGB if it is a colour brightfield picture, or else as it is."""
    if slide.is_rgb or not _may_be_brightfield(slide) or not len(pixels := _sampled(slide)):
        return slide
    values = pixels.max(axis=1)
    median, lightest_from, light = np.percentile(values, [50, 99, 99.9])
    lightest = pixels[values >= lightest_from].mean(axis=0)
    is_dark = median < _LEAST_MEDIAN * light or light < _LEAST_LIGHT[slide.dtype.name]
    if is_dark or lightest.min() < _LEAST_WHITENESS * lightest.max():
        return slide
    # A 12-bit camera fills only the low end of 16 bits.
    return _EightBitRgb(slide, next(bits for bits in _CAMERA_BITS if light < 2**bits))


def _sampled(slide: Pyramid) -> NDArray:
    """The imaged pixels, as (n, 3), of windows spread over the smallest level."""
    index = min(range(len(slide.levels)), key=lambda index: slide.levels[index].size)
    width, height = slide.levels[index].size
    found = []
    for y in _starts(height):
        for x in _starts(width):
            patch = slide.read_level(
                index, Window(x, y, min(_SAMPLE_SIDE, width), min(_SAMPLE_SIDE, height))
            )
            found.append(patch.pixels[patch.imaged])
    return np.concatenate(found)


def _starts(length: int) -> list[int]:
    """Clear of the edges, where an eyepiece leaves a dark border."""
    centres = np.linspace(0, length, _SAMPLES_A_SIDE + 2)[1:-1]
    starts = np.clip(centres - _SAMPLE_SIDE / 2, 0, max(length - _SAMPLE_SIDE, 0))
    return sorted(set(starts.astype(int).tolist()))
