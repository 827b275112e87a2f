"""The scanner formats that OpenSlide reads: Hamamatsu, MIRAX, Leica, Philips, Ventana, DICOM and others."""

from pathlib import Path

import cv2
import numpy as np
import openslide

from qpmihc.slides.file import OPAQUE, FileSlide, stated_pixel_size
from qpmihc.slides.pyramid import stored_level
from qpmihc.slides.slide import Patch, Window

_BLOCK = 512


class ScannerSlide(FileSlide):
    bounds: Window | None = None
    """The scanned part, to which QuPath crops."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        stated = self.handle.properties
        self.size = self.handle.dimensions
        self.pixel_size_um = stated_pixel_size(lambda: (stated["openslide.mpp-x"], stated["openslide.mpp-y"]))
        self.levels = [stored_level(size, self.size) for size in self.handle.level_dimensions]
        self.is_pyramid = len(self.levels) > 1
        keys = [f"openslide.bounds-{field}" for field in Window._fields]
        if all(key in stated for key in keys):
            self.bounds = Window(*(int(stated[key]) for key in keys))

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
