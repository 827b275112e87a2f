"""A cell for each predicted nucleus, classed by the predicted marker around it, and tumour areas."""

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
from qpmihc.models.card import ModelCard

_CELL_SIGMA_UM = 2.5
_NUCLEI_APART_UM, _LEAST_BUMP = 3.0, 0.02


def find(view: ChunkView, method: str) -> Objects:
    """A cell with no marker has the nuclear channel's class."""
    card, channels = view.card, view.predict().clamp(0, 1).cpu().numpy()
    step = view.step_of(channels)
    pixel_size_um, usable = step * card.pixel_size_um, view.usable(step)
    smooth = np.array([around_cells(channel, pixel_size_um) for channel in channels])
    strength = smooth / np.array([card.thresholds[name] for name in card.class_names])[:, None, None]

    nuclear = next(code for code, channel in enumerate(card.channels) if channel.is_nuclear)
    nuclei = (channels[nuclear] > card.channels[nuclear].threshold) & usable
    xy = _nuclei(channels[nuclear], pixel_size_um)
    xy = xy[nuclei[xy[:, 1], xy[:, 0]]]
    codes = _classify(card, strength[:, xy[:, 1], xy[:, 0]], nuclear)
    classes = np.r_[0, codes + 1].astype(np.uint8)[grow(nuclei, xy, np.ones_like(codes), pixel_size_um)]

    def measure(places: NDArray, code: int | None) -> dict[str, NDArray]:
        return {f"{name}: Mean": plane.take(places) for name, plane in zip(card.class_names, smooth, strict=True)}

    # A predicted intensity is no probability, so no object has a confidence.
    cells = outline(view, classes, Centres(xy, codes, np.zeros(len(xy))), measure)
    masks = {
        code: filled_mask(view, (strength[code] > 1) * np.uint8(code + 1), code) for code in codes_of(view, "areas")
    }
    areas = (outline_areas(view, AREA, mask, code, measure) for code, mask in masks.items())
    return concat_objects([cells.drop(columns="Confidence", errors="ignore"), *areas])


def predicted_maps(network: str, maps: torch.Tensor) -> torch.Tensor:
    """The network's output is the channels themselves."""
    return maps


def _nuclei(channel: NDArray, pixel_size_um: float) -> NDArray:
    """Bumps of the size of a nucleus. Unlike the channel's own peaks, they part nuclei that touch."""
    fine, coarse = (cv2.GaussianBlur(channel, (0, 0), sigma_um / pixel_size_um) for sigma_um in (1.2, 3.0))
    return find_peaks(torch.from_numpy(fine - coarse), _LEAST_BUMP, _NUCLEI_APART_UM / pixel_size_um)


def _classify(card: ModelCard, strength: NDArray, nuclear: int) -> NDArray[np.intp]:
    """The marker furthest above its threshold, from (channels, cells). An unreliable one never displaces another."""
    is_marker = np.array([each.kind == "cells" and code != nuclear for code, each in enumerate(card.classes)])
    claims = strength * (strength > 1) * is_marker[:, None]
    reliable = claims * np.array([channel.is_reliable for channel in card.channels])[:, None]
    return np.select(
        [reliable.any(axis=0), claims.any(axis=0)], [reliable.argmax(axis=0), claims.argmax(axis=0)], nuclear
    )


def around_cells(channel: NDArray, pixel_size_um: float) -> NDArray:
    """A channel averaged over the size of a cell, so that a membrane's stain shows at the nucleus."""
    return cv2.GaussianBlur(channel.astype(np.float32), (0, 0), _CELL_SIGMA_UM / pixel_size_um)
