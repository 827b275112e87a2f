"""Write any slide as a pyramidal OME-TIFF, reading each of its pixels once."""

import os
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from itertools import compress
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import shapely
import tifffile
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic
from qpmihc.core.geometry import Geometry
from qpmihc.core.machine import in_threads, usable_cores
from qpmihc.core.progress import progress
from qpmihc.slides.pyramid import reduce_patch
from qpmihc.slides.resample import extend
from qpmihc.slides.slide import Patch, Slide, Window
from qpmihc.slides.tiff import MASK_DESCRIPTION

TILE = 512
_SOFTWARE = "qpmihc"
_BLOCK = 2 * TILE
_MASK = -1
"""In place of a plane's number."""


def check_ome_tiff_name(path: Path) -> None:
    if not path.name.lower().endswith((".ome.tif", ".ome.tiff")) or path.is_dir():
        raise InputError(
            f"{path} must be a file name that ends in .ome.tif, so that QuPath reads its channels."
        )
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path} exists and was not written by qpmihc. Choose another name.")


def _is_ours(path: Path) -> bool:
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.software == _SOFTWARE
    except (tifffile.TiffFileError, IndexError):
        return False


def write_ome_tiff(
    slide: Slide, path: Path, description: str | None = None, area: Geometry | None = None
) -> None:
    """Write losslessly, with channel names, colours, pixel size and the imaged area, in memory of a few tiles a core.

    The slide is read in blocks of 1,024 pixels from several threads. Those that do not touch `area`, in the slide's
    pixels, are never read, and are stored as not imaged.
    """
    with atomic(path) as scratch, tempfile.TemporaryFile(dir=path.parent) as file:
        spool = _Spool(slide, file)
        spool.fill(f"Writing {path.name}", area)
        with tifffile.TiffWriter(scratch, bigtiff=True, ome=False, shaped=False) as tiff:
            xml = _ome_xml(slide, path.name.split(".ome.")[0], description)
            for plane in spool.planes:
                _write_pyramid(tiff, spool, plane, xml if plane == 0 else None)
            if spool.has_gaps:
                _write_pyramid(tiff, spool, _MASK, MASK_DESCRIPTION.encode())


