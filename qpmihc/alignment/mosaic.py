"""Fields of view, and the slide that they make together."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSizeLike
from qpmihc.slides.open import open_slide
from qpmihc.slides.pyramid import Level, Pyramid
from qpmihc.slides.slide import Patch, Slide, Window

_KEPT_OPEN = 6


class Fields:
    """Image files of one size, pixel size and set of channels. Only a few are in memory at a time."""

    def __init__(self, paths: Sequence[Path], pixel_size_um: PixelSizeLike | None = None) -> None:
        self.paths = list(paths)
        self.first = open_slide(paths[0], pixel_size_um)
        for path in paths[1:]:
            _check_alike(open_slide(path, pixel_size_um), self.first)

    @cached_property
    def _open(self) -> Any:
        return lru_cache(_KEPT_OPEN)(open_slide)

    def __getitem__(self, index: int) -> Slide:
        return self._open(self.paths[index])

    def __getstate__(self) -> dict[str, Any]:
        return {"paths": self.paths, "first": self.first}


def _check_alike(field: Slide, first: Slide) -> None:
    def described(one: Slide) -> str:
        scale = (
            f"{one.pixel_size_um[0]:.3g} × {one.pixel_size_um[1]:.3g} µm"
            if one.pixel_size_um
            else "unknown size"
        )
        names = ", ".join(channel.name for channel in one.channels)
        return f"{one.size[0]} × {one.size[1]} {one.dtype} pixels of {scale}, channels {names}"

    if described(field) != described(first):
        raise InputError(
            f"{field.name} ({described(field)}) is unlike {first.name} ({described(first)}). "
            "Keep only the fields of one scan in the folder."
        )


class Mosaic(Pyramid):
    """Each pixel is the measured value, unblended, from the field whose centre is nearest. Gaps are not imaged."""

    def __init__(self, fields: Fields, corners: NDArray, name: str = "mosaic") -> None:
        self.fields, self.name, first = fields, name, fields.first
        self.corners = corners - corners.min(axis=0)
        """The top-left corner of each field. Fields are placed at the nearest whole pixel."""
        self._placed = self.corners.round().astype(int)
        width, height = (self._placed.max(axis=0) + first.size).tolist()
        self.size, self.levels = (width, height), [Level((width, height))]
        self.pixel_size_um, self.channels, self.dtype = (
            first.pixel_size_um,
            first.channels,
            first.dtype,
        )

    def read_level(self, index: int, window: Window) -> Patch:
        result, size = self.blank(window), self.fields.first.size
        nearest = np.full(result.imaged.shape, np.inf, np.float32)
        starts = self._placed - window[:2]
        for number in np.flatnonzero(((starts < window[2:]) & (starts + size > 0)).all(axis=1)):
            x, y = self._placed[number].tolist()
            common = Window(x, y, *size).intersection(window)
            own, part = common.moved(-x, -y), common.slices_in(window)
            pixels, imaged = self.fields[int(number)].read_scaled(own)
            across, down = (
                (own[axis] + np.arange(own[axis + 2]) + 0.5) / size[axis] - 0.5 for axis in (0, 1)
            )
            distance = np.add.outer(down**2, across**2, dtype=np.float32)
            wins = imaged & (distance < nearest[part])
            np.copyto(nearest[part], distance, where=wins)
            np.copyto(result.pixels[part], pixels, where=wins[..., None])
            result.imaged[part] |= wins
        return result
