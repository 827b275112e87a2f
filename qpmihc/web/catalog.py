"""The models on offer. A request names one, and never gives a path."""

from collections.abc import Sequence

import numpy as np
import shapely

from qpmihc.core.classes import CD3, CD3_ONLY, t_cell_classes
from qpmihc.core.errors import InputError
from qpmihc.core.scoring import is_classed_by_grade
from qpmihc.inference.engine import Detector
from qpmihc.models.folder import Model, bundled_models, load_model
from qpmihc.slides.array import ArraySlide
from qpmihc.web.schema import ModelInfo

_CUTOFFS_PERCENT = {"cd138": [10.0, 60.0]}


class Catalog:
    """The lab's own models first, then the bundled ones."""

    def __init__(self, own_models: Sequence[str] = (), device: str = "auto") -> None:
        bundled = bundled_models()
        models = list(dict.fromkeys([*map(load_model, own_models), *bundled]))
        if stain := next(
            (model for model in models if model.card.traits.learns_from == "pairs"), None
        ):
            raise InputError(
                f"{stain.name} makes virtual stains and finds no cells. Use it with qpmihc virtual-stain."
            )
        if divider := next((model for model in models if model.card.divides_tissue), None):
            raise InputError(
                f"{divider.name} divides tissue and finds no cells. Use it with qpmihc run --roi-model."
            )
        names = [model.name for model in models]
        self.models = {
            model.name
            if model in bundled or names.count(model.name) == 1
            else f"{model.name}-{model.hash[:6]}": model
            for model in models
        }
        self.detectors = {name: Detector(model, device) for name, model in self.models.items()}

    def warm_up(self) -> None:
        """Run each network once, so that no user waits for it to load."""
        noise = np.random.default_rng(0).integers(60, 200, (128, 128, 3), np.uint8)
        for detector in self.detectors.values():
            detector.find(ArraySlide(noise, 0.5), shapely.box(0, 0, 128, 128))

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise InputError(
                f"There is no model named {name!r} here. Choose one of: {', '.join(self.models)}."
            )
        return self.models[name]

    def info(self, name: str) -> ModelInfo:
        """What the page needs to know of a model."""
        model = self.model(name)
        card = model.card
        return ModelInfo(
            name=name,
            hash=model.hash,
            description=card.description,
            classes=card.classes,
            positive=_positive_class(model),
            denominator=card.denominator
            or ("" if card.traits.scores_a_share else "stained cells only"),
            cutoffs_percent=_CUTOFFS_PERCENT.get(model.name, []),
            scoring=card.scoring if is_classed_by_grade(card.classes) else None,
            labels={name: name for name in card.class_names}
            | ({CD3: CD3_ONLY} if t_cell_classes(card.classes) else {}),
        )


def _positive_class(model: Model) -> str | None:
    counted = [entry.name for entry in model.card.classes if entry.kind == "cells"]
    return next((name for name in counted if name.casefold().endswith(("positive", "+"))), None)
