"""Synthetic tissue whose tumour is bluish, and a model set by hand that divides it by that."""

import numpy as np

from qpmihc.core.classes import ObjectClass
from qpmihc.models.card import MAIN, ModelCard, Training
from qpmihc.models.weights import pack
from tests.inference.fakes import _hand_made, paint_cell

COMPARTMENTS = [
    ObjectClass(name="Stroma", kind="areas", color="#00a000"),
    ObjectClass(name="Tumor", kind="areas", color="#c80000"),
]
PROVEN = {"Dice Stroma": 0.9, "Dice Tumor": 0.9}


def regions_model(validation=PROVEN, classes=COMPARTMENTS, strokes=()):
    spec, network = _hand_made([(0, 0), (0, 40)], [4, 0])
    card = ModelCard(
        name="divider",
        task="regions",
        classes=classes,
        target=classes[1].name,
        pixel_size_um=1.0,
        networks={MAIN: spec},
        training=Training(strokes=list(strokes)),
        validation=validation,
    )
    return pack(card, {MAIN: network})


def section(size, tumours=(), cells=(), glass=()):
    """`tumours` and `glass` are boxes, and `cells` the places of red ones."""
    pixels = np.full((*size[::-1], 3), (215, 235, 215), np.uint8)
    for left, top, right, bottom in tumours:
        pixels[top:bottom, left:right] = 170, 180, 230
    pixels[np.ix_(np.arange(size[1]) % 12 < 4, np.arange(size[0]) % 12 < 4)] -= 70
    for x, y in cells:
        paint_cell(pixels, x, y)
    for left, top, right, bottom in glass:
        pixels[top:bottom, left:right] = 250
    return pixels
