"""Open any image file with the reader that suits it."""

from functools import partial
from os import PathLike
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSizeLike, as_pixel_size
from qpmihc.slides.slide import Slide

_SNAPSHOTS = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".svs")
OPENSLIDE_SUFFIXES = (".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".dcm")
_SLIDEIO = (".vsi", ".czi")
IMAGE_SUFFIXES = (*_SNAPSHOTS, *TIFF_SUFFIXES, *OPENSLIDE_SUFFIXES, *_SLIDEIO)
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
    """Open one plane of an image, in the frame that QuPath shows.

    No ICC profile is applied. Brightfield is given as 8-bit RGB, even where a camera saved it with
    48 bits or ImageJ as a composite. Other channels keep their stored values.

    Parameters
    ----------
    path : str or path
        A scanner's slide, a TIFF, or a camera's PNG, JPEG or BMP.
    pixel_size_um : float, (float, float) or str, optional
        µm a full-resolution pixel, along x and y. It takes the place of the file's own.
    series : int, optional
        Which of the file's images to open, from 0. Needed only if it holds several scans.
    z, t : int
        The z-slice and the time point, from 0.
    crop_to_bounds : bool
        Whether to crop to the scanned area that the file states, as QuPath does.
    size : (int, int), optional
        The width and height that a QuPath project records. A VSI scan is chosen by them.

    Returns
    -------
    Slide
        Has `size` in pixels, `pixel_size_um` (None if unknown) and `channels`. No pixels are kept
        until they are read. It can be pickled, and read from several threads.

    Raises
    ------
    InputError
        If the file is missing, damaged, of an unknown kind, or has no such series or plane.
    """
    from qpmihc.slides.file import opening
    from qpmihc.slides.views import Cropped

    path = Path(path)
    given = None if pixel_size_um is None else as_pixel_size(pixel_size_um)
    if not path.is_file():
        raise InputError(
            f"There is no image file at {path}. Check the path, and that its drive is connected."
        )
    with opening(path.name):
        slide = _open(path.absolute(), series, z, t, size)
    slide.pixel_size_um = given or slide.pixel_size_um
    return (
        Cropped(slide, slide.bounds)
        if crop_to_bounds and slide.bounds and slide.bounds != slide.grid()
        else slide
    )


def _open(path: Path, series: int | None, z: int, t: int, size: tuple[int, int] | None) -> Slide:
    from qpmihc.slides.brightfield import as_brightfield
    from qpmihc.slides.isolated import IsolatedSlide

    suffix = path.suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise InputError(
            f"{path.name} is not a kind of image that can be read ({' '.join(IMAGE_SUFFIXES)}). "
            "Export it from QuPath as OME-TIFF."
        )
    if suffix in _SNAPSHOTS:
        from qpmihc.slides.snapshot import Snapshot

        return _only_plane(as_brightfield(Snapshot(path)), series, z, t)
    if suffix in TIFF_SUFFIXES and not _needs_openslide(path):
        from qpmihc.slides.tiff import TiffSlide

        return as_brightfield(TiffSlide(path, series, z, t))
    # Some damaged files crash OpenSlide and slideio, so neither is ever loaded in this process.
    if suffix in _SLIDEIO:
        return IsolatedSlide(partial(_with_slideio, path, series, z, t, size))
    return _only_plane(IsolatedSlide(partial(_with_openslide, path)), series, z, t)


def _only_plane(slide: Slide, series: int | None, z: int, t: int) -> Slide:
    from qpmihc.slides.file import StoredImage, check_plane, choose_series

    choose_series(slide.name, [StoredImage(0, slide.name, slide.size)], series)
    check_plane(slide.name, z, t)
    return slide


def _needs_openslide(path: Path) -> bool:
    """Whether a TIFF's tiles overlap, are padded or are coded in a way that only OpenSlide puts right."""
    import tifffile

    from qpmihc.slides.isolated import in_helper

    with tifffile.TiffFile(path) as tiff:
        if (
            not tiff.pages
            or tiff.is_ome
            or tiff.is_qpi
            or not (tiff.pages.first.is_tiled or tiff.is_ndpi)
        ):
            return False
        if tiff.is_svs:
            # Aperio leaves out some tiles of the reduced levels, which OpenSlide makes from the level above.
            has_gaps = any(0 in page.databytecounts for page in tiff.pages)
            return (
                has_gaps or tiff.pages.first.compression == tifffile.COMPRESSION.APERIO_JP2000_YCBC
            )
    return in_helper(_vendor, path) not in (None, "generic-tiff")


def _vendor(path: Path) -> str | None:
    import openslide

    return openslide.OpenSlide.detect_format(path)


def _with_openslide(path: Path) -> Slide:
    from qpmihc.slides.scanner import ScannerSlide

    return ScannerSlide(path)


def _with_slideio(
    path: Path, series: int | None, z: int, t: int, size: tuple[int, int] | None
) -> Slide:
    from qpmihc.slides.brightfield import as_brightfield
    from qpmihc.slides.vsi_czi import SlideioSlide

    return as_brightfield(SlideioSlide(path, series, z, t, size))
