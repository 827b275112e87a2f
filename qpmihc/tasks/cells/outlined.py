"""`train cells` from the general nucleus network, which then gives each cell a class as well as an outline.

Dots say nothing of outlines. So the network first outlines the dotted cells as it would have, and is then held to
those outlines while it learns which cells count, and their classes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import shapely
import torch
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.progress import say
from qpmihc.core.scoring import NUCLEAR_SCORE, Scoring, is_classed_by_grade
from qpmihc.evaluation.matching import match_points
from qpmihc.evaluation.scorer import as_nuclei
from qpmihc.inference.engine import detect
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec, Training
from qpmihc.models.folder import Model, load_model
from qpmihc.models.network import Network
from qpmihc.models.weights import build, unpack
from qpmihc.slides.array import ArraySlide
from qpmihc.tasks.nuclei.examples import NucleusExample, nucleus_example
from qpmihc.tasks.nuclei.lesson import NucleusCrops, nucleus_loss
from qpmihc.training.cutouts import Cutout, read_cutouts
from qpmihc.training.held_out import dot_counts, with_threshold
from qpmihc.training.job import TrainingJob, TrainingResult
from qpmihc.training.targets import class_weights
from qpmihc.training.teaching import Lesson, dotted_classes, teach

AUTO, _UNGRADED = "auto", "none"
_FEWEST_STEPS, _MOST_STEPS, _DOTS_A_STEP = 700, 2000, 2
_FAINTEST, _THRESHOLD = 0.15, 0.4
_MATCH_UM = 3.0
_HEAD_SPREAD = 0.3
_PLAINLY_STAINED, _FEWEST_STAINED, _MOST_BEYOND = 0.3, 0.02, 0.75
"""An optical density of DAB, a share of the cells, and a ratio of densities."""


def train_outlined(
    images: Sequence[LabelledImage], job: TrainingJob, grade: str, denominator: str
) -> TrainingResult:
    """The job may start from a model that outlines nuclei, whether or not it has learned classes."""
    start = job.start or load_model("nuclei")
    if not start.card.traits.can_learn_classes:
        raise InputError(
            f"{start.name} is a {start.card.task} model. Give --from a cells or nuclei model."
        )
    if start.card.has_class_maps:
        card, network = start.card, unpack(start)
        dotted_classes(images, start)  # refuses classes that it does not have
    else:
        job = replace(job, start=None)
        card, network = with_classes(start, dotted_classes(images, None))
    if grade not in (AUTO, _UNGRADED) and is_classed_by_grade(card.classes):
        raise InputError(
            f"--grade {grade} would overrule the dots on which cells are Positive and which Negative. Leave it out, "
            f"or use the model dab-{grade}, which needs no dots."
        )
    examples, dotted = outline_dots(
        read_cutouts(images, card.class_names, card.pixel_size_um), start, job.device
    )
    scoring = card.scoring if job.start and grade == AUTO else _scoring(grade, card, dotted)
    card = card.model_copy(
        update={"scoring": scoring, "denominator": denominator or card.denominator}
    )
    return teach(
        card,
        network,
        outlined_lesson(examples, dot_counts(images, card.class_names), job.steps),
        images,
        job,
    )


def with_classes(general: Model, classes: Sequence[ObjectClass]) -> tuple[ModelCard, Network]:
    """The general model's card and network, with a further map for each class."""
    spec = general.card.networks[MAIN]
    known = spec.options["outputs"]
    spec = NetworkSpec(
        architecture=spec.architecture, options=spec.options | {"outputs": known + len(classes)}
    )
    weights = unpack(general).state_dict()
    # From zeros, no gradient would reach the features, which have learned to disregard the stain.
    seeded = torch.Generator().manual_seed(0)
    fresh = _HEAD_SPREAD * torch.randn(
        len(classes), *weights["head.weight"].shape[1:], generator=seeded
    )
    weights["head.weight"] = torch.cat([weights["head.weight"], fresh])
    weights["head.bias"] = torch.cat([weights["head.bias"], torch.zeros(len(classes))])
    network = build(spec)
    network.load_state_dict(weights)
    card = ModelCard(
        name="",
        task=general.card.task,
        classes=list(classes),
        pixel_size_um=general.card.pixel_size_um,
        networks={MAIN: spec},
        thresholds={each.name: _THRESHOLD for each in classes},
        peak_distance_um=general.card.peak_distance_um,
        training=Training(pretrained_as=f"{general.name} {general.hash}"),
    )
    return card, network


def outline_dots(
    cutouts: Sequence[Cutout], model: Model, device: str
) -> tuple[list[NucleusExample], Objects]:
    """The examples, and the measured cells that the model finds at their dots.

    A dot on a nucleus takes its outline, and moves to its centre.
    """
    examples, dotted, lenient = [], [], with_threshold(model, _FAINTEST)
    for cutout in cutouts:
        slide = ArraySlide(cutout.pixels, cutout.pixel_size_um)
        cells = as_nuclei(detect(slide, lenient, shapely.box(0, 0, *slide.size), device=device))
        nuclei, middles = cells.geometry.to_numpy(), centroids(cells.geometry)
        dot, cell = match_points(cutout.xy, middles, _MATCH_UM / cutout.pixel_size_um)
        xy, outlines = cutout.xy.copy(), np.full(len(cutout.xy), None)
        xy[dot], outlines[dot] = middles[cell], nuclei[cell]
        examples.append(nucleus_example(replace(cutout, xy=xy), outlines))
        dotted.append(cells.iloc[cell])
    return examples, concat_objects(dotted)


def outlined_lesson(
    examples: Sequence[NucleusExample], counts: NDArray, steps: int | None
) -> Lesson:
    """`counts` are each class's dots. By default, more dots get more steps."""
    steps = steps or int(np.clip(counts.sum() // _DOTS_A_STEP, _FEWEST_STEPS, _MOST_STEPS))
    loss = partial(nucleus_loss, class_weights=class_weights(counts))
    crops = NucleusCrops(count=8, zoom=0.2, enlarged=0, artefacts=0.03, hue=0.6)
    return Lesson(examples, crops, loss, steps, learning_rate=7e-3, uses_muon=True)


def _scoring(grade: str, card: ModelCard, dotted: Objects) -> Scoring | None:
    if grade == AUTO and is_classed_by_grade(card.classes):
        return None  # the dots, and no cutoff, say which cells are positive
    if grade == AUTO and _has_nuclear_dab(dotted):
        say(
            "The dotted cells have DAB in their nuclei, so each class gets an H-score of it. --grade changes that."
        )
        grade = "nuclear"
    elif grade == AUTO:
        say(
            "The dotted cells have no plainly nuclear DAB, so the model gives no H-score. For one, give --grade."
        )
    return None if grade in (AUTO, _UNGRADED) else load_model(f"dab-{grade}").card.scoring


def _has_nuclear_dab(cells: Objects) -> bool:
    """A dark membrane browns a small cell's nucleus too, but is then nearly as dark beyond the outline as within."""
    if cells.empty:
        return False
    stained = cells[cells[NUCLEAR_SCORE] >= _PLAINLY_STAINED]
    beyond = stained["Membrane: DAB OD mean"] / stained[NUCLEAR_SCORE]
    return len(stained) >= _FEWEST_STAINED * len(cells) and bool(beyond.median() < _MOST_BEYOND)
