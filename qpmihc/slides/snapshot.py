"""PNG, JPEG and BMP files, and uploads. Their resolution tags are for printing, and are never read."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSize, PixelSizeLike
from qpmihc.slides.array import ArraySlide, numbered_channels
from qpmihc.slides.brightfield import as_brightfield
from qpmihc.slides.file import OPAQUE, FileSlide, opening, unreadable
from qpmihc.slides.pyramid import Level
from qpmihc.slides.slide import RGB, Patch, Slide, Window

MAX_PIXELS = 175_000_000

_FORMATS = ("PNG", "JPEG", "BMP")
_GREY = {
    "1": "uint8",
    "L": "uint8",
    "LA": "uint8",
    "I;16": "uint16",
    "I;16B": "uint16",
    "I": "int32",
    "F": "float32",
}
_COLOUR = ("RGB", "RGBA", "P", "PA", "YCbCr")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

warnings.filterwarnings(
    "ignore", category=Image.DecompressionBombWarning
)  # MAX_PIXELS is the limit.


class Snapshot(FileSlide):
    """The stored pixels, decoded at the first read. As in QuPath, an EXIF orientation is not applied."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _opened(path, self.name, MAX_PIXELS) as image:
            self.size, self.pixel_size_um, self.levels = image.size, None, [Level(image.size)]
            if image.mode in _GREY:
                self.channels, self.dtype = numbered_channels(1), np.dtype(_GREY[image.mode])
            elif _is_deep(image):
                self.dtype = np.dtype(np.uint16)
            image.verify()

    def _connect(self) -> ArraySlide:
        data = self.path.read_bytes()
        with _opened(io.BytesIO(data), self.name, MAX_PIXELS) as image:
            return _decoded(image, data, self.name)

    def _read(self, index: int, window: Window) -> Patch:
        return self.handle.read_level(index, window)


class Upload(ArraySlide):
    orientation: int = 1
    """The EXIF orientation, 1 to 8, which has not been applied."""
    stated_pixel_size_um: PixelSize | None = None
    """The file's own, which only a TIFF can have."""


def snapshot_from_bytes(
    data: bytes, name: str, pixel_size_um: PixelSizeLike | None, max_pixels: int
) -> Upload:
    """Decode an image in memory, to the pixels that its file would give."""
    if data.startswith(_TIFF_STARTS):
        slide, orientation = _open_tiff(data, name, max_pixels)
    else:
        with _opened(io.BytesIO(data), name, max_pixels) as image:
            slide = as_brightfield(_decoded(image, data, name))
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if slide.channels == RGB:
        slide.require_rgb()
    pixels, imaged = slide.read_scaled(slide.grid())
    upload = Upload(pixels, pixel_size_um, name, None if imaged.all() else imaged)
    upload.orientation = orientation if orientation in range(1, 9) else 1
    upload.stated_pixel_size_um = slide.pixel_size_um
    return upload


def _open_tiff(data: bytes, name: str, max_pixels: int) -> tuple[Slide, int]:
    """With its EXIF orientation."""
    from qpmihc.slides.tiff import TiffSlide

    with opening(name):
        tiff = TiffSlide(Path(name), None, 0, 0, data)
    if tiff.size[0] * tiff.size[1] > max_pixels or tiff.values_held > 8 * max_pixels:
        raise _too_large(name, max_pixels)
    if tiff.plane_count > 1:
        raise InputError(
            f"{name} holds {tiff.plane_count} pictures. Save each field as a file of its own."
        )
    slide = as_brightfield(tiff)
    slide.require_rgb()
    return slide, tiff.orientation


def _too_large(name: str, max_pixels: int) -> InputError:
    return InputError(
        f"{name} has more than {max_pixels / 1e6:g} megapixels. Crop it, or give `qpmihc run` a tiled TIFF."
    )


@contextmanager
def _opened(source: Path | io.BytesIO, name: str, max_pixels: int) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(source, formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise _too_large(name, max_pixels)
            is_deep_grey = _is_deep(image) and "RGB" not in str(image.tile[0].args)
            if is_deep_grey or image.mode not in (*_GREY, *_COLOUR):
                kind = "16-bit grey with transparency" if is_deep_grey else image.mode
                raise InputError(
                    f"{name} is stored as {kind}, which cannot be read. Save it as 8-bit RGB."
                )
            yield image
    except Image.DecompressionBombError:
        raise _too_large(name, max_pixels) from None
    except UnidentifiedImageError:
        cause = (
            "it is not what its name says"
            if isinstance(source, Path)
            else "it is not PNG, JPEG, BMP or TIFF"
        )
        raise unreadable(name, cause) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise unreadable(name, error) from error


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps the top 8 of a colour's 16 bits, which leaves a 12-bit camera's picture black."""
    return image.mode in _COLOUR and image.format == "PNG" and ";16" in str(image.tile[0].args)


def _decoded(image: ImageFile.ImageFile, data: bytes, name: str) -> ArraySlide:
    if not _is_deep(image):
        return ArraySlide(_pixels(image), name=name, imaged=_imaged(image))
    from imagecodecs import png_decode

    samples = png_decode(data)
    imaged = samples[..., 3] >> 8 >= OPAQUE if samples.shape[2] > len(RGB) else None
    return ArraySlide(samples[..., : len(RGB)], name=name, imaged=imaged, channels=RGB)


def _pixels(image: Image.Image) -> NDArray:
    mode = "RGB" if image.mode in _COLOUR else "L" if _GREY[image.mode] == "uint8" else image.mode
    opaque = image.convert("RGBA") if image.mode == "P" else image
    return np.asarray(opaque if opaque.mode == mode else opaque.convert(mode), _GREY.get(mode))


def _imaged(image: Image.Image) -> NDArray[np.bool_] | None:
    return (
        np.asarray(image.convert("RGBA").getchannel("A")) >= OPAQUE
        if image.has_transparency_data
        else None
    )
