"""Distillation: networks that know ImageNet learn from the dots, and then show the fast network where cells lie.

They must see each augmented crop. Their maps of the plain images, made once, taught it nothing more than the dots did.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor

from qpmihc.inference.device import prepare
from qpmihc.models.network import Network
from qpmihc.models.resnet import ResUNet
from qpmihc.training.loop import fit
from qpmihc.training.targets import Example
from qpmihc.training.teaching import Lesson

_ZOOMS = (1, 2)
"""Teachers that look at two scales make different mistakes."""
_MOST_STEPS, _LEARNING_RATE = 1600, 1.8e-3
_FEW_CENTRES = -2.5
"""The logit of a map's mean. From 0, the first steps would upset ImageNet's filters."""
_TRUST = 0.8
"""A teacher's part in the target. The rest is the dots'."""


class Teachers:
    def __init__(self, weights: Path, outputs: int, lesson: Lesson) -> None:
        self._networks = [ResUNet(outputs, zoom) for zoom in _ZOOMS]
        for network in self._networks:
            network.load_encoder(weights)
            torch.nn.init.constant_(network.head.get_parameter("bias")[:1], _FEW_CENTRES)
        self._lesson = replace(lesson, steps=min(_MOST_STEPS, lesson.steps // 3), learning_rate=_LEARNING_RATE)
        self._turns: list[Callable[[Tensor], Tensor]] = []

    def learn(self, examples: Sequence[Example], share: float, device: torch.device, rng: Generator) -> None:
        """Go on learning, for a share of the steps and that much more gently."""
        lesson = self._lesson
        for number, network in enumerate(self._networks, 1):
            crops = replace(lesson.crops, count=lesson.crops.count // network.zoom).batches(examples, rng)
            steps, label = max(1, round(share * lesson.steps)), f"Training teacher {number} of {len(_ZOOMS)}"
            fit([lesson.learner(network, gentler=share)], crops, steps, device, label=label)
        self._turns = [prepare(network, device) for network in self._networks]

    def loss(self, network: Network, pixels: Tensor, heat: Tensor, known: Tensor, labels: Tensor) -> Tensor:
        """The loss is linear in its target, so teachers that take turns act as their mean would, at the cost of one."""
        self._turns.append(self._turns.pop(0))
        with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
            taught = self._turns[0](pixels)[:, 0].sigmoid()
        heat = taught + (1 - _TRUST) * known * (heat - taught)
        return self._lesson.loss(network, pixels, heat, torch.ones_like(known), labels)
