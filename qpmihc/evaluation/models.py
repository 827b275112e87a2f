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


def score_model(
    images: Sequence[LabelledImage],
    detectors: Sequence[Detector],
    radius_um: float | None = None,
    positive: str | None = None,
    seed: int = 0,
) -> Evaluation:
    """The full report on the first detector, and a table that sets it beside the others."""
    model = detectors[0].model
    scorer = Scorer(model.card.classes, radius_um or model.card.traits.match_radius_um)
    positive = positive_class(scorer, positive, model.card.target)
    notes = _unknown_classes(scorer, images, model.name)
    counted: list[list[ImageCounts]] = [[] for _ in detectors]
    flags = []
    with progress("Scoring", len(images), "images") as advance:
        for image in images:
            for detector, done in zip(detectors, counted, strict=True):
                done.append(scorer.count(image, detector.find(image.slide, image.area).objects))
            flags.append((image.name, detectors[0].flags_in(image.slide, image.area)))
            advance(1)
    finder = model.name if len(model.card.methods) == 1 else f"{model.name} ({detectors[0].method})"
    evaluation = score_cells(scorer, images, counted[0], finder, positive, seed)
    evaluation.notes += [*notes, *flag_notes(flags), "Scores on images that the model was trained on are too high."]
    if len(detectors) > 1:
        _add_methods(
            evaluation, scorer, {str(each.method): done for each, done in zip(detectors, counted, strict=True)}
        )
    return evaluation


def _unknown_classes(scorer: Scorer, images: Sequence[LabelledImage], model_name: str) -> list[str]:
    drawn = (scorer.respelled(objects)["class"] for image in images for objects in (image.dots, image.outlines))
    names = {name for classes in drawn for name in classes.unique()} - {IGNORE}
    unknown = ", ".join(sorted(names - {*scorer.names}))
    if names.isdisjoint(scorer.names):
        raise InputError(
            f"The dots' classes ({unknown or 'none'}) are not those of {model_name} ({', '.join(scorer.names)}). "
            "Give the dots the model's class names in QuPath, or choose another model."
        )
    return [f"Not scored, because the model has no such class: {unknown}."] if unknown else []


def _add_methods(evaluation: Evaluation, scorer: Scorer, counted: dict[str, list[ImageCounts]]) -> None:
    """The multiplex paper's tables 2 to 5: a row a method and a column a class."""
    rows = pd.concat({method: scorer.by_class(done) for method, done in counted.items()}, names=["method"])
    rows = rows.reset_index("method")
    evaluation.add("methods", rows)
    titles = {"F1": "One-to-one F1", "disc F1": "The paper's F1", "disc recall": "The paper's recall"}
    titles |= {"disc precision": "The paper's precision", "Dice": "Dice against the outlines"}
    for score in (score for score in titles if score in rows):
        wide = rows.pivot(index="method", columns="class", values=score).loc[list(counted), scorer.names]
        is_scored = rows[score.replace("F1", "recall").replace("precision", "recall")].notna()
        wide["mean"] = wide[rows["class"][is_scored].unique()].mean(axis=1)
        table = wide.rename_axis(columns=None).reset_index()
        evaluation.add(f"methods-{score.lower().replace(' ', '-')}", table, titles[score])
