"""`train regions`: a class for every place, from the few places that were painted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from torch import Tensor
from torch.nn import functional as F

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, scale, union_of
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.core.progress import say
from qpmihc.evaluation.overlap import by_class
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.labels import LabelledImage
from qpmihc.inputs.strokes import OTHER
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec, Training
from qpmihc.models.folder import Model, load_model
from qpmihc.models.network import Network, as_input
from qpmihc.models.weights import unpack
from qpmihc.tasks.regions import TASK
from qpmihc.tasks.regions.held_out import summarise, try_model
from qpmihc.training.augment import Crops
from qpmihc.training.cutouts import Cutout, read_cutouts
from qpmihc.training.job import TrainingJob, TrainingResult
from qpmihc.training.targets import UNKNOWN, Example
from qpmihc.training.teaching import Lesson, dotted_classes, starting_card, starting_network, teach

PIXEL_SIZE_UM = 1.25
"""At 2 µm, the nuclei of a pale counterstain are lost, and with them the tumour."""
STEPS = 1500
MOST_CLASSES = 12

_CROPS = Crops(size=96, count=5, hue=0.4, artefacts=0)
_CONTEXT_UM = 64.0
_MOST_PIXELS = 40_000_000
_ANCHOR_PITCH_UM, _MOST_ANCHORS = 12.0, 2000
_LABEL_SMOOTHING = 0.05
"""Rough strokes stray over the edge."""


def train_regions(
    data: Dataset, job: TrainingJob, classes: str = "", target: str | None = None
) -> TrainingResult:
    asked = [name.strip() for name in classes.split(",") if name.strip()]
    images = [_for_training(image) for image in data.strokes(asked)]
    earlier, general = starting_card(TASK.name, job), load_model("nuclei")
    found = [
        each.model_copy(update={"kind": "areas"}) for each in dotted_classes(images, job.start)
    ]
    _check_classes([each.name for each in found], asked)
    card = _with_labels(earlier or _new_card(found, general), images, target)
    _say_labels(card, images)

    network = starting_network(card, MAIN, job)
    if not job.start:
        _take_features(network, general)
    cutouts = read_cutouts(images, card.class_names, card.pixel_size_um, _MOST_PIXELS)
    drawn = {id(image): by_class(image.outlines, card.class_names) for image in images}
    examples = [_example(cutout, drawn[id(cutout.image)]) for cutout in cutouts]
    lesson = Lesson(
        examples,
        _CROPS,
        _loss,
        job.steps or STEPS,
        4e-3,
        uses_muon=True,
        try_model=try_model,
        summarise=summarise,
    )
    return teach(card, network, lesson, images, job)


def _for_training(image: LabelledImage) -> LabelledImage:
    """With the strokes' surroundings in its area, and dots spread over them, by which crops and cases are chosen."""
    pixel_um = max(image.slide.require_pixel_size())
    dots = []
    for name, own in image.outlines.groupby("class"):
        pitch = max(_ANCHOR_PITCH_UM / pixel_um, np.sqrt(own.area.sum() / _MOST_ANCHORS))
        xy = np.concatenate(
            [_spread_over(piece, pitch) for piece in shapely.get_parts(own.geometry.to_numpy())]
        )
        dots.append(
            make_objects(
                shapely.points(xy), {"class": name, "color": own["color"].array.take([0] * len(xy))}
            )
        )
    context = _CONTEXT_UM / pixel_um
    area = image.area.simplify(context / 8).buffer(context, quad_segs=2) & shapely.box(
        0, 0, *image.slide.size
    )
    return replace(image, area=union_of(area), dots=concat_objects(dots))


def _spread_over(shape: Geometry, pitch: float) -> np.ndarray:
    """Points of a grid, and one more for a shape that falls between them."""
    left, top, right, bottom = shape.bounds
    grid = np.mgrid[left:right:pitch, top:bottom:pitch].reshape(2, -1).T
    shapely.prepare(shape)
    return np.vstack([grid[shapely.contains_xy(shape, grid)], shape.point_on_surface().coords])


