"""Chunks: fixed squares of a slide-wide grid, the unit of resume and of parallel work."""

import hashlib
from dataclasses import dataclass

import numpy as np
import shapely

from qpmihc.core.classes import to_rgb
from qpmihc.core.geometry import Geometry, scale
from qpmihc.models.card import ModelCard
from qpmihc.slides.slide import Patch, Slide, Window
from qpmihc.slides.staining import Staining
from qpmihc.slides.tissue import glass_in, overview_of
from qpmihc.slides.unreadable import Backdrop, backdrop_of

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
    backdrop: Backdrop | None = None
    """By which unreadable tissue is judged. With none, everything is read."""
    staining: Staining | None = None
    """For a task that measures stains."""

    @property
    def key(self) -> str:
        digest = hashlib.sha256(repr((self.window, self.blocks)).encode()).hexdigest()
        return f"{self.window.x // CHUNK}-{self.window.y // CHUNK}-{digest[:12]}"


def plan(
    slide: Slide, area: Geometry, card: ModelCard, keep_unreadable: bool = False
) -> list[Chunk]:
    """The chunks that touch an area, row by row, each cut down to the blocks that it needs."""
    downsample = slide.downsample(card.pixel_size_um)
    on_grid = scale(area, (1 / downsample[0], 1 / downsample[1]))
    if on_grid.is_empty:
        return []
    shapely.prepare(on_grid)
    image = Window(0, 0, *np.ceil(np.divide(slide.size, downsample)).astype(int).tolist())
    left, top, right, bottom = map(int, on_grid.bounds)
    extent = Window(left, top, right - left + 1, bottom - top + 1).grown(_NEAR).intersection(image)

    overview = overview_of(slide)
    glass = tuple(glass_in(overview).tolist())
    backdrop = _backdrop(slide, overview, card) if slide.is_rgb and not keep_unreadable else None
    chunks = []
    for square in extent.blocks(CHUNK):
        needed = _blocks_in(square.intersection(extent))
        needed = needed[_is_near(needed, on_grid)]
        if not len(needed):
            continue
        x, y = needed.min(axis=0).tolist()
        width, height = (np.ptp(needed, axis=0) + BLOCK).tolist()
        window = Window(x, y, width, height)
        near = _is_near(_blocks_in(window.grown(BLOCK)), on_grid).reshape(height // BLOCK + 2, -1)
        area_mm2 = (
            shapely.clip_by_rect(on_grid, x, y, x + width, y + height).area
            * card.pixel_size_um**2
            / 1e6
        )
        chunks.append(Chunk(window, tuple(map(tuple, near.tolist())), glass, area_mm2, backdrop))
    return chunks


def _backdrop(slide: Slide, overview: Patch, card: ModelCard) -> Backdrop:
    """A stain that the model knows to fill wide areas is no ink."""
    colors = card.stains.of_classes if card.stains else []
    of_areas = [
        to_rgb(color)
        for color, each in zip(colors, card.classes, strict=False)
        if each.kind == "areas"
    ]
    may_have_eosin = card.appearance is None or card.appearance.may_be_pink
    return backdrop_of(overview, max(slide.require_pixel_size()), may_have_eosin, of_areas)


def _blocks_in(window: Window) -> np.ndarray:
    """The corners of the blocks that touch a window, row by row."""
    xs, ys = (
        np.arange(at // BLOCK * BLOCK, at + size, BLOCK) for at, size in (window[::2], window[1::2])
    )
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def _is_near(corners: np.ndarray, area: Geometry) -> np.ndarray:
    return shapely.intersects(area, shapely.box(*(corners - _NEAR).T, *(corners + BLOCK + _NEAR).T))
