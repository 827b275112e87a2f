"""Pyramidal JPEG slides of any size, laid out from the real tiles and kept outside the repository."""

from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from benchmarks.common import cache, shared
from qpmihc.core.files import atomic

PIXEL_SIZE_UM = {"pdac-6plex": 0.274, "cd138": 0.25}
PERIOD = 4096
"""The side of the block of tiles that a slide repeats, so that each JPEG tile is encoded once."""

_TILE, _QUALITY, _DOWNSAMPLES = 256, 80, (1, 4, 16)


class Mosaic(NamedTuple):
    path: Path
    area_mm2: float


def mosaic(model: str, columns: int, rows: int, spanning_nest: bool = False) -> Mosaic:
    """A slide of `columns` × `rows` blocks that is all tissue."""
    path = cache() / f"{model}-{columns}x{rows}{'-nest' * spanning_nest}.tif"
    if not path.exists():
        block = _block(model)
        with atomic(path) as scratch:
            _write(
                scratch,
                _with_nest(block) if spanning_nest else block,
                columns,
                rows,
                PIXEL_SIZE_UM[model],
            )
    return Mosaic(path, columns * rows * (PERIOD * PIXEL_SIZE_UM[model]) ** 2 / 1e6)


def real_tiles(model: str) -> list[Path]:
    return sorted((shared() / "data" / {"cd138": "cd138/train"}.get(model, model)).glob("*.png"))


def _block(model: str) -> NDArray[np.uint8]:
    images = [np.asarray(Image.open(path).convert("RGB")) for path in real_tiles(model)]
    side = 1024 if model == "pdac-6plex" else 512
    crops = [image[:side, :side] for image in images] + [image[-side:, -side:] for image in images]
    count = PERIOD // side
    chosen = np.array(
        [crops[index] for index in np.random.default_rng(0).permutation(len(crops))[: count**2]]
    )
    return chosen.reshape(count, count, side, side, 3).swapaxes(1, 2).reshape(PERIOD, PERIOD, 3)


def _with_nest(block: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Paint a ragged brown lattice that runs on into every neighbouring block, and so spans the slide."""
    random = np.random.default_rng(0)

    def noise(scale: int) -> NDArray:
        return cv2.resize(
            random.standard_normal((PERIOD // scale,) * 2, np.float32), (PERIOD,) * 2, None, 0, 0, 2
        )

    from_line = np.abs(np.arange(PERIOD, dtype=np.float32) % 1024 - 512)
    nest = np.minimum.outer(from_line, from_line) < 70 + np.maximum(
        30 * noise(96) + 14 * noise(24), -35
    )
    brown = (
        220
        * (np.array([132, 74, 32], np.float32) / 220)
        ** (1 + 0.15 * noise(16) + 0.1 * noise(3))[..., None]
    )
    return np.where(nest[..., None], brown, block).astype(np.uint8)


def _write(
    path: Path, block: NDArray[np.uint8], columns: int, rows: int, pixel_size_um: float
) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in _DOWNSAMPLES:
            side = PERIOD // downsample
            level, count = (
                cv2.resize(block, (side, side), interpolation=cv2.INTER_AREA),
                side // _TILE,
            )
            tiles = level.reshape(count, _TILE, count, _TILE, 3).swapaxes(1, 2)
            encoded = [
                [imagecodecs.jpeg8_encode(tile.copy(), _QUALITY) for tile in row] for row in tiles
            ]
            tiff.write(
                (tile for row in encoded * rows for tile in row * columns),
                shape=(rows * side, columns * side, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(downsample > 1),
                resolution=(1e4 / pixel_size_um / downsample,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
