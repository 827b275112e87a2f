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
from qpmihc.tasks.nuclei.examples import COVER_KNOWN, GAP_LEVELS, HEAT_KNOWN, OFFSET_KNOWN, NucleusExample
from qpmihc.tasks.nuclei.maps import COVER, HEAT, OFFSET_UNIT, OFFSETS
from qpmihc.tasks.nuclei.restain import Anatomy, restained
from qpmihc.training.artefacts import add_artefact
from qpmihc.training.augment import View, random_turn, rescanned
from qpmihc.training.targets import centre_loss

_ANYWHERE = 0.12
"""The share of crops that are not centred near a nucleus."""
_OFF_IMAGE = 255
_HEAT_WEIGHT, _OFFSET_WEIGHT = 3.0, 1.5


class NucleusBatch(NamedTuple):
    """Cover is at the resolution of the pixels, and the rest at half of it."""

    pixels: NDArray
    heat: NDArray
    heat_known: NDArray
    cover: NDArray
    cover_known: NDArray
    offsets: NDArray
    offset_weights: NDArray


@dataclass(frozen=True)
class NucleusCrops:
    size: int = 96
    count: int = 12
    zoom: float = 0.25
    """The largest change of scale, as a logarithm."""
    artefacts: float = 0.02
    """The share of crops with dust, pen, a fold or the like."""

    def batches(self, examples: Sequence[NucleusExample], rng: Generator) -> Iterator[NucleusBatch]:
        """Each nucleus is as likely as any other to be a crop's anchor."""
        owners = np.repeat(np.arange(len(examples)), [len(each.cutout.xy) for each in examples])
        while True:
            drawn = []
            for _ in range(self.count):
                if rng.random() < _ANYWHERE:
                    example = examples[rng.integers(len(examples))]
                    place = rng.random(2) * example.owner.shape[::-1]
                else:
                    example = examples[rng.choice(owners)]
                    place = rng.choice(example.centres[:-1])
                drawn.append(self._crop(example, place, rng))
            yield NucleusBatch(*map(np.stack, zip(*drawn, strict=True)))

    def _crop(self, example: NucleusExample, place: NDArray, rng: Generator) -> NucleusBatch:
        inset = 0.42 * self.size  # little work is spent off the image, yet its edge is seen
        extent = np.array(example.owner.shape[::-1])
        nearest = np.minimum(inset, extent / 2)
        centre = np.clip(place + rng.uniform(-0.3, 0.3, 2) * self.size, nearest, extent - nearest)
        view = View(centre, random_turn(self.zoom, rng), self.size)

        cover, heat, gap = cv2.split(view.warp(example.maps, 1, cv2.INTER_LINEAR).astype(np.float32))
        cover, heat, gap = cover / 255, heat / 255, gap / GAP_LEVELS
        known = view.warp(example.known, 1, cv2.INTER_NEAREST, (_OFF_IMAGE,))
        anatomy = Anatomy(cover, view.warp(example.owner, 1, cv2.INTER_NEAREST), gap) if example.is_outlined else None
        pixels = restained(view.warp(example.pixels, 1, cv2.INTER_CUBIC), example.exposure, anatomy, rng)
        is_empty = known == _OFF_IMAGE
        if rng.random() < self.artefacts:
            pixels, hides = add_artefact(pixels, example.cutout.pixel_size_um, rng)
            # A nucleus under an artefact may still show, so it is held against the network neither way.
            known[(hides > 0.1) & (gap < 8)] = 0
        pixels = np.ascontiguousarray(rescanned(pixels, rng, sharpening=(-1, 0.8)))
        pixels[is_empty], cover[is_empty], heat[is_empty], known[is_empty] = 255, 0, 0, HEAT_KNOWN + COVER_KNOWN

        owner, coarse_known = view.warp(example.owner, 2, cv2.INTER_NEAREST), known[::2, ::2] & known[1::2, 1::2]
        centres, grid = view.placed(example.centres).astype(np.float32), np.arange(1, self.size, 2, dtype=np.float32)
        offsets = np.stack([centres[:, 0].take(owner) - grid, centres[:, 1].take(owner) - grid[:, None]])
        return NucleusBatch(
            pixels,
            cv2.resize(heat, owner.shape, interpolation=cv2.INTER_AREA),
            coarse_known & HEAT_KNOWN > 0,
            cover,
            known & COVER_KNOWN > 0,
            offsets / OFFSET_UNIT,
            (coarse_known & OFFSET_KNOWN > 0) * example.weights.take(owner),
        )


def nucleus_loss(network: Network, pixels: Tensor, *targets: Tensor) -> Tensor:
    heat, heat_known, cover, cover_known, offsets, offset_weights = targets
    maps = network(as_input(pixels)).float().contiguous()
    fine = torch.pixel_shuffle(maps[:, COVER], 2)[:, 0]
    return (
        _HEAT_WEIGHT * centre_loss(maps[:, HEAT], heat, heat_known)
        + F.binary_cross_entropy_with_logits(fine, cover, cover_known.float())
        + _OFFSET_WEIGHT * ((maps[:, OFFSETS] - offsets).abs().sum(dim=1) * offset_weights).mean()
    )
