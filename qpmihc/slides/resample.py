"""The one resampler: a box reduction by a power of two, then interpolation by what remains.

A JPEG decoder at half scale and a scanner's pyramid both average boxes too, so an image looks the same from any file.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.slides.slide import Window

Pair = tuple[float, float]

SMALLEST_STEP = 0.85
"""A source may be slightly coarser than the grid: 0.2527 µm pixels are read at half scale for a 0.5 µm grid."""

_BLOCK = 256
_SHARPEN = np.array([-1 / 12, 7 / 6, -1 / 12], np.float32)
"""Undoes the mean blur of linear interpolation, whose variance is 1/6 px²."""


def box_factor(step: float) -> int:
    """The power of two by which to reduce a source of which `step` pixels make one pixel of the grid."""
    return 2 ** max(0, math.floor(math.log2(step / SMALLEST_STEP)))


def box_reduce(pixels: NDArray, factors: tuple[int, int]) -> NDArray:
    """Average boxes of pixels. The last row and column are repeated to fill their boxes."""
    height, width = pixels.shape[:2]
    size = -(-width // factors[0]), -(-height // factors[1])
    whole = extend(
        pixels,
        Window(0, 0, width, height),
        Window(0, 0, size[0] * factors[0], size[1] * factors[1]),
    )
    # Summed in single precision, a box would depend on where it lies in the array.
    exact = whole.astype(np.float64) if whole.dtype == np.float32 else whole
    reduced = by_planes(
        lambda planes: cv2.resize(planes, size, interpolation=cv2.INTER_AREA), exact
    )
    return reduced.astype(pixels.dtype, copy=False)


def by_planes(operation: Callable[[NDArray], NDArray], pixels: NDArray) -> NDArray:
    """Apply an OpenCV operation to (height, width, channels) pixels of any type and any number of channels."""
    if pixels.dtype not in (np.uint8, np.uint16, np.float32, np.float64):
        limits = np.iinfo(pixels.dtype)
        return (
            by_planes(operation, pixels.astype(np.float64))
            .round()
            .clip(limits.min, limits.max)
            .astype(pixels.dtype)
        )
    if pixels.shape[2] == 3:
        return operation(pixels)
    return np.stack(
        [operation(pixels[..., channel]) for channel in range(pixels.shape[2])], axis=-1
    )


def extend(pixels: NDArray, held: Window, wanted: Window) -> NDArray:
    """Cut `wanted` from pixels that cover `held`, repeating their edge beyond it. The two must overlap."""
    common = held.intersection(wanted)
    part = pixels[common.slices_in(held)]
    if common == wanted:
        return part
    rows, columns = common.slices_in(wanted)
    padding = (
        (rows.start, wanted.height - rows.stop),
        (columns.start, wanted.width - columns.stop),
        (0, 0),
    )
    return np.pad(part, padding, mode="edge")


def is_aligned(step: Pair, shift: Pair) -> bool:
    """Whether the grid's pixels are the source's own."""
    return all(abs(value - 1) < 1e-9 for value in step) and all(
        abs(value - round(value)) < 1e-9 for value in shift
    )


def source_window(window: Window, step: Pair, shift: Pair) -> Window:
    """The source pixels that a window depends on, where grid position p lies at p × step + shift in the source."""
    if is_aligned(step, shift):
        return window.moved(round(shift[0]), round(shift[1]))
    outer = window.grown(1)
    left, top = math.floor(outer.x * step[0] + shift[0]), math.floor(outer.y * step[1] + shift[1])
    return Window(
        left, top, math.ceil(outer.width * step[0]) + 1, math.ceil(outer.height * step[1]) + 1
    ).grown(2)


def interpolate(pixels: NDArray, held: Window, window: Window, step: Pair, shift: Pair) -> NDArray:
    """Resample the source pixels that cover `held` to a window of the grid.

    The work is done in fixed blocks of the grid, so that rounding is the same whatever the window.
    """
    if is_aligned(step, shift):
        return extend(pixels, held, source_window(window, step, shift))
    result = np.empty((window.height, window.width, pixels.shape[2]), pixels.dtype)
    for block in window.blocks(_BLOCK):
        source = extend(pixels, held, source_window(block, step, shift))
        common = block.intersection(window)
        result[common.slices_in(window)] = _interpolate_block(source, block, step, shift)[
            common.slices_in(block)
        ]
    return result


def _interpolate_block(source: NDArray, block: Window, step: Pair, shift: Pair) -> NDArray:
    corner = source_window(block, step, shift)
    x, y = ((block[axis] - 0.5) * step[axis] + shift[axis] - 0.5 - corner[axis] for axis in (0, 1))
    matrix = np.array([[step[0], 0, x], [0, step[1], y]])
    sides = [max(0.0, (value**2 - 1) / 8) for value in step]
    antialias = [np.array([side, 1 - 2 * side, side], np.float32) for side in sides]

    def resample(planes: NDArray) -> NDArray:
        if max(step) > 1.05:
            planes = cv2.sepFilter2D(planes, -1, antialias[0], antialias[1])
        warped = cv2.warpAffine(
            planes, matrix, (_BLOCK + 2,) * 2, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
        return cv2.sepFilter2D(warped, -1, _SHARPEN, _SHARPEN)[1:-1, 1:-1]

    return by_planes(resample, source)
