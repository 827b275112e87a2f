"""Teaching a network from labelled images, as every task that learns from them does it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.core.objects import concat_objects
from qpmihc.core.progress import say
from qpmihc.core.regions import IGNORE
from qpmihc.inference.device import choose_device, describe_device
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.appearance import describe
from qpmihc.models.card import MAIN, ModelCard, Training
from qpmihc.models.folder import Model
from qpmihc.models.network import Network
from qpmihc.models.weights import build, pack, unpack
from qpmihc.slides.tissue import default_area, is_snapshot
from qpmihc.training.held_out import dot_counts, hold_out, try_model
from qpmihc.training.job import GENTLER, LAST_SHARE, TrainingJob, TrainingResult
from qpmihc.training.loop import Learner, fit
from qpmihc.training.summary import summarise

Loss = Callable[..., Tensor]
"""Takes the network, then the tensors of a `Batch`."""

_FINE_TUNING = 0.1


class Cropper(Protocol):
    def batches(self, examples: Sequence[Any], rng: Generator) -> Iterator[Sequence[NDArray]]: ...


class Trial(Protocol):
    """How a model did on the held-out images."""

    score_name: str

    @property
    def score(self) -> float: ...

    @property
    def scored_card(self) -> ModelCard: ...


@dataclass(frozen=True)
class Lesson:
    """How one network is taught."""

    examples: Sequence[Any]
    """Each has its `cutout`, and is of the kind that `crops` takes."""
    crops: Cropper
    loss: Loss
    steps: int
    learning_rate: float = 6e-3
    weight_decay: float = 0.05
    uses_muon: bool = False
    try_model: Callable[[Model, Sequence[LabelledImage], str], Trial] = try_model
    summarise: Callable[..., TrainingResult] = summarise
    """Takes the model, the curve, the held-out images and the best of `try_model`'s trials, if any."""

    def learner(
        self, network: Network, is_fine_tuned: bool = False, gentler: float = 1.0
    ) -> Learner:
        rate = self.learning_rate * gentler * (_FINE_TUNING if is_fine_tuned else 1)
        loss = partial(self.loss, network)
        return Learner(
            network,
            loss,
            rate,
            weight_decay=self.weight_decay,
            is_fine_tuned=is_fine_tuned,
            uses_muon=self.uses_muon,
        )


def dotted_classes(images: Sequence[LabelledImage], start: Model | None) -> list[ObjectClass]:
    """The classes of the dots, by name and with their colours in QuPath, or those of the model that is fine-tuned."""
    dots = concat_objects(image.dots for image in images)
    colors = dots[dots["class"] != IGNORE].groupby("class")["color"].first()
    if colors.empty:
        raise InputError(
            "None of the dots has a class. In QuPath, give each set of points a class, and save."
        )
    if (twins := colors.index[colors.index.str.casefold().duplicated(keep=False)]).size:
        raise InputError(
            f"The classes {' and '.join(twins)} differ only in letter case. Make them one class."
        )
    if start is None:
        spare = (to_hex(colormaps["tab10"](index % 10)) for index in range(len(colors)))
        return [
            ObjectClass(name=name, color=color if isinstance(color, str) else next(spare))
            for name, color in colors.items()
        ]
    if unknown := sorted(set(colors.index) - set(start.card.class_names)):
        raise InputError(
            f"The model {start.name} has no class {', '.join(unknown)}; it has {', '.join(start.card.class_names)}. "
            "Rename your classes, or train without --from."
        )
    return start.card.classes


def starting_card(task: str, job: TrainingJob) -> ModelCard | None:
    if job.start and job.start.card.task != task:
        raise InputError(
            f"{job.start.name} is a {job.start.card.task} model. Give --from a {task} model."
        )
    return job.start.card if job.start else None


def starting_network(card: ModelCard, name: str, job: TrainingJob) -> Network:
    torch.manual_seed(job.seed)
    return (
        unpack(job.start, name)
        if job.start and name in job.start.card.networks
        else build(card.networks[name])
    )


def teach(
    card: ModelCard,
    network: Network,
    lesson: Lesson,
    images: Sequence[LabelledImage],
    job: TrainingJob,
) -> TrainingResult:
    """Train the main network, choose its weights and thresholds on held-out images, then let it learn from those too.

    The best model so far is always in `job.out`.
    """
    device, rng = choose_device(job.device), np.random.default_rng(job.seed)
    card = _with_provenance(card, images, lesson.steps, job)
    held_out = [] if job.dots_are_guessed else hold_out(images, card.class_names, rng)
    seen = [
        example
        for example in lesson.examples
        if not any(example.cutout.image is image for image in held_out)
    ]
    say(
        f"Training on {describe_device(device)}, with {len(held_out)} of {len(images)} images held out."
    )
    trials: list[Trial] = []
    best_card = card

    def score(weights: Network) -> float:
        trials.append(lesson.try_model(pack(card, {MAIN: weights}), held_out, job.device))
        say(f"Held-out {trials[-1].score_name}: {trials[-1].score:.3f}")
        return trials[-1].score

    def best_trial() -> Trial | None:
        return max(reversed(trials), key=lambda trial: trial.score, default=None)

    def keep(weights: Network, step: int) -> None:
        nonlocal best_card
        trial = best_trial()
        best_card = (trial.scored_card if trial else card).after_steps(step)
        job.keep(pack(best_card, {MAIN: weights}))

    is_fine_tuned = job.start is not None
    last_steps = round(lesson.steps * LAST_SHARE) if held_out else 0
    learner, crops = lesson.learner(network, is_fine_tuned), lesson.crops.batches(seen, rng)
    curve = fit(
        [learner],
        crops,
        lesson.steps - last_steps,
        device,
        score=score if held_out else None,
        keep=keep,
    )
    if job.start and not best_card.training.steps:
        say(
            f"Nothing scored better than {job.start.name} itself, so only its thresholds were adapted."
        )
    elif last_steps:
        everything = lesson.crops.batches(lesson.examples, rng)
        learner = lesson.learner(network, is_fine_tuned, GENTLER)
        fit([learner], everything, last_steps, device, label="Training on all images")
        best_card = best_card.after_steps(best_card.training.steps + last_steps)
    return lesson.summarise(pack(best_card, {MAIN: network}), curve, held_out, best_trial())


def _with_provenance(
    card: ModelCard, images: Sequence[LabelledImage], steps: int, job: TrainingJob
) -> ModelCard:
    dots = dict(zip(card.class_names, dot_counts(images, card.class_names).tolist(), strict=True))
    training = Training(
        images=len(images),
        cases=len({image.case for image in images}),
        dots=dots if card.traits.learns_from == "dots" else {},
        strokes=card.training.strokes,
        planned_steps=steps,
        seed=job.seed,
        dots_are_guessed=job.dots_are_guessed,
        started_from=f"{job.start.name} {job.start.hash}" if job.start else None,
        pretrained_as=card.training.pretrained_as,
    )
    appearance = describe(
        [(image.slide, _surroundings(image)) for image in images], card.pixel_size_um
    )
    changes = {
        "name": job.name,
        "description": job.description,
        "training": training,
        "appearance": appearance,
    }
    return card.model_copy(
        update=changes | {"validation": {}, "networks": {MAIN: card.networks[MAIN]}}
    )


def _surroundings(image: LabelledImage) -> Geometry:
    """What shows how an image is stained. Dots are drawn where the stain is, so a snapshot counts whole."""
    return default_area(image.slide) if is_snapshot(image.slide) else image.area
