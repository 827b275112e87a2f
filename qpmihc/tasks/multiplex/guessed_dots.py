"""Training with no dots at all: dots are guessed from the panel's colours, and a network learns from the guesses.

The network sees shape as well as colour, and is trained against artefacts, so it does better than its teacher.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, polygons_of, scale, union_of
from qpmihc.core.objects import make_objects
from qpmihc.core.regions import IGNORE
from qpmihc.inference.splitting import blob_centres, without_specks
from qpmihc.inputs.dataset import Section
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.card import Stains
from qpmihc.models.stains import nearest_stain, stain_vectors
from qpmihc.slides.slide import Slide
from qpmihc.tasks.multiplex.colors import STAINED, closed, density_of, estimate_stains
from qpmihc.tasks.multiplex.panel import Panel
from qpmihc.training.cutouts import Cutout, read_cutouts

_SQUARE_UM, _MOST_SQUARES = 320.0, 24
_SURE, _DOUBTFUL = 0.18, 0.07
_SURE_NEST_UM2 = 150.0


def guess_labels(
    sources: Sequence[Section], panel: Panel, pixel_size_um: float, seed: int
) -> list[LabelledImage]:
    """Guess dots in a sample of the named slides' areas."""
    if not panel.names:
        raise InputError("--no-dots needs the stains' colours. Give them with --panel.")
    if bare := [name for name in panel.names if name not in panel.colors]:
        raise InputError(
            f"With no dots, the panel must give every stain's colour. It has none for {', '.join(bare)}."
        )
    rng, none = np.random.default_rng(seed), make_objects()
    squares = [
        (name, slide, square) for name, slide, area in sources for square in _squares(slide, area)
    ]
    if not squares:
        raise InputError(
            "The images hold no tissue to learn from. Check --pixel-size and the regions."
        )
    chosen = [squares[index] for index in sorted(rng.permutation(len(squares))[:_MOST_SQUARES])]
    images = [LabelledImage(name, name, slide, area, none, none) for name, slide, area in chosen]
    cutouts = read_cutouts(images, panel.names, pixel_size_um)
    stains = estimate_stains(cutouts, panel.names, panel)
    classes = [
        ObjectClass(name=name, kind=panel.kinds.get(name, "cells"), color=panel.colors[name])
        for name in panel.names
    ]
    return [_dotted(cutout, classes, stains) for cutout in cutouts]


def _squares(slide: Slide, area: Geometry) -> list[Geometry]:
    """The area cut along a grid, each square's largest part, without slivers."""
    if area.is_empty:
        return []
    width, height = (_SQUARE_UM / size for size in slide.require_pixel_size())
    left, top, right, bottom = area.bounds
    x, y = np.meshgrid(np.arange(left, right, width), np.arange(top, bottom, height))
    parts = polygons_of(
        shapely.intersection(shapely.box(x, y, x + width, y + height).ravel(), area)
    )
    return list(parts[shapely.area(parts) >= 0.25 * shapely.area(parts).max()])


def _dotted(cutout: Cutout, classes: Sequence[ObjectClass], stains: Stains) -> LabelledImage:
    nearest, amount = nearest_stain(
        cv2.GaussianBlur(density_of(cutout), (0, 0), 0.7), stain_vectors(stains)
    )
    amounts = np.stack(
        [np.where(nearest == code, amount.clip(0, 1), 0) for code in range(len(classes))]
    )
    prevailing = np.argmax(
        [cv2.GaussianBlur(each, (0, 0), 2 / cutout.pixel_size_um) for each in amounts], axis=0
    )
    places, names = [], []
    for code, each in enumerate(classes):
        xy, is_sure = (_cells if each.kind == "cells" else _nests)(
            amounts[code], cutout.pixel_size_um
        )
        kept = (prevailing[xy[:, 1], xy[:, 0]] == code) & cutout.labelled[xy[:, 1], xy[:, 0]]
        places.append(xy[kept] + 0.5 + cutout.corner)
        names += np.where(is_sure[kept], each.name, IGNORE).tolist()
    image, colors = cutout.image, {each.name: each.color for each in classes}
    points = scale(
        shapely.points(np.concatenate(places)), image.slide.downsample(cutout.pixel_size_um)
    )
    dots = make_objects(points, {"class": names, "color": [colors.get(name) for name in names]})
    return replace(image, area=union_of(image.area), dots=dots)


def _cells(amount: NDArray, pixel_size_um: float) -> tuple[NDArray, NDArray]:
    """A ring of stain round a nucleus is filled first, so that it gives one centre."""
    filled = np.maximum(amount, 0.6 * closed(amount >= STAINED, pixel_size_um))
    xy, heights = blob_centres(filled, pixel_size_um, _DOUBTFUL)
    return xy, heights >= _SURE


def _nests(amount: NDArray, pixel_size_um: float) -> tuple[NDArray, NDArray]:
    """Dots all over the large patches. A small one may be a cell of a similar colour."""
    nests = without_specks(
        closed(amount >= STAINED, pixel_size_um), _SURE_NEST_UM2 / pixel_size_um**2
    )
    step = round(12 / pixel_size_um)
    sure, doubtful = (
        np.argwhere(nests[::step, ::step])[:, ::-1] * step,
        _cells(amount, pixel_size_um)[0],
    )
    doubtful = doubtful[~nests[doubtful[:, 1], doubtful[:, 0]]]
    return np.vstack([sure, doubtful]), np.arange(len(sure) + len(doubtful)) < len(sure)
