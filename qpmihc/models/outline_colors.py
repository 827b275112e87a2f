"""Colours in which a model's classes can be seen on the slide, where a class has its own stain's colour."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass, to_rgb
from qpmihc.models.card import ModelCard

_BRIGHT = ("#00e000", "#ff0000", "#0040ff", "#ff00ff", "#00e5ff", "#ff8000", "#9000ff")
"""More saturated than any chromogen, unlike each other, and not the yellow of QuPath's selection."""
_NEAR = 80.0
"""The distance in RGB under which an outline is lost on a stain. `groovy/shared/Importer.groovy` has it too."""


def visible_classes(card: ModelCard) -> list[ObjectClass]:
    """The card's classes. Each that has the colour of its chromogen takes a bright one, far from that and unused."""
    if card.stains is None:
        return card.classes
    stains = dict(zip(card.classes, card.stains.of_classes, strict=True))
    hidden = [
        one for one, stain in stains.items() if _distances([one.color], [stain]).item() < _NEAR
    ]
    taken = [one.color for one in card.classes if one not in hidden]
    free = [color for color in _BRIGHT if not (_distances([color], taken) < _NEAR).any()][
        : len(hidden)
    ]
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(
        _distances([stains[one] for one in hidden], free), maximize=True
    )
    bright = {hidden[row]: free[column] for row, column in zip(rows, columns, strict=True)}
    return [
        one.model_copy(update={"color": bright[one], "stain_color": stains[one]})
        if one in bright
        else one
        for one in card.classes
    ]


def _distances(first: Sequence[str], second: Sequence[str]) -> NDArray[np.float64]:
    rows, columns = (
        np.reshape([to_rgb(color) for color in colors], (-1, 3)) for colors in (first, second)
    )
    return np.linalg.norm(rows[:, None] - columns[None], axis=2)
