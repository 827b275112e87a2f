"""TIFF, OME-TIFF, Aperio SVS and Akoya QPTIFF. JPEG tiles are decoded at a reduced scale where that will do."""

import io
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from qpmihc.core.errors import InputError
from qpmihc.slides import tiff_metadata
from qpmihc.slides.file import (
    OPAQUE,
    FileSlide,
    StoredImage,
    check_plane,
    choose_series,
    damaged,
    require_pyramid,
    unreadable,
)
from qpmihc.slides.ome import OmeImages
from qpmihc.slides.pyramid import Level, stored_level
from qpmihc.slides.slide import Patch, Window
from qpmihc.slides.tiff_plane import Plane

MASK_DESCRIPTION = "imaged area"
"""Marks the last page of our own OME-TIFF as a pyramid of masks, which other readers pass over."""

_COLOUR = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE)
_DECODED_TO_RGB = (
    COMPRESSION.JPEG,
    COMPRESSION.OJPEG,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG2000,
)
_ONLY_ALPHA = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
_THUMBNAIL_SIDE = 1024


class _Source(NamedTuple):
    """Where a level's pixels are."""

    level: Level
    planes: list[Plane]
    reduction: int
    mask: Plane | None


class TiffSlide(FileSlide):
    def __init__(
        self, path: Path, series: int | None, z: int, t: int, data: bytes | None = None
    ) -> None:
        """With `data`, the path is only a name, and no file is touched."""
        super().__init__(path)
        self._z, self._t, self._data = z, t, data
        self._xml: str | None = None
        with self._open() as tiff:
            images = OmeImages(tiff)
        if images.files:
            self._xml, series = images.describe_one(self.name, series), 0
        with self._open() as tiff:
            # From a negative size, tifffile's search for series walks backwards for ever.
            if len(tiff.pages) and min(tiff.pages.first.shaped) < 0:
                raise unreadable(self.name, "its size is negative")
            scenes = _stored_images(tiff)
            if not scenes:
                raise unreadable(self.name, "it holds no image")
            self._series = choose_series(self.name, scenes, series)
            if len(images.files) > 1 and tiff.series[0].kind != "ome":
                raise unreadable(self.name, "its pixels are not as its OME description says")
            require_pyramid(
                self.name, [_size(level) for level in _levels(tiff.series[self._series])]
            )
            self._describe(tiff)
            self._handle = self._sources(tiff)
        self.levels = [source.level for source in self._handle]
        self.is_pyramid = sum(source.reduction == 1 for source in self._handle) > 1

    def _describe(self, tiff: TiffFile) -> None:
        series: Any = tiff.series[self._series]
        page, pages = series.keyframe, self._pages(series)
        is_raw_ycbcr = (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _DECODED_TO_RGB
        )
        if (
            page.photometric not in (*_COLOUR, PHOTOMETRIC.MINISBLACK)
            or is_raw_ycbcr
            or page.dtype.kind not in "uif"
        ):
            kind = (
                "CMYK"
                if page.photometric == PHOTOMETRIC.SEPARATED
                else PHOTOMETRIC(page.photometric).name
            )
            raise InputError(
                f"{self.name} is stored as {page.bitspersample}-bit {kind}, which cannot be read. Save it as 8-bit RGB."
            )
        self.size, self.pixel_size_um = _size(series), tiff_metadata.pixel_size(tiff, self._series)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        is_colour = page.photometric in _COLOUR and len(pages) == 1
        self._palette = (
            _palette(page.colormap)
            if is_colour and page.photometric == PHOTOMETRIC.PALETTE
            else None
        )
        self._samples, self._stored_dtype = (
            len(pages) * page.samplesperpixel,
            np.dtype(page.dtype.name),
        )
        self._has_alpha = len(pages) == 1 and page.extrasamples in _ONLY_ALPHA
        self.dtype = np.dtype(np.uint8) if self._palette is not None else self._stored_dtype
        if not is_colour:
            self.channels = tiff_metadata.channels(
                tiff, self._series, pages, self._samples - self._has_alpha
            )

    def _pages(self, series: Any) -> list[Any]:
        """The pages of the wanted plane, one a channel. Pages on an axis that the file does not name are z-slices."""
        outer = len(series.shape) - len(series.keyframe.shape)
        axes, shape = series.axes[:outer], series.shape[:outer]
        axes = axes if "Z" in axes else re.sub("[IQ]", "Z", axes, count=1)
        sizes = dict(zip(axes, shape, strict=True))
        self.plane_count = sizes.get("Z", 1) * sizes.get("T", 1)
        check_plane(self.name, self._z, self._t, sizes.get("Z", 1), sizes.get("T", 1))
        chosen = tuple({"Z": self._z, "T": self._t}.get(axis, slice(None)) for axis in axes)
        pages = [
            series[int(index)]
            for index in np.arange(np.prod(shape, dtype=int)).reshape(shape)[chosen].flat
        ]
        if any(page is None for page in pages):
            raise unreadable(self.name, "some of its planes are missing")
        return pages

    def _sources(self, tiff: TiffFile) -> list[_Source]:
        masks = _masks(tiff)
        stored, reduced = [], []
        for series in _levels(tiff.series[self._series]):
            planes = [
                Plane(page, sample)
                for page in self._pages(series)
                for sample in range(page.keyframe.shaped[0])
            ]
            level = stored_level(planes[0].size, self.size)
            stored.append(_Source(level, planes, 1, masks.get(level.size)))
            reduced += [
                _Source(_reduced(level, by), planes, by, None)
                for by in planes[0].reductions[1:]
                if not masks
            ]
        return stored + reduced[::-1]

    @property
    def values_held(self) -> int:
        """How many values a read of the whole image decodes."""
        tile_size = self.handle[0].planes[0].tile
        padded = [
            math.ceil(side / tile) * tile for side, tile in zip(self.size, tile_size, strict=True)
        ]
        return self._samples * math.prod(padded)

    def _open(self) -> TiffFile:
        options: dict[str, Any] = (
            {"omexml": self._xml, "is_mmstack": False, "is_shaped": False} if self._xml else {}
        )
        if self._data is not None:
            # An upload is one picture: its description is not trusted to name other files or a stack's shape.
            options |= {"_multifile": False, "is_shaped": False}
        return TiffFile(self.path if self._data is None else io.BytesIO(self._data), **options)

    def _connect(self) -> list[_Source]:
        with self._open() as tiff:
            return self._sources(tiff)

    def _read(self, index: int, window: Window) -> Patch:
        _, planes, reduction, mask = self.handle[index]
        pixels = np.empty((window.height, window.width, self._samples), self._stored_dtype)
        imaged = np.ones(pixels.shape[:2], bool)
        for plane, part in zip(planes, np.split(pixels, len(planes), axis=2), strict=True):
            self._fill(Patch(part, imaged), plane, index, window, reduction)
        if mask is not None:
            self._fill(Patch(imaged[..., None], imaged), mask, index, window, 1)
        if self._has_alpha:
            imaged &= pixels[..., -1] >= OPAQUE / 255 * (
                np.iinfo(pixels.dtype).max if pixels.dtype.kind != "f" else 1
            )
        pixels = (
            pixels[..., : len(self.channels)]
            if self._palette is None
            else self._palette[pixels[..., 0]]
        )
        if not imaged.all():
            pixels[~imaged] = self.background
        return Patch(pixels, imaged)

    def _fill(self, patch: Patch, plane: Plane, index: int, window: Window, reduction: int) -> None:
        with (
            Path(plane.path).open("rb", buffering=0)
            if self._data is None
            else io.BytesIO(self._data) as file
        ):
            for tile in window.blocks(plane.tile[0] // reduction, plane.tile[1] // reduction):
                common = tile.intersection(window)
                try:
                    decoded = plane.read(
                        file, tile.x // tile.width, tile.y // tile.height, reduction
                    )
                    if decoded is None:
                        patch.imaged[common.slices_in(window)] = False
                    else:
                        patch.pixels[common.slices_in(window)] = decoded[common.slices_in(tile)]
                except (ValueError, RuntimeError) as error:
                    raise damaged(self.name, tile, self.levels[index].downsample, error) from error


def _size(series: Any) -> tuple[int, int]:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def _stored_images(tiff: TiffFile) -> list[StoredImage]:
    """Without masks and flagged previews. A preview that a camera has not flagged is named as a thumbnail."""
    largest = max(map(_size, tiff.series), key=math.prod, default=(0, 0))
    found = []
    for index, series in enumerate(tiff.series):
        if not series.keyframe.is_reduced and not series.keyframe.is_mask:
            is_thumbnail = _is_thumbnail(series, largest)
            found.append(
                StoredImage(index, "thumbnail" if is_thumbnail else series.name, _size(series))
            )
    return found


def _is_thumbnail(series: Any, full_size: tuple[int, int]) -> bool:
    size = _size(series)
    is_small = max(size) <= _THUMBNAIL_SIDE and 4 * math.prod(size) <= math.prod(full_size)
    return is_small and series.kind != "ome"


def _levels(series: Any) -> list[Any]:
    """tifffile takes a snapshot's thumbnail for a pyramid's level, if it happens to have the size of one."""
    full, *smaller = series.levels
    is_snapshot = (
        not full.keyframe.is_tiled and len(smaller) == 1 and _is_thumbnail(smaller[0], _size(full))
    )
    return [full] if is_snapshot else series.levels


def _reduced(level: Level, by: int) -> Level:
    """Without its last, partial pixels, which hold some of a tile's padding."""
    (width, height), (scale_x, scale_y) = level.size, level.downsample
    return level._replace(size=(width // by, height // by), downsample=(scale_x * by, scale_y * by))


def _palette(colormap: NDArray) -> NDArray[np.uint8]:
    return (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T


def _masks(tiff: TiffFile) -> dict[tuple[int, int], Plane]:
    last: Any = tiff.pages[-1].aspage()
    if last.description != MASK_DESCRIPTION:
        return {}
    return {plane.size: plane for plane in map(Plane, [last, *(last.pages or [])])}
