"""From the network's maps to the outlines of nuclei.

Each peak of the heat map is a nucleus. Every pixel that the network takes for nuclear points at a centre, and joins
the peak that it lands on. A nucleus's pixels then give its radii, finer than a pixel and true to its area.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor

from qpmihc.inference.peaks import centres, refine, values_at
from qpmihc.inference.view import ChunkView
from qpmihc.tasks.nuclei.maps import CLASSES, COVER, HEAT, OFFSET_UNIT, OFFSETS
from qpmihc.tasks.nuclei.stars import RAYS, Nuclei

SMALLEST_UM2 = 4.0
_EDGE, _LEAST_SURE = 0.46, 0.5
"""An outline lies where cover falls to this share of the nucleus's own, so that a faint one does not shrink."""
_MISS, _MISS_A_PIXEL = 4.5, 0.4
"""How many pixels off a peak a pixel may land, and how many more for each that it travels."""
_FARTHEST = 40
"""Pixels from a peak to its nucleus's edge. It keeps a nucleus within its chunk's margin."""


def nuclei_in(view: ChunkView) -> tuple[Nuclei, NDArray]:
    """The nuclei of a chunk and its margin, and the code of each one's class: 0 if the network learned none."""
    maps = view.predict()
    class_maps = maps[CLASSES] if len(maps[CLASSES]) else maps[HEAT, None]
    xy, codes, confidence = centres(view, maps[HEAT], class_maps, np.arange(len(class_maps)))
    middles, radii, areas = stars_at(maps, xy)
    kept = areas * view.card.pixel_size_um**2 >= SMALLEST_UM2
    owned = view.owns(xy, view.step_of(maps))
    return Nuclei(middles[kept], radii[kept], confidence[kept], owned[kept]), codes[kept]


def stars_at(maps: Tensor, peaks: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The centroid, radii and area, in input pixels, of the nucleus at each (x, y) of the maps, given row by row."""
    if not len(peaks):
        return np.empty((0, 2)), np.empty((0, RAYS)), np.empty(0)
    x, y, share, owner = _pixels_of(maps, peaks)
    areas = np.bincount(owner, share, len(peaks))
    middle_x, middle_y = (
        np.bincount(owner, share * each, len(peaks)) / areas.clip(1e-6) for each in (x, y)
    )
    angle = np.arctan2(y - middle_y[owner], x - middle_x[owner], dtype=np.float32)
    return np.column_stack([middle_x, middle_y]), _radii(angle, share, owner, len(peaks)), areas


def _pixels_of(maps: Tensor, peaks: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The x and y of each nuclear pixel's centre, how much of it is nuclear, and its peak's index."""
    cover = torch.pixel_shuffle(maps[COVER], 2)[0].cpu().numpy()
    places = np.flatnonzero(cover > logit(_EDGE * _LEAST_SURE) - 1)
    y, x = (
        each.astype(np.float32) + 0.5 for each in np.divmod(places.astype(np.int32), cover.shape[1])
    )
    dx, dy = (
        OFFSET_UNIT * cv2.resize(each, cover.shape[::-1]).take(places)
        for each in maps[OFFSETS].cpu().numpy()
    )

    owner = _nearest_peak(peaks, maps.shape[1:], (x + dx) / 2, (y + dy) / 2)
    peak_x, peak_y = (
        each.take(owner) for each in (2 * refine(maps[HEAT], peaks)).astype(np.float32).T
    )
    allowed = _MISS + _MISS_A_PIXEL * np.sqrt(dx**2 + dy**2)
    lands = (x + dx - peak_x) ** 2 + (y + dy - peak_y) ** 2 < allowed**2
    joins = np.flatnonzero(lands & ((x - peak_x) ** 2 + (y - peak_y) ** 2 < _FARTHEST**2))
    sureness = (
        values_at(maps[COVER], peaks).mean(dim=0).sigmoid().clamp(min=_LEAST_SURE).cpu().numpy()
    )
    beyond_edge = cover.take(places[joins]) - logit(_EDGE * sureness).take(owner[joins])
    return x[joins], y[joins], ((beyond_edge + 1) / 2).clip(0, 1), owner[joins]


def _nearest_peak(
    peaks: NDArray, shape: tuple[int, ...], x: NDArray, y: NDArray
) -> NDArray[np.intp]:
    elsewhere = np.ones(shape, np.uint8)
    elsewhere[peaks[:, 1], peaks[:, 0]] = 0
    # OpenCV numbers the zeros row by row, from 1.
    nearest = cv2.distanceTransformWithLabels(
        elsewhere, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )[1]
    rows, columns = (
        y.astype(np.int32).clip(0, shape[0] - 1),
        x.astype(np.int32).clip(0, shape[1] - 1),
    )
    return nearest.take(rows * shape[1] + columns).astype(np.intp) - 1


def _radii(angle: NDArray, share: NDArray, owner: NDArray, count: int) -> NDArray:
    """Each pixel's area goes to the two rays beside it, and a ray is as long as a wedge of its area."""
    ray = angle * np.float32(RAYS / (2 * np.pi)) + RAYS
    before = ray.astype(np.intp)
    onward = share * (ray - before)
    slots = owner * RAYS + before % RAYS
    wedges, passed_on = (
        np.bincount(slots, each, count * RAYS).reshape(-1, RAYS)
        for each in (share - onward, onward)
    )
    wedges = wedges + np.roll(passed_on, 1, axis=1)
    smooth = 0.6 * wedges + 0.2 * (np.roll(wedges, 1, axis=1) + np.roll(wedges, -1, axis=1))
    return np.sqrt(2 * smooth / np.sin(2 * np.pi / RAYS))
