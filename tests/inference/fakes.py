"""A model with weights set by hand, so that the engine can be checked against exact answers.

Red pixels are the cell class `Red` and blue ones the area class `Blue`. A cell's centre is where its red is strongest.
"""

import numpy as np
import torch

from qpmihc.core.classes import ObjectClass
from qpmihc.models.card import MAIN, ModelCard, NetworkSpec, Stains
from qpmihc.models.weights import build, pack, unpack
from qpmihc.slides.array import ArraySlide

RED, BLUE = (255, 0, 0), (0, 0, 255)
CLASSES = [
    ObjectClass(name="Red", color="#ff0000"),
    ObjectClass(name="Blue", kind="areas", color="#0000ff"),
]


def _hand_made(head_weights, head_biases):
    """Features 0 and 1 are the redness and blueness of each 2 × 2 pixels, from 0 to 1."""
    spec = NetworkSpec(
        architecture="fast-unet", options={"outputs": len(head_biases), "widths": [4], "depth": 1}
    )
    network = build(spec).eval().requires_grad_(False)
    first, second = network.stem[0][0].weight.zero_(), network.stem[1][0].weight.zero_()
    for feature, channel in enumerate((0, 2)):
        first[feature, channel, 1:3, 1:3], first[feature, 1, 1:3, 1:3] = 1 / 8, -1 / 8
        second[feature, feature, 1, 1] = 1
    for (
        _,
        norm,
        _,
    ) in network.stem:  # still no change, but with a spread that fits values from 0 to 1
        norm.weight[:], norm.running_var[:] = 0.08, 0.08**2
    network.head.weight.zero_()[:, :2, 0, 0] = torch.tensor(head_weights, dtype=torch.float32)
    network.head.bias[:] = torch.tensor(head_biases)
    return spec, network


def multiplex_model():
    weights = [(10, 0), (0, 0), (10, 0), (0, 10), (1, 0), (0, 1), (0, 0), (0, 0)]
    spec, network = _hand_made(weights, [-5, 3, 0, 0, 0, 0, 0, 0])
    stains = Stains(of_classes=["#ff0000", "#0000ff"], counterstain="#00ff00", glass="#ffffff")
    card = ModelCard(
        name="fake",
        task="multiplex",
        classes=CLASSES,
        target="Blue",
        pixel_size_um=0.5,
        stains=stains,
        networks={MAIN: spec},
    )
    return pack(card, {MAIN: network})


def ensemble_model():
    """Its U-Net sees red and blue of any strength, and its ColorAE only what is at nearly full strength."""
    unet, unet_network = _hand_made([(0, 0), (10, 0), (0, 10)], [3, 0, 0])
    strict = NetworkSpec(architecture="colorae", options={"outputs": 4})
    colorae = build(strict).eval().requires_grad_(False)
    for index, layer in enumerate(layer for layer in colorae.body if hasattr(layer, "weight")):
        layer.weight.zero_(), layer.bias.zero_()
        for feature, channel in enumerate((0, 2)):
            if index == 0:
                layer.weight[feature, channel], layer.weight[feature, 1], layer.bias[feature] = (
                    10,
                    -10,
                    -19,
                )
            elif isinstance(layer, torch.nn.ConvTranspose2d):
                layer.weight[feature, feature] = 1
            else:
                layer.weight[feature, feature, 1, 1] = 1
    colorae.head.weight.zero_()[:2, :2, 0, 0], colorae.head.bias[:] = torch.eye(2), 0
    main = multiplex_model()
    card = main.card.model_copy(
        update={"networks": main.card.networks | {"unet": unet, "colorae": strict}}
    )
    return pack(card, {MAIN: unpack(main), "unet": unet_network, "colorae": colorae})


def cells_model(bias=-5.0):
    spec, network = _hand_made([(10, 10), (1, 0), (0, 1)], [bias, 0, 0])
    classes = [each.model_copy(update={"kind": "cells"}) for each in CLASSES]
    return pack(
        ModelCard(
            name="fake", task="cells", classes=classes, pixel_size_um=0.5, networks={MAIN: spec}
        ),
        {MAIN: network},
    )


def white(width, height):
    return np.full((height, width, 3), 255, np.uint8)


def paint_cell(pixels, x, y, radius=8, color=RED, strength=1.0):
    """A disc whose colour falls from `strength` in its centre to 60% of that at its rim."""
    rx, ry = np.broadcast_to(radius, 2)
    rows, columns = (
        slice(max(0, int(at - r - 2)), int(at + r + 2)) for at, r in ((y, ry), (x, rx))
    )
    down, across = np.indices(pixels[rows, columns].shape[:2]) + 0.5
    distance = np.hypot((across + columns.start - x) / rx, (down + rows.start - y) / ry)
    amount = np.where(distance <= 1, strength * (1 - 0.4 * distance), 0)[..., None]
    pixels[rows, columns] = np.minimum(
        pixels[rows, columns], 255 - amount * (255 - np.array(color))
    )


def slide_of(pixels, pixel_size_um=0.5, **options):
    slide = ArraySlide(pixels, pixel_size_um, **options)
    slide.is_pyramid = (
        True  # or these flat shapes would be taken for a snapshot's burnt-in graphics
    )
    return slide