class _Spool:
    """Compressed tiles on disk. A slide gives all channels at once, but a TIFF holds one after another."""

    def __init__(self, slide: Slide, file: IO[bytes]) -> None:
        self.slide, self._file, self._lock = slide, file, threading.Lock()
        self.planes = range(1 if slide.is_rgb else len(slide.channels))
        self.has_gaps = False
        self.levels = [slide.grid()]
        while max(self.levels[-1]) > TILE:
            self.levels.append(
                Window(0, 0, -(-self.levels[-1].width // 2), -(-self.levels[-1].height // 2))
            )
        shapes = [(-(-level.height // TILE), -(-level.width // TILE)) for level in self.levels]
        self._places = [np.zeros((len(self.planes) + 1, *shape, 2), np.int64) for shape in shapes]

    def fill(self, label: str, area: Geometry | None) -> None:
        self._blank_all()
        needed = [self._blocks(index, area) for index in range(len(self.levels))]
        total = sum(block.width * block.height for blocks in needed for block in blocks) / 1e6
        self.has_gaps = len(needed[0]) < len(self._blocks(0, None))
        with progress(label, total, "megapixels") as advance:
            for index, blocks in enumerate(needed):
                for block in in_threads(partial(self._add, index), blocks, min(usable_cores(), 8)):
                    advance(block.width * block.height / 1e6)

    def _blocks(self, index: int, area: Geometry | None) -> list[Window]:
        level = self.levels[index]
        blocks = [block.intersection(level) for block in level.blocks(TILE if index else _BLOCK)]
        if area is None:
            return blocks
        x, y, width, height = np.transpose(blocks) * 2**index
        shapely.prepare(area)
        return list(
            compress(blocks, shapely.intersects(area, shapely.box(x, y, x + width, y + height)))
        )

    def _blank_all(self) -> None:
        """Every tile starts as one and the same tile that was not imaged."""
        tile = Window(0, 0, TILE, TILE)
        self._store(0, tile, self.slide.blank(tile))
        for places in self._places:
            places[:] = self._places[0][:, :1, :1]

    def tiles(self, index: int, plane: int) -> Iterator[bytes]:
        return (self._get(index, plane, tile) for tile in self.levels[index].blocks(TILE))

    def _add(self, index: int, block: Window) -> Window:
        patch = self._halved(index - 1, block) if index else self.slide.read_scaled(block)
        if not patch.imaged.all():
            self.has_gaps = True
        self._store(index, block, patch)
        return block

    def _store(self, index: int, block: Window, patch: Patch) -> None:
        for tile in block.blocks(TILE):
            for plane, part in enumerate(
                np.split(extend(patch.pixels, block, tile), len(self.planes), axis=2)
            ):
                self._put(index, plane, tile, self._differenced(part))
            self._put(index, _MASK, tile, np.packbits(extend(patch.imaged[..., None], block, tile)))

    def _halved(self, index: int, block: Window) -> Patch:
        window = Window(*(2 * value for value in block)).intersection(self.levels[index])
        finer = self.slide.assemble(window, window.blocks(TILE), partial(self._decode, index))
        return reduce_patch(finer, (2, 2), self.slide.background)

    def _decode(self, index: int, tile: Window) -> Patch:
        mask, *planes = (
            imagecodecs.deflate_decode(self._get(index, plane, tile))
            for plane in (_MASK, *self.planes)
        )
        pixels = np.dstack(
            [np.frombuffer(plane, self.slide.dtype).reshape(TILE, TILE, -1) for plane in planes]
        )
        imaged = np.unpackbits(np.frombuffer(mask, np.uint8)).view(bool).reshape(TILE, TILE)
        return Patch(
            imagecodecs.delta_decode(pixels, axis=1) if self.is_differenced else pixels, imaged
        )

    @property
    def is_differenced(self) -> bool:
        """TIFF's horizontal predictor, which makes whole numbers compress better."""
        return self.slide.dtype.kind != "f"

    def _differenced(self, pixels: NDArray) -> NDArray:
        pixels = np.ascontiguousarray(pixels, self.slide.dtype)
        return imagecodecs.delta_encode(pixels, axis=1) if self.is_differenced else pixels

    def _put(self, index: int, plane: int, tile: Window, values: NDArray) -> None:
        data = imagecodecs.deflate_encode(values.tobytes(), level=1)
        with self._lock:
            self._places[index][plane, tile.y // TILE, tile.x // TILE] = (
                self._file.seek(0, os.SEEK_END),
                len(data),
            )
            self._file.write(data)

    def _get(self, index: int, plane: int, tile: Window) -> bytes:
        offset, count = self._places[index][plane, tile.y // TILE, tile.x // TILE].tolist()
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)


def _write_pyramid(
    tiff: tifffile.TiffWriter, spool: _Spool, plane: int, description: bytes | None
) -> None:
    slide = spool.slide
    samples = (3,) if slide.is_rgb and plane != _MASK else ()
    layout: dict[str, Any] = {"dtype": bool}
    if plane != _MASK:
        layout = {"dtype": slide.dtype, "predictor": spool.is_differenced}
    for index, level in enumerate(spool.levels):
        tiff.write(
            spool.tiles(index, plane),
            shape=(level.height, level.width, *samples),
            photometric="rgb" if samples else "minisblack",
            tile=(TILE, TILE),
            compression="zlib",
            subifds=None if index else len(spool.levels) - 1,
            subfiletype=1 if index else 0,
            description=None if index else description,
            software=_SOFTWARE,
            **layout,
        )


def _ome_xml(slide: Slide, name: str, description: str | None) -> bytes:
    (width, height), count = slide.size, len(slide.channels)
    metadata: dict[str, Any] = {"Name": name} | (
        {"Description": description} if description else {}
    )
    if slide.pixel_size_um:
        metadata |= {
            "PhysicalSizeX": slide.pixel_size_um[0],
            "PhysicalSizeY": slide.pixel_size_um[1],
        }
    xml = tifffile.OmeXml(Creator="qpmihc")
    if slide.is_rgb:
        xml.addimage(
            slide.dtype, (height, width, 3), (1, 1, 1, height, width, 3), axes="YXS", **metadata
        )
    else:
        colours = [
            int.from_bytes(bytes.fromhex(channel.color[1:] + "ff"), signed=True)
            for channel in slide.channels
        ]
        metadata["Channel"] = {
            "Name": [channel.name for channel in slide.channels],
            "Color": colours,
        }
        xml.addimage(
            slide.dtype,
            (count, height, width),
            (count, 1, 1, height, width, 1),
            axes="CYX",
            **metadata,
        )
    return xml.tostring(declaration=True).encode("utf-8")
