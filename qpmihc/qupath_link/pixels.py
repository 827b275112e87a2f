"""A slide whose pixels QuPath reads, a window at a time, because Python cannot."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.core.units import PixelSizeLike
from qpmihc.qupath.project import Entry
from qpmihc.slides.file import OPAQUE, stated_pixel_size
from qpmihc.slides.pyramid import Level, Pyramid
from qpmihc.slides.slide import Patch, Slide, Window

_COARSEST_SIDE = 256
_say_once = cache(say)


@dataclass(frozen=True)
class LiveEntry(Entry):
    """An entry of the project that QuPath has open."""

    call: Callable[..., Any]
    scratch: Path

    def slide(self, z: int = 0, t: int = 0, pixel_size_um: PixelSizeLike | None = None) -> Slide:
        """If QuPath cannot read the image either, the error is Python's, which says more."""
        try:
            return super().slide(z, t, pixel_size_um)
        except InputError:
            with suppress(InputError):
                return QuPathSlide(self, (z, t))
            raise


class QuPathSlide(Pyramid):
    def __init__(self, image: LiveEntry, plane: tuple[int, int]) -> None:
        self._entry, self._plane, self._call, self._scratch = (
            image.entry_id,
            plane,
            image.call,
            image.scratch,
        )
        server = self._call("server", entry=self._entry)
        if not server["isRgb"]:
            raise InputError(f"{image.name} is not an 8-bit RGB image.")
        self.name, self.size, self.is_pyramid = (
            image.name,
            tuple(server["size"]),
            server["isPyramid"],
        )
        self.pixel_size_um = stated_pixel_size(lambda: server["pixelSizeUm"])
        # QuPath resamples in its own way, so its reduced levels serve for overviews and never to place a cell.
        steps = [2**power for power in range(2, (min(self.size) // _COARSEST_SIDE).bit_length())]
        reduced = [
            Level((self.size[0] // n, self.size[1] // n), (n, n), is_exact=False) for n in steps
        ]
        self.levels = [Level(self.size), *reduced]
        _say_once(f"QuPath reads the pixels of {image.name}, since Python cannot. This is slower.")

    def read_level(self, index: int, window: Window) -> Patch:
        path, step = (
            self._scratch / f"{uuid.uuid4().hex}.argb",
            int(self.levels[index].downsample[0]),
        )
        self._call(
            "pixels", entry=self._entry, region=[*map(int, window), step, *self._plane], path=path
        )
        argb = np.fromfile(path, np.uint8).reshape(window.height, window.width, 4)
        path.unlink()
        imaged = argb[..., 0] >= OPAQUE
        return Patch(np.where(imaged[..., None], argb[..., 1:], np.uint8(255)), imaged)
