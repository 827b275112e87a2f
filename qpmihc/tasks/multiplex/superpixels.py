"""From dots to a label for each pixel, by way of SLIC superpixels: 0 for background, or a class's code + 1."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.segmentation import slic

from qpmihc.core.outlines import label_patches
from qpmihc.inference.pieces import SMALLEST_AREA_UM2
from qpmihc.inference.splitting import fill_holes, grow, without_specks
from qpmihc.models.card import ModelCard
from qpmihc.tasks.multiplex.colors import STAINED, closed, density_of, faintest, stained
from qpmihc.training.cutouts import Cutout
from qpmihc.training.targets import (
    UNKNOWN,
    dilated_dots,
    near_undecided,
    nearest_dot,
    only_labelled,
)

_FINE_UM2, _PAPER_UM2 = 2.25, 55.0
_CELL_RADIUS_UM, _CORE_RADIUS_UM = 8.0, 1.75
_NEST_GAP_UM = 8.0
_GLASS_DENSITY = 0.12


def grown_labels(cutout: Cutout, card: ModelCard) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Each dot spreads over the small superpixels of its own colour: a cell's a short way, a nest's without limit.

    Stain that no dot reaches is unknown, since whether it is a cell is for the map of centres to learn.
    Beside the labels comes a map that numbers each dotted cell's pixels from 1.
    """
    assert card.stains
    superpixels = _superpixels(cutout, _FINE_UM2, compactness=8, sigma_um=0)
    density = _mean_density(cutout, superpixels)
    shown, faint = (
        stained(density, card.stains, least)[superpixels]
        for least in (STAINED, faintest(card.stains))
    )
    is_cell = cell_dots(cutout, card)
    labels = np.where(shown >= 0, UNKNOWN, 0).astype(np.uint8)
    labels[near_undecided(cutout, nearest_dot(cutout, is_cell)[0], _CORE_RADIUS_UM)] = UNKNOWN
    for code in _area_codes(card):
        is_speck = (shown == code) & ~without_specks(
            shown == code, SMALLEST_AREA_UM2 / cutout.pixel_size_um**2
        )
        labels[is_speck] = 0
        labels[
            _nests(cutout, code, faint == code, (density.sum(axis=1) > _GLASS_DENSITY)[superpixels])
        ] = code + 1
    cells = _cells(cutout, is_cell, shown)
    return only_labelled(
        cutout, np.where(cells > 0, np.append(0, cutout.codes[is_cell] + 1)[cells], labels)
    ), cells


def _nests(cutout: Cutout, code: int, is_stained: NDArray, is_tissue: NDArray) -> NDArray[np.bool_]:
    """The dotted patches of a stain, with the nuclei in and at the edge of them, but not the lumens."""
    size, at_dot = (
        cutout.pixel_size_um,
        nearest_dot(cutout, cutout.codes == code)[0] <= _CORE_RADIUS_UM,
    )
    solid = without_specks(is_stained, SMALLEST_AREA_UM2 / 4 / size**2) | at_dot
    patches = label_patches(fill_holes(closed(solid, size, _NEST_GAP_UM) & is_tissue | solid, size))
    return np.isin(patches, np.unique(patches[at_dot]))


def _cells(cutout: Cutout, is_cell: NDArray[np.bool_], shown: NDArray) -> NDArray[np.int32]:
    """The pixels of each dotted cell, numbered from 1."""
    bodies = np.zeros(shown.shape, np.uint8)
    nearest = np.append(cutout.codes, -2)[nearest_dot(cutout, is_cell)[1]]
    for code in np.unique(cutout.codes[is_cell]):
        distance = nearest_dot(cutout, cutout.codes == code)[0]
        body = closed(
            (shown == code) & (distance <= _CELL_RADIUS_UM) | (distance <= _CORE_RADIUS_UM),
            cutout.pixel_size_um,
        )
        bodies[body & ((bodies == 0) | (nearest == code))] = code + 1
    return grow(
        bodies, cutout.xy[is_cell].astype(int), cutout.codes[is_cell] + 1, cutout.pixel_size_um
    )


def paper_labels(cutout: Cutout, card: ModelCard) -> NDArray[np.uint8]:
    """A cell-sized superpixel takes the class of its dot, and the rest is background.

    Taken literally that would call half of a nest background, so undotted superpixels of an area's colour are unknown.
    """
    superpixels = _superpixels(cutout, _PAPER_UM2, compactness=10, sigma_um=2.7)
    assert card.stains
    shown = stained(_mean_density(cutout, superpixels), card.stains, faintest(card.stains))
    of_superpixel = np.where(np.isin(shown, _area_codes(card)), UNKNOWN, 0)
    x, y = cutout.xy.astype(int).T
    for is_decided in (False, True):
        chosen = (cutout.codes >= 0) == is_decided
        of_superpixel[superpixels[y, x][chosen]] = (
            cutout.codes[chosen] + 1 if is_decided else UNKNOWN
        )
    return only_labelled(cutout, of_superpixel[superpixels])


PAPER_LABELS: dict[str, Callable[[Cutout, ModelCard], NDArray[np.uint8]]] = {
    "superpixels": paper_labels,
    "dots": dilated_dots,
}


def cell_dots(cutout: Cutout, card: ModelCard) -> NDArray[np.bool_]:
    return (cutout.codes >= 0) & ~np.isin(cutout.codes, _area_codes(card))


def _area_codes(card: ModelCard) -> list[int]:
    return [code for code, each in enumerate(card.classes) if each.kind == "areas"]


def _superpixels(
    cutout: Cutout, area_um2: float, compactness: float, sigma_um: float
) -> NDArray[np.intp]:
    count = max(1, round(cutout.labelled.size * cutout.pixel_size_um**2 / area_um2))
    return slic(
        cutout.pixels,
        count,
        compactness,
        max_num_iter=5,
        sigma=sigma_um / cutout.pixel_size_um,
        min_size_factor=0.2,
        start_label=0,
    )


def _mean_density(cutout: Cutout, superpixels: NDArray) -> NDArray:
    flat = superpixels.ravel()
    sums = np.column_stack(
        [np.bincount(flat, plane.ravel()) for plane in cv2.split(density_of(cutout))]
    )
    return sums / np.bincount(flat).clip(1)[:, None]
