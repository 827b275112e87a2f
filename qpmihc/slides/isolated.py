"""A slide that is opened and read in helper processes."""

import pickle
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from qpmihc.slides.file import damaged
from qpmihc.slides.helpers import Crash, in_helper
from qpmihc.slides.slide import Downsample, Patch, Slide, Window

_SHOWN = ("name", "size", "pixel_size_um", "channels", "dtype", "is_pyramid", "bounds")
_KEPT_OPEN = 4


class IsolatedSlide(Slide):
    def __init__(self, opener: Callable[[], Slide]) -> None:
        self._pickled, shown = in_helper(_open, opener)
        vars(self).update(shown)

    def read_scaled(self, window: Window, downsample: Downsample = (1.0, 1.0)) -> Patch:
        try:
            return in_helper(_read, self._pickled, window, downsample)
        except Crash as crash:
            raise damaged(self.name, window.intersection(self.grid(downsample)), downsample, crash) from None


def _open(opener: Callable[[], Slide]) -> tuple[bytes, dict[str, Any]]:
    """The random tag keeps a file that has been replaced from being read through its earlier handle."""
    slide = opener()
    return pickle.dumps((slide, uuid.uuid4())), {name: getattr(slide, name) for name in _SHOWN}


_unpickle = lru_cache(_KEPT_OPEN)(pickle.loads)


def _read(pickled: bytes, window: Window, downsample: Downsample) -> Patch:
    slide, _ = _unpickle(pickled)
    return slide.read_scaled(window, downsample)
