"""PNG, JPEG and BMP images."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSizeLike
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Slide


def snapshot_from_bytes(data: bytes, name: str, pixel_size_um: PixelSizeLike | None, max_pixels: int) -> Slide:
    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.width * image.height > max_pixels:
                raise InputError(f"{name} has more than {max_pixels:,} pixels.")
            rgba = np.asarray(image.convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as an image: {error}") from error
    return ArraySlide(rgba[..., :3].copy(), pixel_size_um, name, rgba[..., 3] >= 192)


def open_snapshot(path: Path, pixel_size_um: PixelSizeLike | None) -> Slide:
    return snapshot_from_bytes(path.read_bytes(), path.name, pixel_size_um, 2**30)
