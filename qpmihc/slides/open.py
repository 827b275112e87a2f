"""Open any image file with the reader that suits it."""

from os import PathLike
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSizeLike
from qpmihc.slides.slide import Slide

_SNAPSHOTS = (".png", ".jpg", ".jpeg", ".bmp")
_TIFFS = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".svs")
_OPENSLIDE = (".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".dcm")
_SLIDEIO = (".vsi", ".czi")
IMAGE_SUFFIXES = (*_SNAPSHOTS, *_TIFFS, *_OPENSLIDE, *_SLIDEIO)
"""In lower case."""


def open_slide(
    path: str | PathLike[str],
    pixel_size_um: PixelSizeLike | None = None,
    *,
    series: int | None = None,
    z: int = 0,
    t: int = 0,
    crop_to_bounds: bool = True,
) -> Slide:
    from qpmihc.slides.snapshot import open_snapshot

    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    return open_snapshot(path, pixel_size_um)
