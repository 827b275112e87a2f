"""Copies of a cutout whose cells trade stains, so that a class with a handful of dots learns from the shapes of all."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from qpmihc.models.card import ModelCard
from qpmihc.models.stains import stain_vectors
from qpmihc.tasks.multiplex.colors import density_of
from qpmihc.tasks.multiplex.superpixels import cell_dots
from qpmihc.training.targets import UNKNOWN, Example

_SHARE = 0.6
_STRENGTHS = (0.45, 1.1)
_FRINGE_UM = 1.0


def recolored(example: Example, cells: NDArray, card: ModelCard, rng: Generator) -> Example:
    """`cells` numbers the pixels of each dotted cell from 1."""
    assert card.stains
    cutout, vectors, is_cell = (
        example.cutout,
        stain_vectors(card.stains),
        cell_dots(example.cutout, card),
    )
    before, kinds = (
        cutout.codes[is_cell],
        np.flatnonzero([each.kind == "cells" for each in card.classes]),
    )
    after = np.where(rng.random(len(before)) < _SHARE, rng.choice(kinds, len(before)), before)
    new_stains = rng.uniform(*_STRENGTHS, (len(after), 1)) * vectors[after]

    fringe = cv2.dilate(
        cells.astype(np.float32), np.ones((2 * round(_FRINGE_UM / cutout.pixel_size_um) + 1,) * 2)
    )
    owner = np.where((cells == 0) & np.isin(example.labels, [0, UNKNOWN]), fringe, cells).astype(
        int
    )
    changes = np.append(False, after != before)[owner]
    cell = owner[changes] - 1
    stain, counterstain = _unmixed(density_of(cutout)[changes], vectors[before[cell]], vectors[-1])
    density = (
        stain * new_stains[cell] + counterstain * vectors[-1] + rng.normal(0, 0.015, (len(cell), 3))
    )

    pixels, labels, codes = cutout.pixels.copy(), example.labels.copy(), cutout.codes.copy()
    pixels[changes] = np.clip((cutout.glass + 1) * np.exp(-density) - 0.5, 0, 255)
    relabelled = (cells > 0) & cutout.labelled
    labels[relabelled], codes[is_cell] = after[cells[relabelled] - 1] + 1, after
    return example._replace(cutout=replace(cutout, pixels=pixels, codes=codes), labels=labels)


def _unmixed(density: NDArray, stains: NDArray, counterstain: NDArray) -> tuple[NDArray, NDArray]:
    """The amounts, neither below 0, of each pixel's own stain and of the counterstain that best explain it."""

    def along(values: NDArray, direction: NDArray) -> NDArray:
        return (values * direction).sum(-1, keepdims=True) / np.square(direction).sum(
            -1, keepdims=True
        ).clip(1e-6)

    distinct = stains - along(stains, counterstain) * counterstain
    stain = np.minimum(along(density, distinct), along(density, stains)).clip(0)
    return stain, along(density - stain * stains, counterstain).clip(0)
