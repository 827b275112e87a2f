"""Slides that are made of several files."""

import configparser
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.slides.file import opening
from qpmihc.slides.open import TIFF_SUFFIXES

_SERIES_UID = 0x0020000E
_HAMAMATSU_KEYS = ("imagefile", "mapfile", "macroimage", "optimisationfile")


def companions(path: Path, whole_set: bool = True) -> list[Path]:
    """The other files that a slide is read from. Without `whole_set`, not those of an OME set's other images."""
    suffix, found = path.suffix.lower(), []
    with suppress(InputError), opening(path.name):  # A damaged file is reported when it is read.
        if suffix in (".mrxs", ".vsi"):
            found = list(
                path.with_name(f"_{path.stem}_" if suffix == ".vsi" else path.stem).rglob("*")
            )
        elif suffix in (".vms", ".vmu"):
            found = _named_by_hamamatsu(path)
        elif suffix == ".dcm":
            found = _in_dicom_series(path)
        elif suffix in TIFF_SUFFIXES:
            found = _in_ome_set(path, whole_set)
    return sorted(filter(Path.is_file, set(found) - {path, path.resolve()}))


def one_file_a_slide(images: Sequence[Path]) -> list[Path]:
    """Any file of a DICOM series or of an OME image opens all of it, and a VMS slide's JPEG files are no snapshots."""
    taken: set[Path] = set()
    slides = []
    for file in sorted(images, key=lambda file: file.suffix.lower() != ".vms"):
        if file.resolve() not in taken:
            slides.append(file)
            taken.update(other.resolve() for other in companions(file, whole_set=False))
    return sorted(slides)


def _named_by_hamamatsu(path: Path) -> list[Path]:
    index = configparser.ConfigParser(interpolation=None, strict=False)
    index.read(path, "utf-8-sig")
    return [
        path.parent / name
        for part in index.values()
        for key, name in part.items()
        if key.startswith(_HAMAMATSU_KEYS)
    ]


def _in_dicom_series(path: Path) -> list[Path]:
    """As in OpenSlide, a file of the series may have any name."""
    series = {
        file: _dicom_series(file, file.stat().st_mtime_ns)
        for file in filter(Path.is_file, path.parent.iterdir())
    }
    return [file for file, uid in series.items() if uid and uid == series[path]]


@lru_cache(2**14)
def _dicom_series(file: Path, _modified: int) -> str | None:
    from pydicom.filereader import read_partial

    with suppress(InputError), opening(file.name), file.open("rb") as opened:
        return read_partial(opened, lambda tag, *_: tag > _SERIES_UID).SeriesInstanceUID
    return None


def _in_ome_set(path: Path, whole_set: bool) -> list[Path]:
    from tifffile import TiffFile

    from qpmihc.slides.ome import OmeImages

    with TiffFile(path) as tiff:
        images = OmeImages(tiff)
    planes = [
        file
        for series in (images.files if whole_set else images.own)
        for file in images.files[series]
    ]
    return planes + images.metadata_files * whole_set
