"""Any slide as one channel that is 0 on glass and about 1 on its densest nuclei, so that unlike stains compare."""

import re

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.alignment.correlation import finite
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.pyramid import Level, Pyramid
from qpmihc.slides.slide import Channel, Downsample, Patch, Slide, Window
from qpmihc.slides.tissue import glass_in, morphed, signal_mask, tissue_mask

_KEPT_SIDE = 2048
_NUCLEAR = re.compile("dapi|hoechst|dna|nucl|syto|draq", re.IGNORECASE)
_HAEMATOXYLIN = np.array([0.7, 0.25, 0.05], np.float32)
"""Haematoxylin absorbs red, which eosin hardly does."""


class Density(Pyramid):
    """Its coarsest level is kept in memory."""

    channels = (Channel("Density"),)
    dtype = np.dtype(np.float32)

    def __init__(self, slide: Slide, is_brightfield: bool | None = None) -> None:
        self.slide, self.name, self.size, self.pixel_size_um = (
            slide,
            slide.name,
            slide.size,
            slide.pixel_size_um,
        )
        factors = [
            2.0**power
            for power in range(max(0, int(np.ceil(np.log2(max(slide.size) / _KEPT_SIDE)))) + 1)
        ]
        self.levels = [
            Level(slide.grid((factor, factor))[2:], (factor, factor)) for factor in factors
        ]
        patch = slide.read_scaled(Window(0, 0, *self.levels[-1].size), self.levels[-1].downsample)
        sample = finite(patch.pixels[::4, ::4][patch.imaged[::4, ::4]])
        sample = sample if len(sample) else np.zeros((1, len(slide.channels)), np.float32)
        self._low, middle, self._high = np.percentile(sample, [0.5, 50, 99.5], axis=0).astype(
            np.float32
        )
        guess = _is_brightfield(slide, self._low, middle, self._high)
        self.is_brightfield = guess if is_brightfield is None else is_brightfield
        self._glass = glass_in(patch).astype(np.float32) if slide.is_rgb else self._high
        self._weights = _channel_weights(slide, self.is_brightfield)
        self._gain = 1.0
        self._gain = 1 / max(float(np.percentile(self._of(sample), 99.5)), 0.02)
        self._kept = ArraySlide(self._of(patch.pixels), imaged=patch.imaged)

    def read_level(self, index: int, window: Window) -> Patch:
        if index == len(self.levels) - 1:
            return self._kept.read_level(0, window)
        pixels, imaged = self.slide.read_scaled(window, self.levels[index].downsample)
        return Patch((self._of(pixels) * imaged)[..., None], imaged)

    def square(self, factor: float) -> Downsample:
        """The downsample of square pixels that are `factor` pixels wide."""
        size_x, size_y = self.pixel_size_um or (1.0, 1.0)
        return factor, factor * size_x / size_y

    def tissue(self, downsample: Downsample) -> Patch:
        """A coarse mask of the tissue, as 0 or 1."""
        patch = self.slide.read_scaled(self.grid(downsample), downsample)
        if self.is_brightfield and self.slide.is_rgb:
            mask = tissue_mask(patch, 8.0, self._glass)
        else:
            mask = signal_mask(
                Patch(self._high - patch.pixels, patch.imaged) if self.is_brightfield else patch
            )
        return Patch(morphed(mask, cv2.MORPH_CLOSE, 2)[..., None].astype(np.float32), patch.imaged)

    def _of(self, pixels: NDArray) -> NDArray:
        total = np.zeros(pixels.shape[:-1], np.float32)
        spans = np.maximum(self._high - self._low, 0.05 * (self._high - self._low).max() + 1e-12)
        for channel, weight in enumerate(self._weights * np.float32(self._gain)):
            values = finite(pixels[..., channel])
            if self.is_brightfield:
                total -= weight * np.log(
                    np.clip(values / max(self._glass[channel], 1e-12), 0.05, 1.05)
                )
            else:
                # The root lifts dim tissue, and its offset keeps it from lifting the noise.
                total += weight * (
                    np.sqrt(np.clip((values - self._low[channel]) / spans[channel], 0, 1.5) + 0.02)
                    - 0.02**0.5
                )
        return total


def _is_brightfield(slide: Slide, low: NDArray, middle: NDArray, high: NDArray) -> bool:
    """Scanners and viewers store fluorescence as RGB too, and some cameras store brightfield as grey."""
    is_light = bool((middle - low).sum() > (high - middle).sum())
    if slide.is_rgb:
        return bool(low.max() > 25 or is_light) and bool(high.min() > 100)
    return (
        is_light
        and not any(_NUCLEAR.search(channel.name) for channel in slide.channels)
        and len(low) in (1, 3)
    )


def _channel_weights(slide: Slide, is_brightfield: bool) -> NDArray:
    if is_brightfield and len(slide.channels) == 3:
        return _HAEMATOXYLIN
    is_nuclear = np.array([bool(_NUCLEAR.search(channel.name)) for channel in slide.channels])
    return (is_nuclear / max(is_nuclear.sum(), 1) + 0.5 / len(is_nuclear)).astype(np.float32)
