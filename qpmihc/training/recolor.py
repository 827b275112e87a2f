"""Copies of a field whose cells trade stains, so that a class with a handful of dots learns from the shapes of all."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from qpmihc.models.card import ModelCard
from qpmihc.models.stains import stain_vectors
from qpmihc.training.colors import density_of
from qpmihc.training.superpixels import cell_dots
from qpmihc.training.targets import Example

_SHARE = 0.6
_STRENGTHS = (0.55, 1.15)
_FRINGE_UM = 1.0


def recolored(example: Example, cells: np.ndarray, card: ModelCard, rng: Generator) -> Example:
    """`cells` numbers the pixels of each dotted cell from 1."""
    assert card.stains
    field, vectors, is_cell = example.field, stain_vectors(card.stains), cell_dots(example.field, card)
    before = field.codes[is_cell]
    kinds = np.flatnonzero([each.kind == "cells" for each in card.classes])
    after = np.where(rng.random(len(before)) < _SHARE, rng.choice(kinds, len(before)), before)
    strength = np.where(after == before, 1, rng.uniform(*_STRENGTHS, len(before)))

    fringe = cv2.dilate(cells.astype(np.float32), np.ones((2 * round(_FRINGE_UM / field.pixel_size_um) + 1,) * 2))
    owner = np.where((cells == 0) & np.isin(example.labels, [0, 255]), fringe, cells).astype(int)
    inside, density = owner > 0, density_of(field)
    cell, own = owner[inside] - 1, density[inside]
    # The old stain is what the counterstain does not explain.
    pairs = np.stack([vectors[:-1], np.broadcast_to(vectors[-1], vectors[:-1].shape)], axis=2)
    amount = np.einsum("nc,nc->n", np.linalg.pinv(pairs)[before[cell], 0], own)
    most = np.einsum("nc,nc->n", vectors[before[cell]], own) / np.square(vectors[before[cell]]).sum(axis=1)
    amount = np.clip(np.minimum(amount, most), 0, None)[:, None]
    change = amount * (strength[cell, None] * vectors[after[cell]] - vectors[before[cell]])
    pixels, labels, codes = field.pixels.copy(), example.labels.copy(), field.codes.copy()
    pixels[inside] = np.clip((field.glass + 1) * np.exp(-np.maximum(own + change, np.minimum(own, 0))) - 0.5, 0, 255)
    labels[(cells > 0) & field.labelled] = after[cells[(cells > 0) & field.labelled] - 1] + 1
    codes[is_cell] = after
    return example._replace(field=replace(field, pixels=pixels, codes=codes), labels=labels)
