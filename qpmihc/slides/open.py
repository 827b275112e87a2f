"""Open any image file with the reader that suits it."""

from os import PathLike
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSizeLike, as_pixel_size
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
    size: tuple[int, int] | None = None,
) -> Slide:
    """Open one plane of an image, in the frame that QuPath shows. Pixels are as stored: no ICC profile is applied.

    `pixel_size_um` overrides the file's. `series` chooses among a file's images, from 0. `size` is a QuPath project's
    record of the width and height, by which a VSI scan is chosen instead.
    """
    from qpmihc.slides.file import opening
    from qpmihc.slides.views import Cropped

    path = Path(path)
    given = None if pixel_size_um is None else as_pixel_size(pixel_size_um)
    if not path.is_file():
        raise InputError(f"There is no image file at {path}. Check the path, and that its drive is connected.")
    with opening(path.name):
        slide = _open(path, series, z, t, size)
    slide.pixel_size_um = given or slide.pixel_size_um
    bounds = getattr(slide, "bounds", None)
    return Cropped(slide, bounds) if crop_to_bounds and bounds not in (None, slide.grid()) else slide


def _open(path: Path, series: int | None, z: int, t: int, size: tuple[int, int] | None) -> Slide:
    from qpmihc.slides.file import Scene, check_plane, choose_scene

    suffix = path.suffix.lower()
    slide: Slide
    if suffix in _SLIDEIO:
        from qpmihc.slides.vsi_czi import SlideioSlide

        return SlideioSlide(path, series, z, t, size)
    if suffix in _TIFFS and not _needs_openslide(path):
        from qpmihc.slides.tiff import TiffSlide

        return TiffSlide(path, series, z, t)
    if suffix in _SNAPSHOTS:
        from qpmihc.slides.snapshot import Snapshot

        slide = Snapshot(path)
    elif suffix in IMAGE_SUFFIXES:
        from qpmihc.slides.scanner import ScannerSlide

        slide = ScannerSlide(path)
    else:
        raise InputError(
            f"{path.name} is not a kind of image that can be read ({' '.join(IMAGE_SUFFIXES)}). "
            "Export it from QuPath as OME-TIFF."
        )
    choose_scene(slide.name, [Scene(0, slide.name, slide.size)], series)
    check_plane(slide.name, z, t)
    return slide


def _needs_openslide(path: Path) -> bool:
    """Whether a TIFF's tiles overlap, are padded or are coded in a way that only OpenSlide puts right."""
    import openslide
    import tifffile

    vendor = openslide.OpenSlide.detect_format(path)
    if vendor != "aperio":
        return vendor not in (None, "generic-tiff")
    with tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.compression == tifffile.COMPRESSION.APERIO_JP2000_YCBC
