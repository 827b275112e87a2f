"""Train a virtual stain: fluorescence channels from a brightfield image."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.inference.device import choose_device, describe_device, upload
from qpmihc.inference.tiles import Tiler
from qpmihc.inference.virtual_stain import as_channels
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.stain_pairs import Pair
from qpmihc.models.appearance import describe
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec, Training
from qpmihc.models.network import Network, as_input
from qpmihc.models.pix2pix import discriminator
from qpmihc.models.weights import build, pack
from qpmihc.tasks.stain.channels import (
    channel_classes,
    describe_channels,
    judged,
    pearson,
    score_table,
    summary,
)
from qpmihc.tasks.stain.patches import SIDE, Patches, aligned, batches, places, read_patches, split
from qpmihc.training.job import GENTLER, LAST_SHARE, TrainingJob, TrainingResult, curve_table
from qpmihc.training.loop import Learner, fit

_FINEST_UM = 0.5
_JUDGED_PATCHES, _STEPS_A_PATCH, _FEWEST_STEPS = 64, 35, 2000
_L1_WEIGHT = 100


class Recipe(NamedTuple):
    architecture: str
    options: dict
    side: int
    batch: int
    steps: int
    """At most: a small set gets `_STEPS_A_PATCH`, beyond which the network only learns it by heart."""


FAST = Recipe(
    "fast-unet", {"widths": [16, 32, 48, 64, 96], "depth": 1}, side=128, batch=12, steps=20000
)
PAPER = Recipe("pix2pix", {}, side=SIDE, batch=2, steps=20000)


def train_stain(
    data: Dataset, job: TrainingJob, target: str | None = None, paper: bool = False
) -> TrainingResult:
    """`target` names the tumour's channel, which becomes areas to measure distances to."""
    if job.start:
        raise InputError(
            f"A stain model cannot start from {job.start.name}. Train it with no model to start from."
        )
    return train_on_pairs(data.pairs(), job, PAPER if paper else FAST, target)


def train_on_pairs(
    pairs: Sequence[Pair], job: TrainingJob, recipe: Recipe = FAST, target: str | None = None
) -> TrainingResult:
    """Train on registered pairs, and judge each channel on held-out cases."""
    device, rng = choose_device(job.device), np.random.default_rng(job.seed)
    card, patches = _prepare(pairs, job, recipe, target, rng)
    seen, held_out = split(patches, pairs, rng)
    held_out = held_out[:_JUDGED_PATCHES]
    say(
        f"Training on {describe_device(device)} with {len(seen)} patches, and judging on {len(held_out)}."
    )
    torch.manual_seed(job.seed)
    network = build(card.networks[MAIN])
    learners = (
        _adversaries(network, len(card.channels))
        if recipe.architecture == "pix2pix"
        else _regressor(network)
    )
    latest = np.empty(0, np.uint8)

    def score(weights: Any) -> float:
        nonlocal latest
        latest = _predict(weights, held_out.pixels, device)
        say(
            f"Held-out mean Pearson: {(mean := np.nan_to_num(pearson(held_out.values, latest)).mean()):.3f}"
        )
        return mean

    def keep(weights: Any, step: int) -> None:
        nonlocal card
        card = judged(card, held_out, latest).after_steps(step)
        job.keep(pack(card, {MAIN: weights}))

    def crops(source: Patches) -> Iterator[Sequence[NDArray]]:
        return batches(source, recipe.side, recipe.batch, network.output_stride, rng)

    steps = card.training.planned_steps
    last_steps = int(steps * LAST_SHARE)
    curve = fit(learners, crops(seen), steps - last_steps, device, score=score, keep=keep)
    if last_steps:
        gentler = [replace(each, learning_rate=each.learning_rate * GENTLER) for each in learners]
        fit(gentler, crops(patches), last_steps, device, label="Training on all patches")
        card = card.after_steps(card.training.steps + last_steps)
    learning = curve_table(curve, "held-out mean Pearson")
    return TrainingResult(pack(card, {MAIN: network}), summary(card), learning, score_table(card))


