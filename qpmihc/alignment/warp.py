"""One slide seen in the frame of another."""

from functools import partial

import cv2
import numpy as np

from qpmihc.alignment.transform import Transform, nodes
from qpmihc.slides.resample import by_planes
from qpmihc.slides.slide import Downsample, Patch, Slide, Window

_BLOCK = 256
_STEP = 8
"""The transform is evaluated at every so many pixels, and interpolated between them."""


class Warped(Slide):
    """`moving`, with the size and pixel size of the fixed image. What it does not cover is not imaged."""

    def __init__(
        self,
        moving: Slide,
        transform: Transform,
        size: tuple[int, int],
        pixel_size_um: tuple[float, float] | None,
    ) -> None:
        self.moving, self.transform, self.size, self.pixel_size_um = (
            moving,
            transform,
            size,
            pixel_size_um,
        )
        self.name, self.channels, self.dtype = moving.name, moving.channels, moving.dtype
        self.is_pyramid = moving.is_pyramid

    def read_scaled(self, window: Window, downsample: Downsample = (1.0, 1.0)) -> Patch:
        inside = window.intersection(self.grid(downsample))
        blocks = [] if inside.is_empty else inside.blocks(_BLOCK)
        return self.assemble(window, blocks, partial(self._read_block, downsample))

    def _read_block(self, downsample: Downsample, block: Window) -> Patch:
        source_scale = np.maximum(np.hypot(*(self.transform.affine[:, :2] * downsample).T), 1)
        source_scale[source_scale < 1.2] = 1
        scale = float(source_scale[0]), float(source_scale[1])
        centres = nodes((_BLOCK // _STEP + 2,) * 2, (_STEP, _STEP)) - _STEP / 2 + block[:2]
        places = self.transform.to_moving(centres * downsample) / scale - 0.5
        low, high = (
            np.floor(places.min(axis=(0, 1))).astype(int),
            np.ceil(places.max(axis=(0, 1))).astype(int),
        )
        wanted = Window(*low.tolist(), *(high - low).tolist()).grown(3)
        held = wanted.intersection(self.moving.grid(scale))
        if held.is_empty:
            return self.blank(block)
        source = self.moving.read_scaled(held, scale)
        maps = cv2.resize((places - held[:2]).astype(np.float32), None, fx=_STEP, fy=_STEP)[
            _STEP:-_STEP, _STEP:-_STEP
        ]
        pixels = by_planes(
            lambda planes: cv2.remap(
                planes, maps, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            ),
            source.pixels,
        )
        imaged = cv2.remap(source.imaged.view(np.uint8), maps, None, cv2.INTER_NEAREST) > 0
        _, _, width, height = block.intersection(self.grid(downsample))
        imaged[height:], imaged[:, width:] = False, False
        pixels[~imaged] = self.background
        return Patch(pixels, imaged)
