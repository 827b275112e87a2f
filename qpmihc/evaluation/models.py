"""A model against labelled images, by each of its methods."""

from collections.abc import Sequence

import pandas as pd

from qpmihc.core.errors import InputError
from qpmihc.core.progress import progress
from qpmihc.core.regions import IGNORE
from qpmihc.evaluation.cell_scores import positive_class, score_cells
from qpmihc.evaluation.result import Evaluation, flag_notes
from qpmihc.evaluation.scorer import ImageCounts, Scorer
from qpmihc.inference.engine import Detector
from qpmihc.inputs.labels import LabelledImage

_METHOD_TABLES = {
    "F1": ("One-to-one F1", "recall"),
    "disc F1": ("The paper's F1", "disc recall"),
    "disc recall": ("The paper's recall", "disc recall"),
    "disc precision": ("The paper's precision", "disc recall"),
    "Dice": ("Dice against the outlines", "Dice"),
}
"""Each score's title, and the score that is known for exactly those classes that have labels for it."""


def score_model(
    images: Sequence[LabelledImage],
    detectors: Sequence[Detector],
    radius_um: float | None = None,
    positive: str | None = None,
    seed: int = 0,
) -> Evaluation:
    """Every table for the first detector, and some that set it beside the others."""
    model = detectors[0].model
    scorer = Scorer(model.card.classes, radius_um or model.card.traits.match_radius_um)
    positive = positive_class(scorer, positive, model.card.target)
    notes = _unknown_classes(scorer, images, model.name)
    counted: dict[str, list[ImageCounts]] = {str(detector.method): [] for detector in detectors}
    flags = []
    with progress("Scoring", len(images), "images") as advance:
        for image in images:
            for detector in detectors:
                found = detector.find(image.slide, image.area).objects
                counted[str(detector.method)].append(scorer.count(image, found))
            flags.append((image.name, detectors[0].flags_in(image.slide, image.area)))
            advance(1)
    method = str(detectors[0].method)
    finder = model.name if len(model.card.methods) == 1 else f"{model.name} ({method})"
    evaluation = score_cells(scorer, images, counted[method], finder, positive, seed)
    evaluation.notes += [
        *notes,
        *flag_notes(flags),
        "Scores on images that the model was trained on are too high.",
    ]
    if len(detectors) > 1:
        _add_methods(evaluation, scorer, counted)
    return evaluation


def _unknown_classes(scorer: Scorer, images: Sequence[LabelledImage], model_name: str) -> list[str]:
    drawn = (
        scorer.respelled(objects)["class"]
        for image in images
        for objects in (image.dots, image.outlines)
    )
    names = {name for classes in drawn for name in classes.unique()} - {IGNORE}
    unknown = ", ".join(sorted(names - {*scorer.names}))
    if names.isdisjoint(scorer.names):
        raise InputError(
            f"The dots' classes ({unknown or 'none'}) are not those of {model_name} ({', '.join(scorer.names)}). "
            "Give the dots the model's class names in QuPath, or choose another model."
        )
    return [f"Not scored, because the model has no such class: {unknown}."] if unknown else []


def _add_methods(
    evaluation: Evaluation, scorer: Scorer, counted: dict[str, list[ImageCounts]]
) -> None:
    """The multiplex paper's tables 2 to 5: a row a method and a column a class."""
    rows = pd.concat(
        {method: scorer.by_class(done) for method, done in counted.items()}, names=["method"]
    )
    rows = rows.reset_index("method")
    evaluation.add("methods", rows)
    for score, (title, basis) in _METHOD_TABLES.items():
        if score not in rows:
            continue
        wide = rows.pivot(index="method", columns="class", values=score).loc[
            list(counted), scorer.names
        ]
        labelled_classes = rows["class"][rows[basis].notna()].unique()
        wide["mean"] = wide[labelled_classes].mean(axis=1)
        table = wide.rename_axis(columns=None).reset_index()
        evaluation.add(f"methods-{score.lower().replace(' ', '-')}", table, title)
