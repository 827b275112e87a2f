"""The scanner formats that OpenSlide reads: Hamamatsu, MIRAX, Leica, Philips, Ventana, DICOM and others."""

from pathlib import Path

import cv2
import numpy as np
import openslide

from qpmihc.core.errors import InputError
from qpmihc.slides.file import OPAQUE, FileSlide, require_pyramid, stated_pixel_size
from qpmihc.slides.pyramid import stored_level
from qpmihc.slides.slide import RGB, Channel, Patch, Window

_BLOCK = 512
_NDPI_FILTER_SET, _NDPI_CAPTURE_MODE = 65434, 65441
_NDPI_FLUORESCENCE_MODES = (1, 2, 4, 5, 6, 7, 13, 14, 17, 18)


class ScannerSlide(FileSlide):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
            raise InputError(
                f"{self.name} holds no scan. Copy the folder {path.stem} along with it."
            )
        stated = self.handle.properties
        self.size = self.handle.dimensions
        require_pyramid(self.name, self.handle.level_dimensions)
        self.pixel_size_um = stated_pixel_size(
            lambda: (stated["openslide.mpp-x"], stated["openslide.mpp-y"])
        )
        self.levels = [stored_level(size, self.size) for size in self.handle.level_dimensions]
        self.is_pyramid = len(self.levels) > 1
        keys = [f"openslide.bounds-{field}" for field in Window._fields]
        if all(key in stated for key in keys):
            self.bounds = Window(*(int(stated[key]) for key in keys))
        if path.suffix.lower() == ".ndpi":
            self.channels = _ndpi_channels(path)

    def _connect(self) -> openslide.OpenSlide:
        return openslide.OpenSlide(self.path)

    def _read(self, index: int, window: Window) -> Patch:
        # OpenSlide interpolates to reach a fractional position, so only fixed blocks give the same pixels each time.
        is_whole = float(self.handle.level_downsamples[index]).is_integer()
        blocks = [window] if is_whole else window.blocks(_BLOCK)
        return self.assemble(window, blocks, lambda block: self._read_block(index, block))

    def _read_block(self, index: int, block: Window) -> Patch:
        scale = self.handle.level_downsamples[index]
        corner = round(block.x * scale), round(block.y * scale)
        rgba = np.asarray(self.handle.read_region(corner, index, (block.width, block.height)))
        pixels, imaged = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgba[..., 3] >= OPAQUE
        if not imaged.all():
            pixels[~imaged] = self.background
        return Patch(pixels, imaged)


def _ndpi_channels(path: Path) -> tuple[Channel, ...]:
    """OpenSlide gives a fluorescence scan as RGB too, in which the cell models would see dark tissue."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        tags = tiff.pages.first.tags
        if tags.valueof(_NDPI_CAPTURE_MODE) not in _NDPI_FLUORESCENCE_MODES:
            return RGB
        name = tags.valueof(_NDPI_FILTER_SET, "Fluorescence")
    return tuple(Channel(f"{name} {channel.name.lower()}", channel.color) for channel in RGB)
