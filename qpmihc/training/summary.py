"""What a training ends with: scores for each class, the learning curve, the worst images, and what cannot be judged."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from qpmihc.core.files import atomic
from qpmihc.evaluation.matching import precision_recall_f1
from qpmihc.training.dots import Outcome
from qpmihc.training.held_out import ENOUGH_DOTS, Trial
from qpmihc.training.loop import Curve

CURVE = "learning-curve.png"
_WORST = 3
_ENOUGH_CASES = 3


def summary(outcome: Outcome) -> str:
    card, trial = outcome.model.card, outcome.trial
    if card.training.dots_are_guessed:
        guessed = ", ".join(f"{name} ({count})" for name, count in card.training.dots.items())
        return f"Dots guessed from the colours: {guessed}.\nTo test the model, dot a square and run qpmihc evaluate."
    few = [f"{name} ({count})" for name, count in card.training.dots.items() if count < ENOUGH_DOTS]
    lines = [f"Too few dots to learn from: {', '.join(few)}. Draw {ENOUGH_DOTS} or more of each class."] if few else []
    if trial is None:
        unjudged = "No image could be held out, so the model is untested. Dot every class in two or more images."
        return "\n".join([unjudged, *lines])
    dotted = trial.counts[..., [0, 2]].sum(axis=(0, 2))
    if unsure := [
        f"{name} ({count})" for name, count in zip(card.class_names, dotted, strict=True) if count < ENOUGH_DOTS
    ]:
        lines.append(f"Too few held-out dots to judge: {', '.join(unsure)}.")
    if card.training.cases == card.training.images:
        lines.append("Each image was taken as its own case. If some share a slide, give --case-key.")
    elif card.training.cases < _ENOUGH_CASES:
        lines.append(f"With {card.training.cases} case(s), these scores say little about other patients' slides.")
    table = pd.DataFrame(trial.scores, card.class_names, ["precision", "recall", "F1"]).assign(dots=dotted)
    areas = "; areas by the multiplex paper's discs" if any(each.kind == "areas" for each in card.classes) else ""
    return "\n".join(
        [
            f"On {len(outcome.held_out)} held-out images, one to one within {card.traits.match_radius_um:g} µm{areas}:",
            table.to_string(float_format="%.3f", na_rep="-"),
            f"Macro F1: {trial.macro_f1:.3f}. These images chose the weights and thresholds, so expect a bit less.",
            f"Worst images: {_worst(outcome, trial)}.",
            *lines,
        ]
    )


def _worst(outcome: Outcome, trial: Trial) -> str:
    scores = precision_recall_f1(trial.counts.sum(axis=1))[:, 2]
    worst = [index for index in np.argsort(scores)[:_WORST] if np.isfinite(scores[index])]
    return ", ".join(f"{outcome.held_out[index].name} (F1 {scores[index]:.2f})" for index in worst)


def draw_curve(curve: Curve, folder: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = {"Training loss": curve.losses} | ({"Held-out macro F1": curve.scores} if curve.scores else {})
    for axes, (title, values) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        axes.plot(curve.steps, values, marker="o")
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
    with atomic(folder / CURVE) as scratch:
        figure.savefig(scratch, dpi=110)
