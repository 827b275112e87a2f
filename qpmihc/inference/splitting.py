"""From a map of classes and the cells' centres to single cells."""

from math import ceil

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from qpmihc.inference.peaks import find_peaks

LARGEST_RADIUS_UM = 10.0
NUCLEUS_SIZED_UM2 = 200.0
_CORE_RADIUS_UM = 1.5
_BLOB_SIGMA_UM, _BLOBS_APART_UM = 1.5, 4.5


def grow(classes: NDArray, xy: NDArray, wanted: NDArray, pixel_size_um: float) -> NDArray[np.int32]:
    """Label the pixels of each centre's `wanted` class that it reaches before any other centre does, from 1.

    A cell is 4-connected, lies within `LARGEST_RADIUS_UM` of its centre, and always has a core, stained or not.
    """
    height, width = classes.shape
    radius, core = LARGEST_RADIUS_UM / pixel_size_um, _CORE_RADIUS_UM / pixel_size_um
    labels = np.zeros((height, width), np.int32)
    labels[[0, -1], :] = labels[:, [0, -1]] = -1  # a fence, so that no neighbour is off the map
    flat, flat_classes, neighbours = (
        labels.ravel(),
        classes.ravel(),
        np.array([-width, -1, 1, width]),
    )
    front, owner = xy[:, 1] * width + xy[:, 0], np.arange(len(xy))
    flat[front] = owner + 1
    for _ in range(ceil(1.4 * radius)):
        front, owner = (front[:, None] + neighbours).ravel(), owner.repeat(4)
        free = flat[front] == 0
        front, owner = front[free], owner[free]
        y, x = np.divmod(front, width)
        squared = (x - xy[owner, 0]) ** 2 + (y - xy[owner, 1]) ** 2
        fits = (squared <= core**2) | (flat_classes[front] == wanted[owner]) & (
            squared <= radius**2
        )
        # Of several claims to a pixel, the nearest centre's wins.
        claims = np.sort((front[fits] << 36) | (squared[fits] << 22) | owner[fits])
        claims = claims[np.diff(claims >> 36, prepend=-1) > 0]
        front, owner = claims >> 36, claims & (2**22 - 1)
        flat[front] = owner + 1
    labels[[0, -1], :] = labels[:, [0, -1]] = 0
    return labels


def blob_centres(amount: NDArray, pixel_size_um: float, least: float) -> tuple[NDArray, NDArray]:
    """Centres without a network: the (x, y) and height of the peaks of a mask or map, blurred to the size of a cell."""
    blurred = cv2.GaussianBlur(amount.astype(np.float32), (0, 0), _BLOB_SIGMA_UM / pixel_size_um)
    xy = find_peaks(torch.from_numpy(blurred), least, _BLOBS_APART_UM / pixel_size_um)
    return xy, blurred[xy[:, 1], xy[:, 0]]


def fill_holes(mask: NDArray[np.bool_], pixel_size_um: float) -> NDArray[np.bool_]:
    """Fill the holes that are no larger than a nucleus."""
    _, holes, sizes, _ = cv2.connectedComponentsWithStats((~mask).view(np.uint8), connectivity=4)
    is_filled = sizes[:, cv2.CC_STAT_AREA] * pixel_size_um**2 <= NUCLEUS_SIZED_UM2
    is_filled[np.concatenate([holes[0], holes[-1], holes[:, 0], holes[:, -1]])] = False
    is_filled[0] = True
    return is_filled.take(np.asarray(holes, np.int32))


def without_specks(mask: NDArray[np.bool_], least_pixels: float) -> NDArray[np.bool_]:
    _, patches, sizes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    return (sizes[:, cv2.CC_STAT_AREA] >= least_pixels).take(np.asarray(patches, np.int32)) & mask
