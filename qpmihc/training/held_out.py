"""Images that training does not see: which they are, how a model does on them, and the thresholds that suit them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from qpmihc.core.geometry import centroids
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.evaluation.matching import (
    class_codes,
    class_counts,
    confusion,
    disc_counts,
    precision_recall_f1,
)
from qpmihc.evaluation.scorer import as_nuclei
from qpmihc.inference.engine import Detector
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import ModelCard
from qpmihc.models.folder import Model

ENOUGH_DOTS = 30
"""With fewer held-out dots, a class's score is too uncertain to go by."""

_HELD_OUT_SHARE = 0.22
_APART_UM = 1e6
_THRESHOLDS = np.arange(0.1, 0.71, 0.04).round(2)


def hold_out(
    images: Sequence[LabelledImage], class_names: Sequence[str], rng: Generator
) -> list[LabelledImage]:
    """Whole cases with about a fifth of each class's dots. With a single case, whole images of it."""
    cases = [image.case for image in images]
    group = (
        np.unique(cases, return_inverse=True)[1] if len(set(cases)) > 1 else np.arange(len(images))
    )
    dots = np.zeros((group.max() + 1, len(class_names)))
    np.add.at(dots, group, [dot_counts([image], class_names) for image in images])
    tries = rng.random((500, len(dots))) < _HELD_OUT_SHARE
    shares = (tries @ dots / dots.sum(axis=0).clip(1))[:, dots.any(axis=0)]
    # No class may be left without dots to learn from.
    possible = shares.any(axis=1) & (shares < 1).all(axis=1)
    if not possible.any():
        return []
    misfit = np.where(possible, np.square(shares - _HELD_OUT_SHARE).sum(axis=1), np.inf)
    return [
        image for image, held in zip(images, tries[misfit.argmin()][group], strict=True) if held
    ]


def dot_counts(images: Sequence[LabelledImage], class_names: Sequence[str]) -> NDArray:
    codes = np.concatenate(
        [np.empty(0, int), *(class_codes(image.dots, class_names) for image in images)]
    )
    return np.bincount(codes[codes >= 0], minlength=len(class_names))


@dataclass(frozen=True)
class Trial:
    """A model's scores on held-out images, at the thresholds that they chose."""

    card: ModelCard
    counts: NDArray
    """(images, classes, 3) true positives, false positives and false negatives: one to one for cells, and by the
    multiplex paper's discs for areas."""
    score_name = "macro F1"

    @property
    def scores(self) -> NDArray:
        """(classes, 3) precision, recall and F1."""
        return precision_recall_f1(self.counts.sum(axis=0))

    @property
    def score(self) -> float:
        return _macro_f1(self.counts.sum(axis=0))

    @property
    def scored_card(self) -> ModelCard:
        of_classes = zip(self.card.class_names, self.scores[:, 2], strict=True)
        scores = {self.score_name: self.score} | {f"F1 {name}": f1 for name, f1 in of_classes}
        validation = {
            name: round(float(value), 4) for name, value in scores.items() if np.isfinite(value)
        }
        return self.card.model_copy(update={"validation": validation})


def try_model(model: Model, images: Sequence[LabelledImage], device: str) -> Trial:
    """Run the model as `qpmihc run` would, but keep faint cells too, and choose the thresholds by macro F1."""
    card, lenient = model.card, with_threshold(model, float(_THRESHOLDS[0]))
    found = [
        as_nuclei(Detector(lenient, device).find(image.slide, image.area).objects)
        for image in images
    ]
    card = card.model_copy(update={"thresholds": _choose_thresholds(card, images, found)})
    return Trial(
        card,
        np.array(
            [
                _counts(card, image, _sure(card, each))
                for image, each in zip(images, found, strict=True)
            ]
        ),
    )


def with_threshold(model: Model, least: float) -> Model:
    """The model with one threshold of confidence for every class."""
    thresholds = dict.fromkeys(model.card.class_names, least)
    return Model(model.card.model_copy(update={"thresholds": thresholds}), model.weights)


def _macro_f1(counts: NDArray) -> float:
    dotted = counts[:, 0] + counts[:, 2] > 0
    return float(precision_recall_f1(counts[dotted])[:, 2].mean()) if dotted.any() else 0.0


def _cell_classes(card: ModelCard) -> list[str]:
    return [each.name for each in card.classes if each.kind == "cells"]


def _sure(card: ModelCard, found: Objects) -> Objects:
    return (
        found[found["Confidence"] >= found["class"].map(card.thresholds).fillna(0)]
        if len(found)
        else found
    )


def _counts(card: ModelCard, image: LabelledImage, found: Objects) -> NDArray:
    size, cells = image.slide.require_pixel_size(), _cell_classes(card)
    counts = np.zeros((len(card.classes), 3), int)
    if len(cells) < len(card.classes):
        counts = disc_counts(found, image.dots, card.class_names, size)
    counts[np.isin(card.class_names, cells)] = class_counts(
        confusion(found, image.dots, cells, size, card.traits.match_radius_um)
    )
    return counts


def _choose_thresholds(
    card: ModelCard, images: Sequence[LabelledImage], found: Sequence[Objects]
) -> dict[str, float]:
    """Each class's F1 is nearly flat round its best threshold, so the curves are smoothed, and a class with few dots
    leans on the curve of all classes together."""
    cells = _cell_classes(card)
    if not cells:
        return {}
    candidates, dots = (
        _side_by_side(images, found),
        _side_by_side(images, [image.dots for image in images]),
    )
    radius_um = card.traits.match_radius_um
    counts = np.array(
        [
            class_counts(
                confusion(candidates[candidates["Confidence"] >= least], dots, cells, 1, radius_um)
            )
            for least in _THRESHOLDS
        ]
    )
    own, pooled = (
        np.nan_to_num(precision_recall_f1(each)[..., 2])
        for each in (counts, counts.sum(axis=1, keepdims=True))
    )
    dotted = counts[0, :, 0] + counts[0, :, 2]
    trust = dotted / (dotted + 3 * ENOUGH_DOTS)
    curves = gaussian_filter1d(trust * own + (1 - trust) * pooled, 1.5, axis=0, mode="nearest")
    cases, before = (
        len({image.case for image in images}),
        np.array([card.thresholds.get(name, 0.5) for name in cells]),
    )
    chosen = before + (_THRESHOLDS[curves.argmax(axis=0)] - before) * cases / (
        cases + card.traits.cases_of_doubt
    )
    return dict(zip(cells, chosen.round(2).tolist(), strict=True))


def _side_by_side(images: Sequence[LabelledImage], objects: Sequence[Objects]) -> Objects:
    """All images' centroids in one frame of µm, far apart, so that one matching serves them all."""
    parts = [
        make_objects(
            shapely.points(
                centroids(each.geometry) * image.slide.require_pixel_size() + (index * _APART_UM, 0)
            ),
            {"class": each["class"], "Confidence": each.get("Confidence", 1.0)},
        )
        for index, (image, each) in enumerate(zip(images, objects, strict=True))
    ]
    return concat_objects(parts) if any(map(len, parts)) else parts[0]