def _check_classes(names: Sequence[str], asked: Sequence[str]) -> None:
    if missing := sorted(set(asked) - set(names)):
        raise InputError(f"--classes {', '.join(missing)}: no area annotation has that class.")
    if len(names) < 2:
        raise InputError(
            f"Every stroke is {names[0]}, so there is nothing to tell it from. Paint the other tissue too, as Stroma "
            f"or {OTHER}, or draw a Region* round a part in which all {names[0]} is outlined."
        )
    if len(names) > MOST_CLASSES:
        raise InputError(
            f"There are {len(names)} classes, and {MOST_CLASSES} is the limit. Choose with --classes."
        )


def _new_card(classes: list[ObjectClass], general: Model) -> ModelCard:
    names, spec = [each.name for each in classes], general.card.networks[MAIN]
    tumours = [name for name in names if name.casefold().startswith("tumo")]
    candidates = tumours or [
        name for name in names if name.casefold() not in (OTHER.casefold(), "stroma")
    ]
    options = spec.options | {"outputs": TASK.outputs(len(classes))}
    return ModelCard(
        name="",
        task=TASK.name,
        classes=classes,
        target=candidates[0] if len(candidates) == 1 else None,
        pixel_size_um=PIXEL_SIZE_UM,
        networks={MAIN: NetworkSpec(architecture=spec.architecture, options=options)},
    )


def _with_labels(card: ModelCard, images: Sequence[LabelledImage], target: str | None) -> ModelCard:
    spellings = {name.casefold(): name for name in card.class_names}
    if target and target.casefold() not in spellings:
        raise InputError(
            f"--target {target} is none of the strokes' classes: {', '.join(card.class_names)}."
        )
    strokes = {
        *card.training.strokes,
        *(key for image in images for key in image.outlines["id"].dropna()),
    }
    target = spellings[target.casefold()] if target else card.target
    return card.model_copy(update={"target": target, "training": Training(strokes=sorted(strokes))})


def _say_labels(card: ModelCard, images: Sequence[LabelledImage]) -> None:
    """An annotation that was meant as a region, and not as a stroke, shows here by its class or its size."""
    mm2 = dict.fromkeys(card.class_names, 0.0)
    for image in images:
        for name, area in image.outlines.area.groupby(image.outlines["class"]).sum().items():
            mm2[name] += area * np.prod(image.slide.require_pixel_size()) / 1e6
    say(f"Learning from {', '.join(f'{area:.3g} mm² of {name}' for name, area in mm2.items())}.")
    say(
        f"Distances will be measured to {card.target}."
        if card.target
        else "With no --target, there are no distances."
    )


def _take_features(network: Network, general: Model) -> None:
    """All but the last layer. Nuclei are smaller at this scale, but its filters for spots and edges serve."""
    weights = unpack(general).state_dict()
    network.load_state_dict(
        {key: value for key, value in weights.items() if not key.startswith("head.")}, False
    )


def _example(cutout: Cutout, drawn: Sequence[Geometry] | np.ndarray) -> Example:
    """`drawn` has what each class covers, in the slide's pixels."""
    labels: np.ndarray = np.full(cutout.labelled.shape, UNKNOWN, np.uint8)
    rows, columns = np.ogrid[: labels.shape[0], : labels.shape[1]]
    to_grid = np.reciprocal(cutout.image.slide.downsample(cutout.pixel_size_um))
    for code, shape in enumerate(scale(drawn, to_grid)):
        shapely.prepare(shape)
        labels[
            shapely.contains_xy(
                shape, columns + cutout.corner[0] + 0.5, rows + cutout.corner[1] + 0.5
            )
        ] = code
    is_known = labels != UNKNOWN
    return Example(
        replace(cutout, labelled=is_known & cutout.labelled),
        np.zeros_like(labels),
        is_known,
        labels,
    )


def _loss(network: Network, pixels: Tensor, heat: Tensor, known: Tensor, labels: Tensor) -> Tensor:
    logits = network(as_input(pixels)).float()
    total = F.cross_entropy(
        logits,
        labels.long(),
        ignore_index=UNKNOWN,
        reduction="sum",
        label_smoothing=_LABEL_SMOOTHING,
    )
    return total / known.sum().clamp(min=1)
