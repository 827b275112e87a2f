"""What a microscope camera adds to a snapshot: the eyepiece's black border, and a burnt-in scale bar with its label.

Networks take both for dark cells, so they are marked as not imaged: they hold no cells and count as no area.
"""

import threading
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.tissue import morphed
from qpmihc.slides.unreadable import Mask

_BLACK, _WHITE, _VIVID = 48, 248, 150
_CONTRASTS = (40, 12, 40)
"""Of a black, a white and a vivid bar with its surroundings. White is little brighter than glass."""
_MARGIN_UM = 2.0
# No cell is as large as a lone dark corner must be, and no edge fades in over more than this.
_CORNER_UM2, _LONGEST_FADE_UM = 1000.0, 40
_COLUMN_STEP = 4

_cleaned: WeakKeyDictionary[Slide, Slide | None] = WeakKeyDictionary()
_locks: WeakKeyDictionary[Slide, threading.Lock] = WeakKeyDictionary()


def without_marks(snapshot: Slide) -> Slide:
    """The snapshot with its marks unimaged, or itself if it has none. It is read whole, once."""
    with _locks.setdefault(snapshot, threading.Lock()):
        if snapshot not in _cleaned:
            pixels, imaged = snapshot.read_scaled(Window(0, 0, *snapshot.size))
            pixel_um = float(np.mean(snapshot.require_pixel_size()))
            marks = eyepiece_border(pixels, pixel_um) | scale_bars(pixels, pixel_um)
            cleaned = (
                ArraySlide(pixels, snapshot.pixel_size_um, snapshot.name, imaged & ~marks)
                if marks.any()
                else None
            )
            _cleaned[snapshot] = cleaned
        return _cleaned[snapshot] or snapshot


def eyepiece_border(pixels: NDArray[np.uint8], pixel_um: float) -> Mask:
    """Black areas that hold a corner of the image, with the rim over which they fade into the field."""
    step = max(1, round(1 / pixel_um))
    corners, step_um = ([0, 0, -1, -1], [0, -1, 0, -1]), step * pixel_um
    nothing = np.zeros(pixels.shape[:2], bool)
    if pixels[corners].max(axis=1).min() > 2 * _BLACK:
        return nothing
    brightness = cv2.blur(_extremes(pixels[::step, ::step])[1], (3, 3))
    dark = morphed(brightness < _BLACK, cv2.MORPH_OPEN, 2)
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(dark.astype(np.uint8))
    held = parts[corners][dark[corners]].astype(int)
    held = (
        held
        if len(held) == 4
        else held[statistics[held, cv2.CC_STAT_AREA] * step_um**2 >= _CORNER_UM2]
    )
    if not len(held):
        return nothing
    depth_um = (
        cv2.distanceTransform((~np.isin(parts, held)).astype(np.uint8), cv2.DIST_L2, 5) * step_um
    )
    depth_um = np.minimum(depth_um, _LONGEST_FADE_UM)
    rim_um = min(_fade_um(brightness, depth_um) + _MARGIN_UM, _LONGEST_FADE_UM - 1)
    return cv2.resize(depth_um, pixels.shape[1::-1]) <= rim_um


def _fade_um(brightness: NDArray, depth_um: NDArray) -> int:
    """The depth at which the field is nearly as bright as it is farther in."""
    rings = np.ceil(depth_um).astype(int).ravel()
    means = np.bincount(rings, brightness.ravel()) / np.maximum(np.bincount(rings), 1)
    return int(np.argmax(means >= 0.9 * means.max()))


def scale_bars(pixels: NDArray[np.uint8], pixel_um: float) -> Mask:
    """Level bars of black, white or a vivid colour, and what is written or painted round them."""
    marks = np.zeros(pixels.shape[:2], bool)
    columns = np.ascontiguousarray(pixels[:, ::_COLUMN_STEP])
    shortest = int(max(0.03 * pixels.shape[1], 36, 9 / pixel_um) / _COLUMN_STEP)
    for kind, ink in enumerate(_inks(columns)):
        for x, y, width, height in _bars(columns, ink, shortest, _CONTRASTS[kind]):
            bar = Window(x * _COLUMN_STEP, y, width * _COLUMN_STEP, height)
            left, top, zone_width, zone_height = bar.grown(len(pixels) // 10)
            zone = np.s_[max(top, 0) : top + zone_height, max(left, 0) : left + zone_width]
            # Writing is as black as its bar, and so blacker than the cells beside it.
            level = np.median(columns[y + height // 2, x : x + width]) if kind == 0 else 0
            inks = _inks(pixels[zone], black=level + _BLACK / 3)
            # Black is also the colour of the plate behind white writing.
            marks[zone] |= morphed(
                inks[kind] | inks[0], cv2.MORPH_DILATE, _MARGIN_UM / pixel_um + 1
            )
    return marks


def _extremes(pixels: NDArray[np.uint8]) -> tuple[NDArray, NDArray]:
    red, green, blue = cv2.split(pixels)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def _inks(pixels: NDArray[np.uint8], black: float = _BLACK) -> tuple[Mask, Mask, Mask]:
    least, most = _extremes(pixels)
    return most < black, least >= _WHITE, most - least > _VIVID


def _bars(
    columns: NDArray[np.uint8], ink: Mask, shortest: int, contrast: int
) -> Iterator[tuple[int, int, int, int]]:
    """Long thin rectangles of ink that stand out from the rows above and below them, as no tissue does."""
    runs = cv2.morphologyEx(
        ink.astype(np.uint8), cv2.MORPH_OPEN, np.ones((1, shortest | 1), np.uint8)
    )
    if not runs.any():
        return
    for x, y, width, height, area in cv2.connectedComponentsWithStats(runs)[2][1:].tolist():
        is_bar_shaped = 2 <= height <= width * _COLUMN_STEP / 5 and area >= 0.7 * width * height
        if is_bar_shaped and 2 <= y < len(ink) - height - 1:
            above, middle, below = columns[
                [y - 2, y + height // 2, y + height + 1], x : x + width
            ].astype(int)
            if all(
                np.percentile(np.abs(side - middle).max(axis=1), 20) >= contrast
                for side in (above, below)
            ):
                yield x, y, width, height
