"""Chunks: fixed squares of a slide-wide grid, the unit of resume and of parallel work."""

import hashlib
from dataclasses import dataclass

import numpy as np
import shapely

from qpmihc.core.geometry import Geometry, scale
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.staining import Staining
from qpmihc.slides.tissue import glass_color

CHUNK = 2048
"""A chunk's side, in the model's pixels."""
BLOCK = 64
"""Within a chunk, only blocks of this side that are near the regions are analysed."""
_NEAR = 32


@dataclass(frozen=True)
class Chunk:
    window: Window
    """What the chunk is responsible for, in the model's pixels."""
    blocks: tuple[tuple[bool, ...], ...]
    """Which blocks of the window, and of one more block all round, are near the regions."""
    glass: tuple[float, ...]
    area_mm2: float
    staining: Staining | None = None
    """For a task that measures stains."""

    @property
    def key(self) -> str:
        digest = hashlib.sha256(repr((self.window, self.blocks)).encode()).hexdigest()
        return f"{self.window.x // CHUNK}-{self.window.y // CHUNK}-{digest[:12]}"


def plan(slide: Slide, area: Geometry, pixel_size_um: float) -> list[Chunk]:
    """The chunks that touch an area, row by row, each cut down to the blocks that it needs."""
    downsample = slide.downsample(pixel_size_um)
    on_grid = scale(area, (1 / downsample[0], 1 / downsample[1]))
    if on_grid.is_empty:
        return []
    shapely.prepare(on_grid)
    image = Window(0, 0, *(int(np.ceil(side / factor)) for side, factor in zip(slide.size, downsample, strict=True)))
    left, top, right, bottom = map(int, on_grid.bounds)
    extent = Window(left, top, right - left + 1, bottom - top + 1).grown(_NEAR).intersection(image)
    glass, chunks = tuple(map(float, glass_color(slide))), []
    for square in extent.blocks(CHUNK):
        needed = _blocks_in(square.intersection(extent))
        needed = needed[_is_near(needed, on_grid)]
        if len(needed):
            (x, y), (width, height) = needed.min(axis=0).tolist(), (np.ptp(needed, axis=0) + BLOCK).tolist()
            window = Window(x, y, width, height)
            near = _is_near(_blocks_in(window.grown(BLOCK)), on_grid).reshape(height // BLOCK + 2, -1)
            area_px = shapely.clip_by_rect(on_grid, x, y, x + width, y + height).area
            chunks.append(Chunk(window, tuple(map(tuple, near.tolist())), glass, area_px * pixel_size_um**2 / 1e6))
    return chunks


def _blocks_in(window: Window) -> np.ndarray:
    """The corners of the blocks that touch a window, row by row."""
    xs, ys = (np.arange(at // BLOCK * BLOCK, at + size, BLOCK) for at, size in (window[::2], window[1::2]))
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def _is_near(corners: np.ndarray, area: Geometry) -> np.ndarray:
    return shapely.intersects(area, shapely.box(*(corners - _NEAR).T, *(corners + BLOCK + _NEAR).T))
