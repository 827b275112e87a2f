"""The `cells` task: one classified point a cell."""

import cv2
import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from torch import Tensor

from qpmihc.core.objects import Objects
from qpmihc.inference.peaks import find_peaks, refine, values_at
from qpmihc.inference.pieces import CELL, make_pieces
from qpmihc.inference.scene import Scene
from qpmihc.models.card import MAIN, ModelCard

MARGIN = 16


def find(scene: Scene, method: str) -> Objects:
    """The network gives a map of centres, then one for each class."""
    maps = scene.predict()
    if scene.card.networks[MAIN].architecture == "vgg-unet":
        maps = _as_the_paper_filters(maps)
    step = scene.step_of(maps)
    xy, codes, confidence = centres(scene, maps[0], maps[1:], np.arange(len(maps) - 1))
    owned = scene.owns(xy, step)
    points = shapely.points(scene.on_grid(refine(maps[0], xy[owned]), step))
    return make_pieces(CELL, points, codes[owned], {"Confidence": confidence[owned]})


def centres(scene: Scene, heat: Tensor, class_maps: Tensor, codes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The pixel, class and confidence of each centre that reaches its class's threshold. The maps are logits.

    `codes` says which of `class_maps`, and so of the model's classes, a centre can have.
    """
    step, thresholds = scene.step_of(heat), _thresholds(scene.card)
    least = float(torch.logit(torch.tensor(thresholds[codes].min())))
    xy = find_peaks(heat, least, scene.card.peak_distance_um / (scene.card.pixel_size_um * step))
    xy = xy[scene.usable(step)[xy[:, 1], xy[:, 0]]]
    found = codes[values_at(class_maps, xy).cpu().numpy()[codes].argmax(axis=0)]
    confidence = values_at(heat, xy).sigmoid().cpu().numpy()
    sure = confidence >= thresholds[found]
    return xy[sure], found[sure], confidence[sure]


def _thresholds(card: ModelCard) -> NDArray:
    return np.array([card.thresholds.get(name, 0.5) for name in card.class_names])


def _as_the_paper_filters(logits: Tensor) -> Tensor:
    """From background and class logits: a softmax, then a 3 × 3 median and a Gaussian of each class's map."""
    chances = logits.softmax(dim=0)[1:].cpu().numpy()
    smooth = torch.from_numpy(np.stack([cv2.GaussianBlur(cv2.medianBlur(each, 3), (7, 7), 1) for each in chances]))
    return torch.cat([smooth.amax(dim=0, keepdim=True).logit(eps=1e-7), smooth])
