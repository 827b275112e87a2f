"""How a model does on the strokes of held-out cases, and whether those are enough to judge it by."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.evaluation.overlap import DRAWN, dice, overlaps
from qpmihc.inference.engine import Detector
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import ModelCard
from qpmihc.models.folder import Model
from qpmihc.models.validity import LEAST_DICE, unproven_compartments
from qpmihc.training.job import TrainingResult, curve_table
from qpmihc.training.loop import Curve

ENOUGH_CASES = 3
ENOUGH_UM2 = 5000.0
"""Of a class on the held-out images: about fifty cells."""

_WORST = 3


@dataclass(frozen=True)
class Trial:
    card: ModelCard
    areas: NDArray
    """(images, classes, 3) overlaps."""
    score_name = "mean Dice"

    @property
    def drawn_um2(self) -> NDArray:
        return self.areas[..., DRAWN].sum(axis=0)

    @property
    def scores(self) -> NDArray:
        """Each class's Dice, or NaN if none of it was held out."""
        return np.where(self.drawn_um2 > 0, dice(self.areas.sum(axis=0)), np.nan)

    @property
    def score(self) -> float:
        return float(np.nan_to_num(pd.Series(self.scores).mean()))

    @property
    def scored_card(self) -> ModelCard:
        """It has a class's Dice only if that rests on enough. A run withholds the classes that have none."""
        is_judged = (self.drawn_um2 >= ENOUGH_UM2) & (self.card.training.cases >= ENOUGH_CASES)
        named = zip(self.card.class_names, self.scores.round(4).tolist(), is_judged, strict=True)
        validation = {f"Dice {name}": score for name, score, counts in named if counts}
        return self.card.model_copy(update={"validation": validation})


def try_model(model: Model, images: Sequence[LabelledImage], device: str) -> Trial:
    detector, names = Detector(model, device, keep_unreadable=True), model.card.class_names
    areas = [overlaps(image, detector.find(image.slide, image.area), names) for image in images]
    return Trial(model.card, np.array(areas))


def summarise(
    model: Model, curve: Curve, held_out: Sequence[LabelledImage], trial: Trial | None
) -> TrainingResult:
    card, learning = model.card, curve_table(curve, f"held-out {Trial.score_name}")
    if trial is None:
        return TrainingResult(
            model, "\n".join(["No image could be held out.", *_doubts(card)]), learning
        )
    scores = pd.DataFrame(
        {"class": card.class_names, "Dice": trial.scores, "held-out mm²": trial.drawn_um2 / 1e6}
    )
    images = pd.DataFrame(
        {"image": [image.name for image in held_out], "Dice": dice(trial.areas.sum(axis=1))}
    )
    images = images.sort_values("Dice", ignore_index=True)
    worst = (
        f"{name} (Dice {score:.2f})" for name, score in images.dropna().head(_WORST).to_numpy()
    )
    lines = [
        f"On what is drawn in {len(held_out)} held-out images:",
        scores.to_string(index=False, float_format="%.3f", na_rep="-"),
        "These images chose the weights, and strokes avoid the hard edges, so expect less of whole outlines.",
        f"Worst images: {', '.join(worst)}.",
    ]
    if card.training.cases == card.training.images:
        lines.append(
            "Each image was taken as its own case. If some share a patient, give --case-key."
        )
    return TrainingResult(model, "\n".join([*lines, *_doubts(card)]), learning, scores, images)


def _doubts(card: ModelCard) -> list[str]:
    if not (reasons := unproven_compartments(card)):
        return []
    return [
        f"A run withholds the numbers of {', '.join(reasons.values())}, until you have checked them and give --accept.",
        f"To be judged, a class needs strokes in {ENOUGH_CASES} or more cases (there are {card.training.cases}), "
        f"with {ENOUGH_UM2 / 1e6:g} mm² of them in those held out, and then a Dice of {LEAST_DICE}.",
    ]
