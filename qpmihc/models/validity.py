"""What a model's own card says against its numbers: on every image, or on one unlike those that it learned from."""

import numpy as np

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry
from qpmihc.models.card import ModelCard
from qpmihc.models.sample import take_sample
from qpmihc.slides.slide import Slide

FEWEST_DOTS = 10
LEAST_F1 = 0.5
LEAST_DICE = 0.7

# How far an image may lie beyond a virtual stain's training patches.
_MOST_HUE_SHIFT = (0.06, 0.03)
"""From brown to blue, and from green to purple."""
_MOST_BREADTH_RATIO = 1.25
_MOST_SHARPENING = 0.13


def model_flags(card: ModelCard, slide: Slide, area: Geometry) -> list[Flag]:
    """The doubts about what this model finds in an area of a slide, besides those of `appearance.check`."""
    if card.traits.learns_from == "pairs":
        return [*_failed_channels(card), *_unlike_training(card, slide, area)]
    if card.traits.learns_from == "strokes":
        return _unlearned_compartments(card)
    if card.training.dots_are_guessed:
        message = (
            "This model learned from the panel's colours alone, so what it calls stained depends on the scanner and "
            "on the day's staining. Dot a few squares, and fine-tune it with --from or check it with qpmihc evaluate."
        )
        return [Flag(code="unchecked_model", message=message)]
    return _unlearned_classes(card)


def check_pair(of_cells: ModelCard, of_regions: ModelCard) -> None:
    """Refuse a `--model` and a `--roi-model` that are not what those options are for."""
    if not of_regions.divides_tissue:
        raise InputError(
            f"--roi-model {of_regions.name} is a {of_regions.task} model. Give one that `qpmihc train regions` made."
        )
    if of_cells.divides_tissue:
        raise InputError(
            f"--model {of_cells.name} divides tissue too. Give --model one that finds cells."
        )


def _unlearned_classes(card: ModelCard) -> list[Flag]:
    reasons = {}
    for each in card.classes:
        dots, f1 = card.training.dots.get(each.name), card.validation.get(f"F1 {each.name}")
        # A model that was fine-tuned may have learned the class before.
        if (
            each.kind == "cells"
            and dots is not None
            and dots < FEWEST_DOTS
            and not card.training.started_from
        ):
            reasons[each.name] = f"{each.name} (only {dots} dot(s))"
        elif f1 is not None and f1 < LEAST_F1:
            reasons[each.name] = f"{each.name} (held-out F1 {f1:.2f})"
    if not reasons:
        return []
    message = f"The model has not learned {', '.join(reasons.values())}. Dot more such cells, and train it again."
    return [Flag(code="unchecked_model", message=message, classes=tuple(reasons))]


def unproven_compartments(card: ModelCard) -> dict[str, str]:
    """The classes that held-out strokes do not vouch for, each with its name and the reason in words."""
    reasons = {}
    for name in card.class_names:
        if (dice := card.validation.get(f"Dice {name}")) is None:
            reasons[name] = f"{name} (too little to judge)"
        elif dice < LEAST_DICE:
            reasons[name] = f"{name} (held-out Dice {dice:.2f})"
    return reasons


def _unlearned_compartments(card: ModelCard) -> list[Flag]:
    if not (reasons := unproven_compartments(card)):
        return []
    message = (
        f"The model {card.name} is unproven for {', '.join(reasons.values())}. Look at its outlines, or paint strokes "
        "in more cases and train it again."
    )
    return [Flag(code="unchecked_model", message=message, classes=tuple(reasons))]


def _failed_channels(card: ModelCard) -> list[Flag]:
    failed = tuple(
        card.class_names[code] for code in range(len(card.classes)) if not card.is_predictable(code)
    )
    if not failed:
        return []
    message = (
        f"Nothing was counted for {', '.join(failed)}: on held-out pairs, the "
        "prediction did not match the real stain."
    )
    return [Flag(code="unmeasured_class", message=message, classes=failed)]


def _unlike_training(card: ModelCard, slide: Slide, area: Geometry) -> list[Flag]:
    """A stain shows its own cells on any scanner. A virtual stain only guesses, so its limits are far tighter."""
    if not (card.appearance and card.appearance.look and slide.is_rgb):
        return []
    look, sample = card.appearance.look, take_sample(slide, area, card.appearance.pixel_size_um)
    if sample is None:
        return []
    hue_shift = np.abs(sample.ground - np.clip(sample.ground, *np.array(look.grounds)))
    differences = {
        "another hue": (hue_shift > _MOST_HUE_SHIFT).any(),
        "a wider range of colours": sample.breadth > _MOST_BREADTH_RATIO * max(look.breadths),
        "a finer texture": sample.sharpness > look.sharpness + _MOST_SHARPENING,
    }
    seen = [name for name, differs in differences.items() if differs]
    if not seen:
        return []
    message = (
        f"This tissue has {' and '.join(seen)} than any that the virtual stain learned from, so its markers are "
        "unfounded guesses. Train on pairs of this tissue, stained and scanned as this image was."
    )
    return [Flag(code="unlike_training", message=message)]
