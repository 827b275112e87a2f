"""What a network should output over a cutout, and the losses that hold it to that."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from qpmihc.evaluation.matching import UNDECIDED
from qpmihc.models.card import ModelCard
from qpmihc.training.cutouts import Cutout

UNKNOWN = 255
"""The label of a pixel that adds nothing to the loss."""

UNDECIDED_RADIUS_UM = 4.5
_FAR_UM = 16.0


class Example(NamedTuple):
    cutout: Cutout
    heat: NDArray
    """1 on a cell's dot, falling off as a Gaussian."""
    heat_known: NDArray[np.bool_]
    labels: NDArray[np.uint8]
    """What each pixel belongs to, or `UNKNOWN`."""


def nearest_dot(
    cutout: Cutout, chosen: NDArray[np.bool_]
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """For each pixel, the µm to the nearest chosen dot, and that dot's index. Far from all: infinity, and −1."""
    centres = np.stack(
        np.meshgrid(*(np.arange(side) + 0.5 for side in cutout.labelled.shape[::-1])), axis=-1
    )
    distance, index = KDTree(cutout.xy[chosen]).query(
        centres, distance_upper_bound=_FAR_UM / cutout.pixel_size_um
    )
    return (distance * cutout.pixel_size_um).astype(np.float32), np.append(
        np.flatnonzero(chosen), -1
    )[index]


def near_undecided(
    cutout: Cutout, decided_um: NDArray, radius_um: float = UNDECIDED_RADIUS_UM
) -> NDArray[np.bool_]:
    """The pixels that belong to an undecided cell rather than to a decided one."""
    distance = nearest_dot(cutout, cutout.codes == UNDECIDED)[0]
    return distance < np.minimum(radius_um, decided_um)


def centre_heat(distance_um: NDArray, sigma_um: float) -> NDArray[np.float32]:
    return np.exp(-0.5 * np.square(distance_um / np.float32(sigma_um)))


def class_weights(counts: NDArray) -> Tensor:
    """Rare classes weigh more, by the root of their rarity, with a mean of 1 over what was counted."""
    weights = (counts + 0.01 * counts.max()) ** -0.5
    return torch.tensor(weights * counts.sum() / (weights * counts).sum(), dtype=torch.float32)


def centre_loss(logits: Tensor, heat: Tensor, known: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits.float(), heat, known.float())


def class_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross entropy for each pixel, 0 where unknown.

    Weights alone would bias every share towards the rare classes. Adding their logarithm here takes that bias out of
    the network's own logits (logit adjustment, Menon et al., ICLR 2021).
    """
    weights = weights.to(logits.device)
    adjusted = logits.float().contiguous() + weights.log()[:, None, None]
    return F.cross_entropy(adjusted, labels.long(), weights, ignore_index=UNKNOWN, reduction="none")


def dilated_dots(cutout: Cutout, card: ModelCard, radius_um: float = 1.0) -> NDArray[np.uint8]:
    """The papers' simplest labels: a small disc on each dot."""
    distance, dot = nearest_dot(cutout, cutout.codes >= 0)
    labels = np.where(distance <= radius_um, np.append(cutout.codes, 0)[dot] + 1, 0)
    return only_labelled(cutout, np.where(near_undecided(cutout, distance), UNKNOWN, labels))


def only_labelled(cutout: Cutout, labels: NDArray) -> NDArray[np.uint8]:
    return np.where(cutout.labelled, labels, UNKNOWN).astype(np.uint8)
