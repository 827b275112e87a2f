"""From the network's maps to one classified point a cell."""

import cv2
import numpy as np
import shapely
import torch
from torch import Tensor

from qpmihc.core.objects import Objects
from qpmihc.inference.peaks import centres, refine
from qpmihc.inference.pieces import CELL, make_pieces
from qpmihc.inference.view import ChunkView
from qpmihc.models.card import MAIN


def find(view: ChunkView, method: str) -> Objects:
    """The network gives a map of centres, then one for each class."""
    maps = view.predict()
    if view.card.networks[MAIN].architecture == "vgg-unet":
        maps = _as_the_paper_filters(maps)
    step = view.step_of(maps)
    xy, codes, confidence = centres(view, maps[0], maps[1:], np.arange(len(maps) - 1))
    owned = view.owns(xy, step)
    points = shapely.points(view.on_grid(refine(maps[0], xy[owned]), step))
    return make_pieces(CELL, points, codes[owned], {"Confidence": confidence[owned]})


def _as_the_paper_filters(logits: Tensor) -> Tensor:
    """From background and class logits: a softmax, then a 3 × 3 median and a Gaussian of each class's map."""
    chances = logits.softmax(dim=0)[1:].cpu().numpy()
    smooth = torch.from_numpy(
        np.stack([cv2.GaussianBlur(cv2.medianBlur(each, 3), (7, 7), 1) for each in chances])
    )
    return torch.cat([smooth.amax(dim=0, keepdim=True).logit(eps=1e-7), smooth])
