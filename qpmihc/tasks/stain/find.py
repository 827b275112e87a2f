"""A cell for each predicted nucleus, classed by the predicted marker around it, and tumour areas."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from qpmihc.core.objects import Objects, concat_objects
from qpmihc.inference.outlining import Centres, codes_of, filled_mask, outline, outline_areas
from qpmihc.inference.peaks import find_peaks
from qpmihc.inference.pieces import AREA
from qpmihc.inference.splitting import grow
from qpmihc.inference.view import ChunkView
from qpmihc.models.card import MAIN, ModelCard

_CELL_SIGMA_UM = 2.5
_NUCLEI_APART_UM, _LEAST_BUMP = 3.0, 0.02


def find(view: ChunkView, method: str) -> Objects:
    """A cell with no marker has the nuclear channel's class. A channel that failed validation gives nothing."""
    card, channels = view.card, view.predict().clamp(0, 1).cpu().numpy()
    step = view.step_of(channels)
    pixel_size_um = step * card.pixel_size_um
    smooth = np.array([around_cells(channel, pixel_size_um) for channel in channels])
    passed = np.array([card.is_predictable(code) for code in range(len(channels))])
    thresholds = np.where(passed, [card.thresholds[name] for name in card.class_names], np.inf)
    strength = smooth / thresholds[:, None, None]

    nuclear = next(code for code, channel in enumerate(card.channels) if channel.is_nuclear)
    nuclei = (
        (channels[nuclear] > card.channels[nuclear].threshold) & view.usable(step) & passed[nuclear]
    )
    xy = _nuclei(channels[nuclear], pixel_size_um)
    xy = xy[nuclei[xy[:, 1], xy[:, 0]]]
    codes = _classify(card, strength[:, xy[:, 1], xy[:, 0]], nuclear)
    owners = grow(nuclei, xy, np.ones_like(codes), pixel_size_um)
    classes = np.r_[0, codes + 1].astype(np.uint8)[owners]

    def measure(places: NDArray, code: int | None) -> dict[str, NDArray]:
        return {
            f"{card.class_names[at]}: Mean": smooth[at].take(places)
            for at in np.flatnonzero(passed)
        }

    # A predicted intensity is no probability, so no object has a confidence.
    cells = outline(view, classes, Centres(xy, codes, np.zeros(len(xy))), measure)
    pieces = [cells.drop(columns="Confidence", errors="ignore")]
    for code in codes_of(view, "areas"):
        mask = filled_mask(view, (strength[code] > 1) * np.uint8(code + 1), code)
        pieces.append(outline_areas(view, AREA, mask, code, measure))
    return concat_objects(pieces)


def predicted_maps(predict: Callable[[str], torch.Tensor], method: str) -> torch.Tensor:
    """The network's output is the channels themselves."""
    return predict(MAIN)


def _nuclei(channel: NDArray, pixel_size_um: float) -> NDArray:
    """Bumps of the size of a nucleus. Unlike the channel's own peaks, they part nuclei that touch."""
    fine, coarse = (
        cv2.GaussianBlur(channel, (0, 0), sigma_um / pixel_size_um) for sigma_um in (1.2, 3.0)
    )
    return find_peaks(
        torch.from_numpy(fine - coarse), _LEAST_BUMP, _NUCLEI_APART_UM / pixel_size_um
    )


def _classify(card: ModelCard, strength: NDArray, nuclear: int) -> NDArray[np.intp]:
    """The marker furthest above its threshold, from (channels, cells) multiples of the thresholds."""
    is_marker = np.array(
        [each.kind == "cells" and code != nuclear for code, each in enumerate(card.classes)]
    )
    claims = np.where((strength > 1) & is_marker[:, None], strength, 0)
    return np.where(claims.any(axis=0), claims.argmax(axis=0), nuclear)


def around_cells(channel: NDArray, pixel_size_um: float) -> NDArray:
    """A channel averaged over the size of a cell, so that a membrane's stain shows at the nucleus."""
    return cv2.GaussianBlur(channel.astype(np.float32), (0, 0), _CELL_SIGMA_UM / pixel_size_um)
