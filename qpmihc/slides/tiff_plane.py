"""The tiles or strips of one TIFF page, decoded straight from the file."""

from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC

from qpmihc.core.errors import InputError

_START, _END = b"\xff\xd8", b"\xff\xd9"
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
"""Without this marker a JPEG decoder assumes YCbCr. A JFIF marker, which means YCbCr, overrides it."""
_STRIP_CACHE_BYTES = 2**28
_MAX_SEGMENT_BYTES = 2**31


class Plane:
    """One page, or one sample of a page that stores its samples apart. It keeps no file open."""

    def __init__(self, page: Any, sample: int = 0) -> None:
        key, file = page.keyframe, page.parent.filehandle
        self.path, self.size = file.path, (key.imagewidth, key.imagelength)
        self.tile = (
            (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, key.rowsperstrip)
        )
        self.samples = key.shaped[-1]
        self._across = -(-self.size[0] // self.tile[0])
        self._first = sample * self._across * -(-self.size[1] // self.tile[1])
        self._offsets, self._counts = np.asarray(page.dataoffsets), np.asarray(page.databytecounts)
        if (
            len(self._offsets) < np.prod(key.chunked)
            or (self._offsets + self._counts).max() > file.size
        ):
            raise OSError("the file ends before its pixels do")
        tile_bytes = self.tile[0] * self.tile[1] * self.samples * key.dtype.itemsize
        if tile_bytes > _MAX_SEGMENT_BYTES:
            raise InputError(
                f"{file.name} stores over 2 GB in one piece. Export it from QuPath as OME-TIFF."
            )
        self._tables = page.jpegtables
        self._decode_other = key.decode
        self._jpeg_start = _jpeg_start(key, self._tables)
        self.reductions = (
            (1, 2, 4, 8) if self._jpeg_start and key.is_tiled and min(self.size) >= 8 else (1,)
        )
        # Every window across the image needs the same strips again.
        self._strips: dict[int, NDArray] = {}
        self._most_strips = max(1, _STRIP_CACHE_BYTES // tile_bytes)
        self._is_tiled = key.is_tiled

    def read(self, file: BinaryIO, column: int, row: int, reduction: int) -> NDArray | None:
        """A tile's (height, width, samples), or None where the scanner stored none."""
        index = self._first + row * self._across + column
        if not self._counts[index]:
            return None
        if self._is_tiled:
            return self._load(file, index, reduction)
        if (strip := self._strips.get(index)) is None:
            if len(self._strips) >= self._most_strips:
                self._strips = {}
            strip = self._strips[index] = self._load(file, index, 1)
        return strip

    def _load(self, file: BinaryIO, index: int, reduction: int) -> NDArray:
        file.seek(self._offsets[index])
        data = file.read(self._counts[index])
        if len(data) < self._counts[index]:
            raise OSError("the file ends early")
        if not self._jpeg_start:
            return self._decode_other(data, index, jpegtables=self._tables)[0][0]
        if not data.startswith(_START):
            raise ValueError("a tile is not JPEG data")
        wanted = {"min_width": self.tile[0] // reduction, "min_height": self.tile[1] // reduction}
        colours = "RGB" if self.samples == 3 else "GRAY"
        # Strict decoding refuses a damaged tile, which other decoders fill with grey.
        return simplejpeg.decode_jpeg(
            self._jpeg_start + data[2:], colours, strict=True, **(wanted if reduction > 1 else {})
        )


def _jpeg_start(page: Any, tables: bytes | None) -> bytes | None:
    """What makes a whole JPEG stream of each tile, if the tiles are 8-bit JPEG."""
    if (
        page.compression != COMPRESSION.JPEG
        or page.bitspersample != 8
        or page.shaped[-1] not in (1, 3)
    ):
        return None
    marker = (
        _STORED_AS_RGB if page.photometric != PHOTOMETRIC.YCBCR and page.shaped[-1] == 3 else b""
    )
    return _START + marker + (tables or b"").removeprefix(_START).removesuffix(_END)