def _prepare(
    pairs: Sequence[Pair],
    job: TrainingJob,
    recipe: Recipe,
    target: str | None,
    rng: np.random.Generator,
) -> tuple[ModelCard, Patches]:
    """The card of a model that is yet to be judged, and its patches on the channels' own scale, in 8 bits."""
    names = pairs[0].channel_names
    if odd := [pair for pair in pairs if len(pair.channel_names) != len(names)]:
        raise InputError(
            f"{odd[0].fluorescence.name} has the channels {', '.join(odd[0].channel_names)}, but "
            f"{pairs[0].fluorescence.name} has {', '.join(names)}. Give every fluorescence image the same channels."
        )
    classes = channel_classes(pairs[0].fluorescence.channels, target)
    pixel_size_um = round(
        max(
            _FINEST_UM, *(size for pair in pairs for size in pair.brightfield.require_pixel_size())
        ),
        2,
    )
    patches, nuclear = aligned(read_patches(pairs, pixel_size_um, rng), pixel_size_um)
    if classes[nuclear].kind == "areas":
        raise InputError(
            f"--target {target!r} is the nuclear channel. Name the tumour's channel, such as a keratin."
        )
    channels, patches = describe_channels(names, nuclear, patches)
    card = ModelCard(
        name=job.name,
        task="stain",
        description=job.description
        or f"Predicts {', '.join(names)} from brightfield. Nothing is really stained.",
        classes=classes,
        pixel_size_um=pixel_size_um,
        channels=channels,
        networks={
            MAIN: NetworkSpec(
                architecture=recipe.architecture, options={"outputs": len(names), **recipe.options}
            )
        },
        training=Training(
            images=len(pairs),
            cases=len({pair.case for pair in pairs}),
            planned_steps=job.steps
            or min(recipe.steps, max(_FEWEST_STEPS, _STEPS_A_PATCH * len(patches))),
            seed=job.seed,
        ),
        appearance=describe(places(patches, pairs, pixel_size_um), pixel_size_um),
    )
    return card, patches


def _planes(values: Tensor) -> Tensor:
    return values.permute(0, 3, 1, 2).float()


def _regressor(network: Network) -> list[Learner]:
    """Squared error alone: its best answer is the expected intensity, where an adversary would invent detail."""

    def loss(pixels: Tensor, values: Tensor, known: Tensor) -> Tensor:
        return (
            (network(as_input(pixels)).float() - _planes(values) / 255).square() * _planes(known)
        ).mean()

    nn.init.zeros_(network.get_parameter("head.weight"))
    nn.init.zeros_(network.get_parameter("head.bias"))
    return [Learner(network, loss, weight_decay=0.2)]


def _adversaries(generator: Network, channels: int) -> list[Learner]:
    critic, fakes = discriminator(channels), []

    def belief(pixels: Tensor, stain: Tensor, is_real: bool) -> Tensor:
        logits = critic(torch.cat([as_input(pixels), 2 * stain - 1], 1)).float()
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, is_real))

    def generator_loss(pixels: Tensor, values: Tensor, known: Tensor) -> Tensor:
        fake = generator(as_input(pixels)) * _planes(known)
        fakes.append(fake.detach())
        critic.requires_grad_(False)
        return belief(pixels, fake, True) + _L1_WEIGHT * F.l1_loss(fake, _planes(values) / 255)

    def critic_loss(pixels: Tensor, values: Tensor, known: Tensor) -> Tensor:
        critic.requires_grad_(True)
        return (
            belief(pixels, _planes(values) / 255, True) + belief(pixels, fakes.pop(), False)
        ) / 2

    return [
        Learner(each, loss, 2e-4, (0.5, 0.999), 0)
        for each, loss in ((generator, generator_loss), (critic, critic_loss))
    ]


def _predict(network: Network, patches: NDArray, device: torch.device) -> NDArray[np.uint8]:
    tiler = Tiler(network, device)
    padded = (
        np.pad(pixels, [(tiler.halo,) * 2] * 2 + [(0, 0)], constant_values=255)
        for pixels in patches
    )
    return np.array([as_channels(tiler.predict(upload(pixels, device)), SIDE) for pixels in padded])
