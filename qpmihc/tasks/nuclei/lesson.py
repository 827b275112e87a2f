"""How the nucleus network is taught: random restained crops of its examples, and the loss on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from qpmihc.models.network import Network, as_input
from qpmihc.tasks.nuclei.examples import (
    COVER_KNOWN,
    GAP_LEVELS,
    HEAT_KNOWN,
    OFFSET_KNOWN,
    NucleusExample,
)
from qpmihc.tasks.nuclei.maps import CLASSES, COVER, HEAT, OFFSET_UNIT, OFFSETS
from qpmihc.tasks.nuclei.restain import Anatomy, restained
from qpmihc.training.artefacts import add_artefact
from qpmihc.training.augment import View, random_turn, recoloured, rescanned
from qpmihc.training.targets import UNKNOWN, centre_loss, class_loss

_ANYWHERE = 0.12
"""The share of crops that are not centred near a nucleus."""
_ENLARGEMENT = 1.4
_OFF_IMAGE = 255
_HEAT_WEIGHT, _OFFSET_WEIGHT, _CLASS_WEIGHT = 3.0, 1.5, 1.5


class NucleusBatch(NamedTuple):
    """Cover is at the resolution of the pixels, and the rest at half of it."""

    pixels: NDArray
    heat: NDArray
    heat_known: NDArray
    cover: NDArray
    cover_known: NDArray
    offsets: NDArray
    offset_weights: NDArray
    labels: NDArray


@dataclass(frozen=True)
class NucleusCrops:
    size: int = 96
    count: int = 12
    zoom: float = 0.25
    """The largest change of scale, as a logarithm."""
    enlarged: float = 0.1
    """The share of crops that are magnified further, since the open sets have few nuclei of high-grade tumours."""
    artefacts: float = 0.02
    """The share of crops with dust, pen, a fold or the like."""
    hue: float | None = None
    """Where colours tell classes apart, how far they may shift. With None, crops are restained outright."""

    def batches(self, examples: Sequence[NucleusExample], rng: Generator) -> Iterator[NucleusBatch]:
        """Most are centred near a nucleus, those of rare classes more often."""
        owners = np.repeat(np.arange(len(examples)), [len(each.cutout.xy) for each in examples])
        places = np.concatenate([each.centres[:-1] for each in examples])
        labels = np.concatenate([each.labels[:-1] for each in examples])
        chances = np.where(labels == UNKNOWN, 0, np.bincount(labels)[labels] ** -0.5)
        while True:
            drawn = []
            for anchor in rng.choice(len(owners), self.count, p=chances / chances.sum()):
                example, place = examples[owners[anchor]], places[anchor]
                if rng.random() < _ANYWHERE:
                    example = examples[int(rng.integers(len(examples)))]
                    place = rng.random(2) * example.owner.shape[::-1]
                drawn.append(self._crop(example, place, rng))
            yield NucleusBatch(*map(np.stack, zip(*drawn, strict=True)))

    def _crop(self, example: NucleusExample, place: NDArray, rng: Generator) -> NucleusBatch:
        inset = 0.42 * self.size  # little work is spent off the image, yet its edge is seen
        extent = np.array(example.owner.shape[::-1])
        nearest = np.minimum(inset, extent / 2)
        centre = np.clip(place + rng.uniform(-0.3, 0.3, 2) * self.size, nearest, extent - nearest)
        magnification = _ENLARGEMENT if rng.random() < self.enlarged else 1
        view = View(centre, random_turn(self.zoom, rng) / magnification, self.size)

        cover, heat, gap = cv2.split(
            view.warp(example.maps, 1, cv2.INTER_LINEAR).astype(np.float32)
        )
        cover, heat, gap = cover / 255, heat / 255, gap / GAP_LEVELS
        known = view.warp(example.known, 1, cv2.INTER_NEAREST, (_OFF_IMAGE,))
        anatomy = (
            Anatomy(cover, view.warp(example.owner, 1, cv2.INTER_NEAREST), gap)
            if example.is_outlined
            else None
        )
        pixels = view.warp(example.pixels, 1, cv2.INTER_CUBIC)
        if self.hue is None:
            pixels = restained(pixels, example.exposure, anatomy, rng)
        else:
            pixels = recoloured(pixels, example.cutout.glass, self.hue, rng)
        is_empty = known == _OFF_IMAGE
        if rng.random() < self.artefacts:
            pixels, hides = add_artefact(pixels, example.cutout.pixel_size_um, rng)
            # A nucleus under an artefact may still show, so it is held against the network neither way.
            known[(hides > 0.1) & (gap < 8)] = 0
        pixels = np.ascontiguousarray(rescanned(pixels, rng, sharpening=(-1, 0.8)))
        pixels[is_empty], cover[is_empty], heat[is_empty], known[is_empty] = (
            255,
            0,
            0,
            HEAT_KNOWN + COVER_KNOWN,
        )

        owner, coarse_known = (
            view.warp(example.owner, 2, cv2.INTER_NEAREST),
            known[::2, ::2] & known[1::2, 1::2],
        )
        centres, grid = (
            view.placed(example.centres).astype(np.float32),
            np.arange(1, self.size, 2, dtype=np.float32),
        )
        offsets = np.stack(
            [centres[:, 0].take(owner) - grid, centres[:, 1].take(owner) - grid[:, None]]
        )
        return NucleusBatch(
            pixels,
            cv2.resize(heat, owner.shape, interpolation=cv2.INTER_AREA),
            coarse_known & HEAT_KNOWN > 0,
            cover,
            known & COVER_KNOWN > 0,
            offsets / OFFSET_UNIT,
            (coarse_known & OFFSET_KNOWN > 0) * example.weights.take(owner),
            np.where(coarse_known & HEAT_KNOWN, example.labels.take(owner), UNKNOWN),
        )


def nucleus_loss(network: Network, *tensors: Tensor, class_weights: Tensor | None = None) -> Tensor:
    """The tensors are those of a `NucleusBatch`. Classes are learned only if their weights are given."""
    pixels, heat, heat_known, cover, cover_known, offsets, offset_weights, labels = tensors
    maps = network(as_input(pixels)).float().contiguous()
    fine = torch.pixel_shuffle(maps[:, COVER], 2)[:, 0]
    loss = (
        _HEAT_WEIGHT * centre_loss(maps[:, HEAT], heat, heat_known)
        + F.binary_cross_entropy_with_logits(fine, cover, cover_known.float())
        + _OFFSET_WEIGHT * ((maps[:, OFFSETS] - offsets).abs().sum(dim=1) * offset_weights).mean()
    )
    if class_weights is None:
        return loss
    return (
        loss + _CLASS_WEIGHT * (class_loss(maps[:, CLASSES], labels, class_weights) * heat).mean()
    )
