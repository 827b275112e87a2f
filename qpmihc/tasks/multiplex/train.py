"""`train multiplex`: one small network for centres, masks and stain concentrations, and on request the paper's two."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.inference.device import choose_device
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec, Stains
from qpmihc.models.folder import Model
from qpmihc.models.network import Network, as_input
from qpmihc.models.stains import optical_density, stain_colors
from qpmihc.models.weights import pack, unpack
from qpmihc.tasks.multiplex import TASK
from qpmihc.tasks.multiplex.colors import estimate_stains, nest_shares
from qpmihc.tasks.multiplex.find import Heads
from qpmihc.tasks.multiplex.guessed_dots import guess_labels
from qpmihc.tasks.multiplex.panel import MOST_STAINS, Panel, read_panel
from qpmihc.tasks.multiplex.recolor import recolored
from qpmihc.tasks.multiplex.superpixels import PAPER_LABELS, cell_dots, grown_labels
from qpmihc.training.augment import Crops
from qpmihc.training.cutouts import Cutout, read_cutouts
from qpmihc.training.job import TrainingJob, TrainingResult
from qpmihc.training.loop import fit
from qpmihc.training.targets import (
    UNKNOWN,
    Example,
    centre_heat,
    centre_loss,
    class_loss,
    class_weights,
    near_undecided,
    nearest_dot,
)
from qpmihc.training.teaching import Lesson, dotted_classes, starting_card, starting_network, teach

PIXEL_SIZE_UM = 0.5
STEPS, FINE_TUNING_STEPS = 3000, 800
FAST = {"widths": [32, 48, 64], "depth": 1}
CROPS = Crops(size=64, count=32, zoom=0.15, hue=0.2, artefacts=0.15, background=0)
_COPIES = 4
_FIRST_THRESHOLD = 0.3
_MOST_PIXELS = 20_000_000
"""Each is held once for every copy, with its targets."""
_FEW_ON_NESTS, _MOST_ON_NESTS = 0.25, 0.5
_CENTRE_SIGMA_UM, _CENTRES_APART_UM = 1.25, 2.3
_CENTRE_WEIGHT, _STAIN_WEIGHT = 12.0, 0.5


def train_multiplex(
    data: Dataset,
    job: TrainingJob,
    panel: Path | None = None,
    no_dots: bool = False,
    paper: bool = False,
    paper_labels: str = "superpixels",
) -> TrainingResult:
    """With `paper`, ColorAE and the paper's U-Net are trained as well, the latter on one of `PAPER_LABELS`."""
    if paper_labels != "superpixels" and not paper:
        raise InputError(
            f"--paper-labels {paper_labels} is for the paper's U-Net. Give --paper too."
        )
    declared = read_panel(panel) if panel else Panel()
    if no_dots:
        declared = replace(declared, kinds=dict.fromkeys(declared.names, "cells") | declared.kinds)
        images = guess_labels(data.sections(), declared, PIXEL_SIZE_UM, job.seed)
        job = replace(job, dots_are_guessed=True)
    else:
        images = data.labelled()
    card, cutouts = _card_and_cutouts(images, job, declared)
    rng = np.random.default_rng(job.seed)
    examples = [example for cutout in cutouts for example in _examples(cutout, card, rng)]
    loss = partial(_loss, _pixel_weights(examples, card), _stain_matrix(card))
    lesson = Lesson(examples, CROPS, loss, job.steps or (FINE_TUNING_STEPS if job.start else STEPS))
    result = teach(card, starting_network(card, MAIN, job), lesson, images, job)
    if not paper:
        return result
    job.keep(result.model)
    return replace(result, model=_with_paper_networks(result.model, lesson, paper_labels, job))


def _card_and_cutouts(
    images: Sequence[LabelledImage], job: TrainingJob, panel: Panel
) -> tuple[ModelCard, list[Cutout]]:
    before, classes = starting_card(TASK.name, job), dotted_classes(images, job.start)
    names = [each.name for each in classes]
    if len(names) > MOST_STAINS:
        raise InputError(
            f"The dots have {len(names)} classes ({', '.join(names)}). Merge them into {MOST_STAINS} at most."
        )
    panel = panel.spelled_as(names)
    cutouts = read_cutouts(images, names, PIXEL_SIZE_UM, _MOST_PIXELS)
    stains = estimate_stains(cutouts, names, panel, before.stains if before else None)
    kinds = {each.name: each.kind for each in classes} if before else _kinds(cutouts, stains, panel)
    classes = [
        each.model_copy(update={"kind": (kinds | panel.kinds)[each.name]}) for each in classes
    ]
    areas = [each.name for each in classes if each.kind == "areas"]
    if before:
        target, spec, thresholds = before.target, before.networks[MAIN], before.thresholds
    else:
        target = areas[0] if len(areas) == 1 else None
        spec = NetworkSpec(
            architecture="fast-unet", options={"outputs": TASK.outputs(len(names))} | FAST
        )
        thresholds = {name: _FIRST_THRESHOLD for name in names if name not in areas}
    card = ModelCard(
        name="",
        task=TASK.name,
        classes=classes,
        target=panel.target or target,
        pixel_size_um=PIXEL_SIZE_UM,
        stains=stains,
        peak_distance_um=_CENTRES_APART_UM,
        networks={MAIN: spec},
        thresholds=thresholds,
    )
    listed = ", ".join(f"{each.name} ({each.kind})" for each in classes)
    say(f"Classes: {listed}. Tumour class: {card.target or 'none'}.")
    return card, cutouts


