"""The one interface to pixels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSize

Downsample = tuple[float, float]
"""Full-resolution pixels to one pixel of a grid, along x and y."""


class Window(NamedTuple):
    """A rectangle of whole pixels of a slide-wide grid. It may reach past the image."""

    x: int
    y: int
    width: int
    height: int

    def grown(self, margin: int) -> "Window":
        return Window(
            self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin
        )

    def aligned(self, stride: int) -> "Window":
        """The least window round this one whose edges lie on multiples of `stride`."""
        x, y = self.x // stride * stride, self.y // stride * stride
        right, bottom = (
            -(-end // stride) * stride for end in (self.x + self.width, self.y + self.height)
        )
        return Window(x, y, right - x, bottom - y)

    def moved(self, x: int, y: int) -> "Window":
        return Window(self.x + x, self.y + y, self.width, self.height)

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def intersection(self, other: "Window") -> "Window":
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Window(x, y, max(right - x, 0), max(bottom - y, 0))

    def slices_in(self, outer: "Window") -> tuple[slice, slice]:
        """This window's rows and columns in an array that covers `outer`."""
        x, y = self.x - outer.x, self.y - outer.y
        return slice(y, y + self.height), slice(x, x + self.width)

    def blocks(self, width: int, height: int | None = None) -> Iterator["Window"]:
        """The blocks that touch this window, row by row, of a tiling that starts at (0, 0)."""
        height = height or width
        for y in range(self.y // height * height, self.y + self.height, height):
            for x in range(self.x // width * width, self.x + self.width, width):
                yield Window(x, y, width, height)


class Patch(NamedTuple):
    pixels: NDArray
    """(height, width, channels), in the slide's dtype. Brightfield is 8-bit RGB."""
    imaged: NDArray[np.bool_]
    """(height, width). Where False, the pixels are white in brightfield and 0 in fluorescence."""


@dataclass(frozen=True)
class Channel:
    name: str
    color: str = "#ffffff"


RGB = (Channel("Red", "#ff0000"), Channel("Green", "#00ff00"), Channel("Blue", "#0000ff"))


class Slide(ABC):
    """One plane of an image, in the frame that QuPath shows. Picklable, and safe to read from several threads."""

    name: str
    size: tuple[int, int]
    """Width and height at full resolution."""
    pixel_size_um: PixelSize | None
    channels: tuple[Channel, ...] = RGB
    dtype: np.dtype = np.dtype(np.uint8)
    is_pyramid: bool = False
    bounds: Window | None = None
    """The part of a scanner's file that QuPath shows, if the file states one."""

    @abstractmethod
    def read_scaled(self, window: Window, downsample: Downsample = (1.0, 1.0)) -> Patch:
        """Read a window of the grid whose pixel i covers [i, i + 1) × downsample in full-resolution pixels.

        A pixel's value never depends on the window that it is read in.
        """

    def read(self, window: Window, pixel_size_um: float) -> Patch:
        """Read a window of the grid of square pixels of this size."""
        return self.read_scaled(window, self.downsample(pixel_size_um))

    def downsample(self, pixel_size_um: float) -> Downsample:
        own_x, own_y = self.require_pixel_size()
        return pixel_size_um / own_x, pixel_size_um / own_y

    def grid(self, downsample: Downsample = (1.0, 1.0)) -> Window:
        """The window of a grid's pixels whose centres are on the image."""
        width, height = (
            max(1, int(side / factor + 0.5))
            for side, factor in zip(self.size, downsample, strict=True)
        )
        return Window(0, 0, width, height)

    def require_pixel_size(self) -> PixelSize:
        if self.pixel_size_um is None:
            raise InputError(
                f"{self.name} has no pixel size. Give it in µm with --pixel-size, or set it in QuPath's Image tab."
            )
        return self.pixel_size_um

    @property
    def is_rgb(self) -> bool:
        return self.channels == RGB and self.dtype == np.uint8

    @property
    def background(self) -> int:
        """The value of a pixel that was not imaged."""
        return 255 if self.is_rgb else 0

    def blank(self, window: Window) -> Patch:
        shape = window.height, window.width
        return Patch(
            np.full((*shape, len(self.channels)), self.background, self.dtype),
            np.zeros(shape, bool),
        )

    def assemble(
        self, window: Window, blocks: Iterable[Window], read: Callable[[Window], Patch]
    ) -> Patch:
        """Fill a window from the patches of blocks that do not overlap. The rest of it is not imaged."""
        blocks = list(blocks)
        if blocks == [window]:
            return read(window)
        result = self.blank(window)
        for block in blocks:
            common = block.intersection(window)
            for whole, part in zip(result, read(block), strict=True):
                whole[common.slices_in(window)] = part[common.slices_in(block)]
        return result

    def require_rgb(self) -> None:
        if not self.is_rgb:
            raise InputError(
                f"{self.name} is not a colour brightfield image: it has the {8 * self.dtype.itemsize}-bit channel(s) "
                f"{', '.join(channel.name for channel in self.channels[:10])}. The models cannot read fluorescence. "
                "If it is brightfield, save it as 8-bit RGB."
            )
