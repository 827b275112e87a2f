"""What every reader of a file shares: reopening, retrying, choosing a series, and errors that name the place."""

import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSize
from qpmihc.slides.pyramid import Pyramid
from qpmihc.slides.slide import Downsample, Patch, Window

RETRY_WAITS_S = (0.1, 0.5, 2.0)
OPAQUE = 192
"""The least 8-bit alpha of an imaged pixel."""

_PLAUSIBLE_UM = (0.01, 20.0)
"""A larger pixel is a printing resolution that some program filled in: 72 dpi is 353 µm, and 1,200 dpi is 21 µm."""
_MOST_FLAT_PIXELS, _OVERVIEW_SIDE = 10**10, 3000
"""Tissue is found on an overview of about this side, which must not be made from more pixels than these."""
_UNSUPPORTED = re.compile(r"unsupported (transfer syntax|(tiff )?compression)", re.IGNORECASE)
_ASSOCIATED = {"label", "macro", "macro mask", "overview", "thumbnail", "map"}


class ReadError(InputError):
    """Pixels could not be read, even after retries."""


class StoredImage(NamedTuple):
    """One of the images that a file holds."""

    series: int
    name: str
    size: tuple[int, int]


class FileSlide(Pyramid):
    """A slide whose handle opens on demand, in each process, and again after an error."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path.absolute(), path.name
        self._handle: Any = None
        self._lock = threading.Lock()

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _read(self, index: int, window: Window) -> Patch: ...

    @property
    def handle(self) -> Any:
        with self._lock:
            if self._handle is None:
                self._handle = self._connect()
            return self._handle

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    def read_level(self, index: int, window: Window) -> Patch:
        waits = list(RETRY_WAITS_S)
        while True:
            try:
                return self._read(index, window)
            except (InputError, MemoryError):
                raise
            except (
                Exception
            ) as error:  # The libraries report a dropped network drive under many types.
                if not waits:
                    raise damaged(
                        self.name, window, self.levels[index].downsample, error
                    ) from error
                self._handle = None
                time.sleep(waits.pop(0))


def damaged(name: str, window: Window, downsample: Downsample, cause: Exception) -> ReadError:
    scale_x, scale_y = downsample
    return ReadError(
        f"{name} cannot be read at x = {window.x * scale_x:.0f} to {(window.x + window.width) * scale_x:.0f}, "
        f"y = {window.y * scale_y:.0f} to {(window.y + window.height) * scale_y:.0f} ({cause}). "
        "Check that its drive is connected. If so, the file is damaged: copy it again from the scanner."
    )


def unreadable(name: str, cause: object) -> InputError:
    if _UNSUPPORTED.search(str(cause)):
        return InputError(
            f"{name}: compression not supported ({cause}). Export it with JPEG or JPEG 2000 compression, or from "
            "QuPath as OME-TIFF."
        )
    return InputError(
        f"{name} cannot be opened as an image ({cause}). It may be damaged or only partly copied: copy it again, or "
        "export it from QuPath as OME-TIFF."
    )


@contextmanager
def opening(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # A damaged header makes each library fail in its own way.
        raise unreadable(name, error) from error


def require_pyramid(name: str, sizes: Sequence[tuple[int, int]]) -> None:
    """Refuse a huge image that has no small level to look it over in. `sizes` are its levels', the largest first."""
    detailed = [width * height for width, height in sizes if max(width, height) >= _OVERVIEW_SIDE]
    if min(detailed, default=0) > _MOST_FLAT_PIXELS:
        raise InputError(
            f"{name} has {sizes[0][0]:,} × {sizes[0][1]:,} pixels and no pyramid, and the limit for such a file is "
            f"{_MOST_FLAT_PIXELS / 1e9:g} gigapixels. Export it from QuPath as a pyramidal OME-TIFF."
        )


def stated_pixel_size(read: Callable[[], Sequence[Any]]) -> PixelSize | None:
    """The (x, y) in µm that `read` takes from a file's metadata, unless it is missing, garbled or a placeholder."""
    try:
        x, y = map(float, read())
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None
    return (x, y) if all(_PLAUSIBLE_UM[0] <= size <= _PLAUSIBLE_UM[1] for size in (x, y)) else None


def choose_series(name: str, scenes: Sequence[StoredImage], series: int | None) -> int:
    """The series asked for, or else the only one that is not a label, a macro image or a thumbnail."""
    proper = [
        scene for scene in scenes if scene.name.lower().removesuffix(" image") not in _ASSOCIATED
    ]
    wanted = proper if series is None else [scene for scene in scenes if scene.series == series]
    if len(wanted) == 1:
        return wanted[0].series
    listed = "; ".join(
        f"series {one.series} '{one.name}', {one.size[0]} × {one.size[1]}" for one in proper[:20]
    )
    problem = f"holds {len(proper)} images" if series is None else f"has no series {series}"
    raise InputError(
        f"{name} {problem} ({listed}). Add it to a QuPath project, where each image is an entry."
    )


def check_plane(name: str, z: int, t: int, depth: int = 1, times: int = 1) -> None:
    if not (0 <= z < depth and 0 <= t < times):
        raise InputError(
            f"{name} has no plane z = {z}, t = {t}: {depth} z-slice(s) and {times} time point(s) can be read, counted "
            "from 0. Draw the regions on one of those."
        )
