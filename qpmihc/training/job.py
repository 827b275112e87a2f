"""What a training is asked to do, and what it gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from qpmihc.models.folder import Model, save_model

if TYPE_CHECKING:
    from qpmihc.training.loop import Curve

LAST_SHARE, GENTLER = 0.3, 0.3
"""The share of the steps that runs on all the data once the held-out part has served, and of the learning rate."""


@dataclass(frozen=True)
class TrainingJob:
    """The choices that every task's training shares."""

    out: Path
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    start: Model | None = None
    """A model to fine-tune."""
    description: str = ""
    dots_are_guessed: bool = False
    """Guessed dots can teach a model, but cannot judge it."""

    @property
    def name(self) -> str:
        return self.out.resolve().name

    @property
    def unfinished(self) -> Path:
        """Hidden, so that a training that is killed leaves no model to choose, and its name free."""
        return self.out / ".unfinished"

    def keep(self, model: Model) -> None:
        """Store the best model so far in `unfinished`, with a card that says how far it got.

        Weights that have had no step are the starting model's, and not the user's.
        """
        card = model.card
        if not card.training.steps:
            return
        warning = f"Stopped early, with the weights of step {card.training.steps} of {card.training.planned_steps}."
        changes = {
            "description": f"{warning} {card.description}".strip(),
            "training": card.training.model_copy(update={"is_finished": False}),
        }
        save_model(Model(card.model_copy(update=changes), model.weights), self.unfinished)


@dataclass(frozen=True)
class TrainingResult:
    """What `qpmihc.train` returns.

    Attributes
    ----------
    model : Model
        The trained model, as `qpmihc.load_model` reads it from the folder.
    summary : str
        What the command prints: the scores, and what could not be judged.
    curve : pandas.DataFrame
        The learning curve: `step`, `loss` and, if anything was held out, its score.
    scores : pandas.DataFrame
        The held-out scores, a row for each class or channel. Empty if nothing was held out.
    images : pandas.DataFrame
        The F1 of each held-out image, worst first. Empty for a task that has none.
    """

    model: Model = field(repr=False)
    summary: str
    curve: pd.DataFrame = field(repr=False)
    scores: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    images: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)


def curve_table(curve: "Curve", score_name: str) -> pd.DataFrame:
    table = pd.DataFrame({"step": curve.steps, "loss": curve.losses})
    return table.assign(**{score_name: curve.scores}) if curve.scores else table
