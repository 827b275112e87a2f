"""The general nucleus network: `python -m benchmarks.accuracy.nuclei [PART ...]`.

`weights` trains the bundled model again, into the folder `nuclei-again`. It takes an hour on one core.
"""

import sys
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

import qpmihc
from benchmarks.accuracy.common import run_parts
from benchmarks.common import print_table, shared
from qpmihc.core.geometry import Shapes
from qpmihc.evaluation.matching import class_counts, confusion, precision_recall_f1
from qpmihc.evaluation.scorer import as_nuclei
from qpmihc.inference.device import choose_device
from qpmihc.inputs.labels import LabelledImage, read_labelled
from qpmihc.models.appearance import Appearance
from qpmihc.models.card import MAIN, Training
from qpmihc.models.folder import Model, save_model
from qpmihc.models.network import Network
from qpmihc.models.weights import pack
from qpmihc.tasks.nuclei.train import NUCLEUS, new_card, nucleus_lesson, one_dot_each
from qpmihc.training.job import TrainingJob
from qpmihc.training.loop import fit
from qpmihc.training.teaching import starting_network

OPEN_SETS = ("nuclei/train", "endonuke/train", "endonuke/more", "brca-m2c/train")
REPEATS = {"consep": 2, "tnbc": 3}
"""The sets that are small and fully outlined are shown more often."""
STEPS = 22_450
DESCRIPTION = (
    "Every nucleus outlined, in H&E or any chromogen, with no training. It learned only from open data: the outlines "
    "of NuInsSeg (Mahbod et al.) and TNBC (Naylor et al.), both CC BY 4.0, and of CoNSeP (Graham et al., Apache 2.0), "
    "and the dots of EndoNuke (doi:10.3390/data7060075, CC BY 4.0) and BRCA-M2C (Abousamra et al., BSD-3)."
)
OVERLAPS = np.arange(5, 10) / 10


def labelled(folder: str, pixel_size_um: float = 0.5) -> list[LabelledImage]:
    """Each nucleus has one dot, whatever its class."""
    return [
        one_dot_each(image) for image in read_labelled(shared() / "data" / folder, pixel_size_um)
    ]


def outlines() -> None:
    model, images, rows = qpmihc.load_model("nuclei"), labelled("nuclei/test"), []
    for name in ("monuseg", "consep"):
        pairs = [
            (
                as_nuclei(qpmihc.detect(image.slide, model, image.area)).geometry,
                image.outlines.geometry,
            )
            for image in images
            if image.name.startswith(name)
        ]
        overlaps = np.concatenate(
            [_overlaps(found.to_numpy(), drawn.to_numpy()) for found, drawn in pairs], axis=1
        )
        found, drawn = np.sum([[len(each) for each in pair] for pair in pairs], axis=0)
        f1 = 2 * (overlaps[0, :, None] > OVERLAPS).sum(axis=0) / (found + drawn)
        rows.append(
            [
                name,
                int(drawn),
                int(found),
                f1[0],
                f1.mean(),
                np.median(overlaps[1, overlaps[0] > 0.3]),
            ]
        )
    header = [
        "Set",
        "Drawn",
        "Found",
        "F1 at IoU 0.5",
        "Mean over 0.5 to 0.9",
        "Median area, found over drawn",
    ]
    print_table("Outlines on nuclei/test, pooled over images", header, rows)


def dots() -> None:
    model, rows = qpmihc.load_model("nuclei"), []
    for folder, pixel_size_um in (("endonuke/test", 0.5), ("cd138/test", 0.25)):
        matrix = sum(
            confusion(
                as_nuclei(qpmihc.detect(image.slide, model, image.area)),
                image.dots,
                [NUCLEUS.name],
                pixel_size_um,
                4,
            )
            for image in labelled(folder, pixel_size_um)
        )
        rows.append([folder, *precision_recall_f1(class_counts(matrix))[0]])
    print_table(
        "Dots of any class, one to one within 4 µm", ["Set", "Precision", "Recall", "F1"], rows
    )


def weights() -> None:
    """The lesson of `train nuclei`, with nothing held out. The sets are read apart, so that none is sampled."""
    sets = [labelled(folder) for folder in OPEN_SETS]
    lessons = [nucleus_lesson(images, STEPS) for images in sets]
    examples = [
        example
        for lesson in lessons
        for example in lesson.examples
        for _ in range(REPEATS.get(example.cutout.image.name.split("-")[0], 1))
    ]
    job, lesson = TrainingJob(Path("nuclei-again")), lessons[0]
    network = starting_network(new_card(), MAIN, job)
    crops = lesson.crops.batches(examples, np.random.default_rng(job.seed))
    fit([lesson.learner(network)], crops, STEPS, choose_device())
    images = [image for each in sets for image in each]
    save_model(as_bundled(network, len(images), sum(len(image.dots) for image in images)), job.out)


def as_bundled(network: Network, images: int, nuclei: int) -> Model:
    training = Training(
        images=images, dots={NUCLEUS.name: nuclei}, steps=STEPS, planned_steps=STEPS
    )
    any_tissue = Appearance(pixel_size_um=0.5)
    changes = {
        "name": "nuclei",
        "description": DESCRIPTION,
        "training": training,
        "appearance": any_tissue,
    }
    card = new_card().model_copy(update=changes)
    return pack(card, {MAIN: network.half()})


def _overlaps(found: Shapes, drawn: Shapes) -> NDArray:
    """The IoU and the ratio of areas of each pair that are each other's best match."""
    one, other = shapely.STRtree(drawn).query(found, "intersects")
    both = shapely.area(shapely.intersection(found[one], drawn[other]))
    found_area, drawn_area = shapely.area(found[one]), shapely.area(drawn[other])
    iou = both / (found_area + drawn_area - both)
    order = np.argsort(-iou)
    best = np.intersect1d(
        *(order[np.unique(side[order], return_index=True)[1]] for side in (one, other))
    )
    return np.stack([iou, found_area / drawn_area])[:, best]


if __name__ == "__main__":
    run_parts(outlines, dots, *([weights] if "weights" in sys.argv else []))
