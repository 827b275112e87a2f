"""Pixel sizes."""

import re

from qpmihc.core.errors import InputError

PixelSize = tuple[float, float]
"""µm a full-resolution pixel, along x and y."""

PixelSizeLike = float | str | PixelSize

_SMALLEST_UM, _LARGEST_UM = 0.01, 1000.0


def as_pixel_size(value: PixelSizeLike) -> PixelSize:
    """Read one number, an (x, y) pair, or text such as `0.25`, `0,25 µm` or `0.25x0.5`."""
    try:
        if isinstance(value, str):
            bare = re.sub(r"[µμu]m(/(px|pixel))?", "", value.lower())
            sizes = [float(part.replace(",", ".")) for part in re.split("[x×]", bare)]
        else:
            sizes = (
                [float(size) for size in value]
                if isinstance(value, tuple | list)
                else [float(value)]
            )
    except ValueError:
        sizes = []
    if len(sizes) not in (1, 2) or not all(_SMALLEST_UM <= size <= _LARGEST_UM for size in sizes):
        raise InputError(
            f"{value!r} is not a pixel size. Give --pixel-size in µm a pixel, from {_SMALLEST_UM:g} to "
            f"{_LARGEST_UM:g}: 0.25, or 0.25x0.5 where x and y differ."
        )
    return sizes[0], sizes[-1]
