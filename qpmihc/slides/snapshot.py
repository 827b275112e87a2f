"""PNG, JPEG and BMP files, and uploads. Their resolution tags are for printing, and are never read."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSizeLike
from qpmihc.slides.array import ArraySlide, numbered_channels
from qpmihc.slides.file import OPAQUE, FileSlide, unreadable
from qpmihc.slides.pyramid import Level
from qpmihc.slides.slide import Patch, Window

MAX_PIXELS = 175_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_GREY = {"1": "uint8", "L": "uint8", "LA": "uint8", "I;16": "uint16", "I;16B": "uint16", "I": "int32", "F": "float32"}
_COLOUR = ("RGB", "RGBA", "P", "PA", "YCbCr")
_TURN_BACK = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit.


class Snapshot(FileSlide):
    """The stored pixels, decoded at the first read. As in QuPath, an EXIF orientation is not applied."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _opened(path, self.name, MAX_PIXELS) as image:
            self.size, self.pixel_size_um, self.levels = image.size, None, [Level(image.size)]
            if image.mode in _GREY:
                self.channels, self.dtype = numbered_channels(1), np.dtype(_GREY[image.mode])
            image.verify()

    def _connect(self) -> ArraySlide:
        with _opened(io.BytesIO(self.path.read_bytes()), self.name, MAX_PIXELS) as image:
            return ArraySlide(_pixels(image), imaged=_imaged(image))

    def _read(self, index: int, window: Window) -> Patch:
        return self.handle.read_level(index, window)


class Upload(ArraySlide):
    orientation: int = 1
    """The EXIF orientation, 1 to 8, which has not been applied."""


def snapshot_from_bytes(data: bytes, name: str, pixel_size_um: PixelSizeLike | None, max_pixels: int) -> Upload:
    """Decode an image in memory, to the pixels that its file would give."""
    with _opened(io.BytesIO(data), name, max_pixels) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.format == "TIFF" and orientation in _TURN_BACK:  # Pillow turns a TIFF as it loads it.
            image = image.transpose(_TURN_BACK[orientation])
        slide = Upload(_pixels(image), pixel_size_um, name, _imaged(image))
    slide.orientation = orientation if orientation in range(1, 9) else 1
    return slide


@contextmanager
def _opened(source: Path | io.BytesIO, name: str, max_pixels: int) -> Iterator[Image.Image]:
    too_large = InputError(
        f"{name} has more than {max_pixels / 1e6:g} megapixels. Crop it, or give `qpmihc run` a tiled TIFF."
    )
    try:
        with Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise too_large
            if image.mode not in (*_GREY, *_COLOUR):
                raise InputError(f"{name} is stored as {image.mode}, which cannot be read. Save it as 8-bit RGB.")
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise unreadable(name, "it is not PNG, JPEG, BMP or TIFF") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise unreadable(name, error) from error


def _pixels(image: Image.Image) -> NDArray:
    mode = "RGB" if image.mode in _COLOUR else "L" if _GREY[image.mode] == "uint8" else image.mode
    opaque = image.convert("RGBA") if image.mode == "P" else image
    return np.asarray(opaque if opaque.mode == mode else opaque.convert(mode), _GREY.get(mode))


def _imaged(image: Image.Image) -> NDArray[np.bool_] | None:
    return np.asarray(image.convert("RGBA").getchannel("A")) >= OPAQUE if image.has_transparency_data else None
