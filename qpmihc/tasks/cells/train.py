"""`train cells`: which network learns, and the lessons of those that give a classified point a cell."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.inputs.dataset import Dataset
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec
from qpmihc.models.network import Network, as_input
from qpmihc.models.vgg import VggUNet
from qpmihc.tasks.cells import TASK
from qpmihc.tasks.cells.outlined import AUTO, train_outlined
from qpmihc.training.augment import Crops
from qpmihc.training.cutouts import Cutout, read_cutouts
from qpmihc.training.held_out import dot_counts
from qpmihc.training.job import TrainingJob, TrainingResult
from qpmihc.training.targets import (
    UNKNOWN,
    Example,
    centre_heat,
    centre_loss,
    class_loss,
    class_weights,
    dilated_dots,
    near_undecided,
    nearest_dot,
)
from qpmihc.training.teaching import Lesson, dotted_classes, starting_card, starting_network, teach

STEPS, FINE_TUNING_STEPS = 4500, 800
_CENTRE_SIGMA_UM, _CLASS_RADIUS_UM = 2.1, 4.0
_PAPER_DOT_RADIUS_UM = 1.75
_CLASS_LOSS_WEIGHT = 0.5
_FAST = {"widths": [16, 32, 64], "depth": 2}


def train_cells(
    data: Dataset,
    job: TrainingJob,
    points: bool = False,
    grade: str = AUTO,
    paper: bool = False,
    encoder_weights: Path | None = None,
    denominator: str = "",
) -> TrainingResult:
    """By default the model is the general nucleus network with classes, and so one of the `nuclei` task."""
    if encoder_weights and not paper:
        raise InputError(
            "--encoder-weights is for --paper. Leave it out: training starts from the bundled nuclei model, which "
            "does more for few dots."
        )
    if job.start and paper:
        raise InputError(
            "--from keeps the network of the model that it starts from. Leave out --paper."
        )
    if not (points or paper or (job.start and job.start.card.task == TASK.name)):
        return train_outlined(data.labelled(), job, grade, denominator)
    if grade != AUTO:
        raise InputError(
            f"--grade {grade} needs outlines, and this model would give points. Leave out --grade, or else --points, "
            "--paper and --from."
        )

    card, images = starting_card(TASK.name, job), data.labelled()
    classes = dotted_classes(images, job.start)
    card = card or _new_card(classes, paper)
    card = card.model_copy(update={"denominator": denominator or card.denominator})
    network = starting_network(card, MAIN, job)
    cutouts, counts = (
        read_cutouts(images, card.class_names, card.pixel_size_um),
        dot_counts(images, card.class_names),
    )
    steps = job.steps or (FINE_TUNING_STEPS if job.start else STEPS)
    if isinstance(network, VggUNet):
        if encoder_weights:
            network.load_encoder(encoder_weights)
        lesson = _paper_lesson(cutouts, card, steps)
    else:
        examples = [_example(cutout) for cutout in cutouts]
        lesson = Lesson(
            examples, Crops(hue=0.6, artefacts=0.03), partial(_loss, class_weights(counts)), steps
        )
    return teach(card, network, lesson, images, job)


def _new_card(classes: list[ObjectClass], paper: bool) -> ModelCard:
    outputs = {"outputs": TASK.outputs(len(classes))}
    if paper:
        spec, pixel_size_um, apart_um = (
            NetworkSpec(architecture="vgg-unet", options=outputs),
            0.25,
            2.5,
        )
    else:
        spec, pixel_size_um, apart_um = (
            NetworkSpec(architecture="fast-unet", options=outputs | _FAST),
            0.5,
            3.0,
        )
    return ModelCard(
        name="",
        task=TASK.name,
        classes=classes,
        pixel_size_um=pixel_size_um,
        networks={MAIN: spec},
        thresholds={each.name: 0.38 for each in classes},
        peak_distance_um=apart_um,
    )


def _example(cutout: Cutout) -> Example:
    distance, dot = nearest_dot(cutout, cutout.codes >= 0)
    labels = np.where(
        distance <= _CLASS_RADIUS_UM, np.append(cutout.codes, 0)[dot], UNKNOWN
    ).astype(np.uint8)
    return Example(
        cutout,
        centre_heat(distance, _CENTRE_SIGMA_UM),
        cutout.labelled & ~near_undecided(cutout, distance),
        labels,
    )


def _loss(
    weights: Tensor, network: Network, pixels: Tensor, heat: Tensor, known: Tensor, labels: Tensor
) -> Tensor:
    maps = network(as_input(pixels))
    return (
        centre_loss(maps[:, 0], heat, known)
        + _CLASS_LOSS_WEIGHT * (class_loss(maps[:, 1:], labels, weights) * heat).mean()
    )


def _paper_lesson(cutouts: Sequence[Cutout], card: ModelCard, steps: int) -> Lesson:
    """Dilated dots against background, with weighted cross entropy."""
    examples = [
        _example(cutout)._replace(labels=dilated_dots(cutout, card, _PAPER_DOT_RADIUS_UM))
        for cutout in cutouts
    ]

    def loss(
        network: Network, pixels: Tensor, heat: Tensor, known: Tensor, labels: Tensor
    ) -> Tensor:
        logits = network(as_input(pixels)).float()
        weights = logits.new_tensor([1.0] + [3.0] * (logits.shape[1] - 1))
        return F.cross_entropy(
            logits, labels.long(), weights, ignore_index=UNKNOWN, reduction="none"
        ).mean()

    return Lesson(
        examples,
        Crops(size=128, count=4, output_stride=1, background=0),
        loss,
        steps,
        learning_rate=5e-4,
    )
