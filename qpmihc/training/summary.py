"""What a training from dots ends with: each class's scores, the worst images, and what cannot be judged."""

from collections.abc import Sequence

import pandas as pd

from qpmihc.evaluation.matching import dots_counted, f1_of
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import ModelCard
from qpmihc.models.folder import Model
from qpmihc.training.held_out import ENOUGH_DOTS, Trial
from qpmihc.training.job import TrainingResult, curve_table
from qpmihc.training.loop import Curve

_WORST = 3
_ENOUGH_CASES = 3


def summarise(
    model: Model, curve: Curve, held_out: Sequence[LabelledImage], trial: Trial | None
) -> TrainingResult:
    """`trial` is the best one on the `held_out` images, or None if there were none."""
    card, learning = model.card, curve_table(curve, "held-out macro F1")
    if card.training.dots_are_guessed:
        guessed = f"Dots guessed from the colours: {_listed(card.training.dots)}."
        return TrainingResult(
            model, f"{guessed}\nTo test the model, dot a square and run qpmihc evaluate.", learning
        )
    if trial is None:
        untested = "No image could be held out, so the model is untested. Dot every class in two or more images."
        return TrainingResult(model, "\n".join([untested, *_too_few_to_learn(card)]), learning)

    scores = pd.DataFrame(
        trial.scores, pd.Index(card.class_names, name="class"), ["precision", "recall", "F1"]
    )
    scores = scores.assign(dots=dots_counted(trial.counts.sum(axis=0))).reset_index()
    each_f1 = f1_of(trial.counts.sum(axis=1))
    images = pd.DataFrame({"image": [image.name for image in held_out], "F1": each_f1})
    images = images.sort_values("F1", ignore_index=True)

    method = f"one to one within {card.traits.match_radius_um:g} µm"
    if any(each.kind == "areas" for each in card.classes):
        method += "; areas by the multiplex paper's discs"
    worst = (f"{name} (F1 {f1:.2f})" for name, f1 in images.dropna().head(_WORST).to_numpy())
    lines = [
        f"On {len(held_out)} held-out images, {method}:",
        scores.to_string(index=False, float_format="%.3f", na_rep="-"),
        f"Macro F1: {trial.score:.3f}. These images chose the weights and thresholds, so expect a bit less.",
        f"Worst images: {', '.join(worst)}.",
        *_too_few_to_learn(card),
        *_too_few_to_judge(card, scores),
    ]
    return TrainingResult(model, "\n".join(lines), learning, scores, images)


def _too_few_to_learn(card: ModelCard) -> list[str]:
    few = {name: count for name, count in card.training.dots.items() if count < ENOUGH_DOTS}
    return (
        [f"Too few dots to learn from: {_listed(few)}. Draw {ENOUGH_DOTS} or more of each class."]
        if few
        else []
    )


def _too_few_to_judge(card: ModelCard, scores: pd.DataFrame) -> list[str]:
    lines = []
    few = scores[scores["dots"] < ENOUGH_DOTS]
    if len(few):
        lines.append(
            f"Too few held-out dots to judge: {_listed(few.set_index('class')['dots'].to_dict())}."
        )
    if card.training.cases == card.training.images:
        lines.append(
            "Each image was taken as its own case. If some share a slide, give --case-key."
        )
    elif card.training.cases < _ENOUGH_CASES:
        lines.append(
            f"With {card.training.cases} case(s), these scores say little about other patients' slides."
        )
    return lines


def _listed(counts: dict) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.items())
