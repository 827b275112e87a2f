"""`train nuclei`: every nucleus, whatever its class, from outlines, from dots, or from both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Shapes, scale
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.core.regions import IGNORE
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec
from qpmihc.models.folder import Model, load_model
from qpmihc.tasks.nuclei import TASK
from qpmihc.tasks.nuclei.examples import nucleus_example
from qpmihc.tasks.nuclei.lesson import NucleusCrops, nucleus_loss
from qpmihc.tasks.nuclei.maps import PIXEL_SIZE_UM
from qpmihc.training.cutouts import Cutout, read_cutouts
from qpmihc.training.held_out import dot_counts
from qpmihc.training.job import TrainingJob, TrainingResult
from qpmihc.training.teaching import Lesson, starting_card, starting_network, teach

NUCLEUS = ObjectClass(name="Nucleus", color="#00b050")
WIDTHS = [24, 48, 96, 128]
STEPS, FINE_TUNING_STEPS = 4000, 600
LARGEST_UM2 = 1000.0
_THRESHOLD = 0.4


def train_nuclei(data: Dataset, job: TrainingJob, from_scratch: bool = False) -> TrainingResult:
    if from_scratch and job.start:
        raise InputError("--from-scratch starts from no model. Leave out either it or --from.")
    if not from_scratch:
        job = replace(job, start=job.start or load_model("nuclei"))
    first = starting_card(TASK.name, job) or new_card()
    if first.has_class_maps:
        raise InputError(
            f"{first.name} has learned classes, which this would undo. Fine-tune it with train cells."
        )
    threshold = first.thresholds.get(first.class_names[0], _THRESHOLD)
    card = first.model_copy(
        update={"classes": [NUCLEUS], "thresholds": {NUCLEUS.name: threshold}, "scoring": None}
    )
    images = [one_dot_each(image) for image in data.labelled()]
    if not dot_counts(images, card.class_names).any():
        raise InputError(
            "No dot or outline has a class. In QuPath, give them any class, such as Nucleus, and save."
        )
    lesson = nucleus_lesson(images, job.steps or (FINE_TUNING_STEPS if job.start else STEPS))
    result = teach(card, starting_network(card, MAIN, job), lesson, images, job)
    return replace(result, model=_graded_like(first, result.model))


def _graded_like(first: ModelCard, model: Model) -> Model:
    """A model that started from one that grades DAB does so too, and one for any tissue stays so."""
    thresholds = dict.fromkeys(first.class_names, model.card.thresholds[NUCLEUS.name])
    changes: dict[str, object] = {
        "classes": first.classes,
        "scoring": first.scoring,
        "thresholds": thresholds,
    }
    if first.appearance and first.appearance.look is None:
        changes["appearance"] = first.appearance
    return Model(model.card.model_copy(update=changes), model.weights)


def new_card() -> ModelCard:
    network = NetworkSpec(
        architecture="fast-unet", options={"outputs": TASK.outputs(1), "widths": WIDTHS, "depth": 2}
    )
    return ModelCard(
        name="",
        task=TASK.name,
        classes=[NUCLEUS],
        pixel_size_um=PIXEL_SIZE_UM,
        networks={MAIN: network},
        thresholds={NUCLEUS.name: _THRESHOLD},
        peak_distance_um=3.0,
    )


def nucleus_lesson(images: Sequence[LabelledImage], steps: int) -> Lesson:
    """The images are as `one_dot_each` gives them."""
    cutouts = read_cutouts(images, [NUCLEUS.name], PIXEL_SIZE_UM)
    examples = [nucleus_example(cutout, _outlines_at_dots(cutout)) for cutout in cutouts]
    return Lesson(examples, NucleusCrops(), nucleus_loss, steps, learning_rate=5e-3, uses_muon=True)


def one_dot_each(image: LabelledImage) -> LabelledImage:
    """The image with one dot for each nucleus, of the one class: an outline's is its centroid."""
    shapes = image.outlines.geometry.to_numpy()
    if (
        largest := shapely.area(scale(shapes, image.slide.require_pixel_size())).max(initial=0)
    ) > LARGEST_UM2:
        raise InputError(
            f"{image.name} has an outline of {largest:.0f} µm² in its labelled area, which is too large for a "
            "nucleus. Give each nucleus its own annotation, and move other annotations out of the area or delete them."
        )
    outlined = shapely.STRtree(shapes).query(image.dots.geometry.to_numpy(), "intersects")[0]
    others = image.dots.iloc[np.setdiff1d(np.arange(len(image.dots)), outlined)]
    middles = shapely.centroid(shapes)
    dots = concat_objects([make_objects(middles[shapely.intersects(image.area, middles)]), others])
    classes = dots["class"].where(dots["class"] == IGNORE, NUCLEUS.name)
    return replace(image, dots=dots.assign(**{"class": classes}))


def _outlines_at_dots(cutout: Cutout) -> Shapes:
    x, y = cutout.image.slide.downsample(cutout.pixel_size_um)
    shapes = shapely.transform(
        cutout.image.outlines.geometry.to_numpy(), lambda xy: xy / (x, y) - cutout.corner
    )
    dot, outline = shapely.STRtree(shapely.centroid(shapes)).query(
        shapely.points(cutout.xy), "dwithin", 0.01
    )
    at_dots = np.full(len(cutout.xy), None)
    at_dots[dot] = shapes[outline]
    return at_dots