def _kinds(cutouts: Sequence[Cutout], stains: Stains, panel: Panel) -> dict[str, str]:
    """Whether each class is of cells or of areas, as most of its dots show. A doubt is the panel's to settle."""
    shares = dict(zip(panel.names, nest_shares(cutouts, stains), strict=True))
    for name, share in shares.items():
        if name not in panel.kinds and _FEW_ON_NESTS < share <= _MOST_ON_NESTS:
            raise InputError(
                f"{share:.0%} of the dots of {name} lie on large sheets of stain, so it may be single cells or nests. "
                "Dot more of it, or give --panel a table with the header class,kind and the row "
                f"{name},cells or {name},tumour."
            )
    return {name: "areas" if share > _MOST_ON_NESTS else "cells" for name, share in shares.items()}


def _examples(cutout: Cutout, card: ModelCard, rng: Generator) -> list[Example]:
    """The cutout as it is, and as often again with its cells' stains traded."""
    distance, _ = nearest_dot(cutout, cell_dots(cutout, card))
    labels, cells = grown_labels(cutout, card)
    known = cutout.labelled & ~near_undecided(cutout, distance)
    example = Example(cutout, centre_heat(distance, _CENTRE_SIGMA_UM), known, labels)
    if not cells.any():
        return [example] * 2 * _COPIES
    return [example] * _COPIES + [recolored(example, cells, card, rng) for _ in range(_COPIES)]


def _pixel_weights(examples: Sequence[Example], card: ModelCard) -> Tensor:
    counts = sum(np.bincount(example.labels.ravel(), minlength=UNKNOWN + 1) for example in examples)
    return class_weights(np.asarray(counts)[: len(card.classes) + 1])


def _stain_matrix(card: ModelCard) -> Tensor:
    assert card.stains
    return torch.from_numpy(optical_density(stain_colors(card.stains)))


def _loss(
    weights: Tensor,
    stains: Tensor,
    network: Network,
    pixels: Tensor,
    heat: Tensor,
    known: Tensor,
    labels: Tensor,
) -> Tensor:
    heads = Heads.of(network(as_input(pixels)).float().contiguous())
    return (
        _CENTRE_WEIGHT * centre_loss(heads.centres, heat, known)
        + class_loss(heads.classes, labels, weights).mean()
        + _STAIN_WEIGHT * color_loss(heads.stains, pixels, labels, stains)
    )


def color_loss(
    roots: Tensor, pixels: Tensor, labels: Tensor, stains: Tensor, stained_weight: float = 1.0
) -> Tensor:
    """ColorAE's two losses, in optical density: all stains together must rebuild the image, and so must each pixel's
    labelled stain alone. For an unstained pixel, that is the counterstain with the background."""
    with torch.autocast(roots.device.type, enabled=False):
        stains, amounts = stains.to(roots.device), roots.float().square()
        density = (256 / (pixels.permute(0, 3, 1, 2).float() + 1)).log()
        density = F.avg_pool2d(density, density.shape[-1] // roots.shape[-1]).permute(0, 2, 3, 1)
        rebuilt = torch.einsum("bshw,sc->bhwc", amounts, stains)
        own = torch.where((labels == 0) | (labels == UNKNOWN), len(stains) - 2, labels.long() - 1)
        alone = amounts.gather(1, own[:, None])[:, 0, ..., None] * stains[own]
        alone = alone + (amounts[:, -1] * (labels == 0))[..., None] * stains[-1]
        weights = torch.where(labels == 0, 1.0, stained_weight) * (labels != UNKNOWN)
        return (
            F.mse_loss(rebuilt, density) + ((alone - density).square() * weights[..., None]).mean()
        )


def _with_paper_networks(model: Model, main: Lesson, paper_labels: str, job: TrainingJob) -> Model:
    count, stains = len(model.card.classes), _stain_matrix(model.card)
    specs = {
        "colorae": NetworkSpec(architecture="colorae", options={"outputs": count + 2}),
        "unet": NetworkSpec(
            architecture="fast-unet", options={"outputs": count + 1, "dropout": 0.2}
        ),
    }
    card = model.card.model_copy(update={"networks": model.card.networks | specs})
    coarse = [
        each._replace(labels=PAPER_LABELS[paper_labels](each.cutout, card))
        for each in main.examples
    ]
    weights = _pixel_weights(coarse, card)

    def colorae_loss(
        network: Network, pixels: Tensor, heat: Tensor, known: Tensor, labels: Tensor
    ) -> Tensor:
        # Cells cover so few pixels that, unweighted, their stains' maps die out.
        return color_loss(network(as_input(pixels)), pixels, labels, stains, stained_weight=10)

    def unet_loss(
        network: Network, pixels: Tensor, heat: Tensor, known: Tensor, labels: Tensor
    ) -> Tensor:
        logits, on_device = network(as_input(pixels)).float(), weights.to(labels.device)
        return F.cross_entropy(
            logits, labels.long(), on_device, ignore_index=UNKNOWN, reduction="none"
        ).mean()

    steps = main.steps // 3 + 1
    fine_crops = replace(CROPS, size=32, count=16, output_stride=1, artefacts=0)
    lessons = {
        "colorae": Lesson(main.examples, fine_crops, colorae_loss, steps, learning_rate=1e-3),
        "unet": Lesson(coarse, CROPS, unet_loss, steps),
    }
    networks, rng = {MAIN: unpack(model)}, np.random.default_rng(job.seed)
    for name, lesson in lessons.items():
        networks[name] = starting_network(card, name, job)
        crops = lesson.crops.batches(lesson.examples, rng)
        fit(
            [lesson.learner(networks[name])],
            crops,
            steps,
            choose_device(job.device),
            label=f"Training {name}",
        )
    return pack(card, networks)
