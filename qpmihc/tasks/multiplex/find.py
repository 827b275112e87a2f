"""From the networks' maps to outlines of single cells and of nests, with the amount of each stain in them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qpmihc.core.objects import Objects, concat_objects
from qpmihc.inference.outlining import (
    Centres,
    Measure,
    codes_of,
    filled_mask,
    outline,
    outline_areas,
)
from qpmihc.inference.peaks import centres, strongest
from qpmihc.inference.pieces import ANCHORED, SUPPORT
from qpmihc.inference.splitting import blob_centres, grow
from qpmihc.inference.view import ChunkView
from qpmihc.inference.virtual_stain import FULL_STRENGTH
from qpmihc.models.card import DEFAULT_METHOD, MAIN
from qpmihc.models.stains import stain_names
from qpmihc.tasks.multiplex import NEAREST_COLOR, ensembles

_LEAST_BLOB = 0.3


class Heads(NamedTuple):
    """The main network's channels, for one image or a batch."""

    centres: Tensor
    classes: Tensor
    """Logits of background, then of each class."""
    stains: Tensor
    """Square roots of the concentrations."""

    @classmethod
    def of(cls, maps: Tensor) -> "Heads":
        count = (maps.shape[-3] - 4) // 2
        heat, classes, stains = maps.split([1, count + 1, count + 2], dim=-3)
        return cls(heat.squeeze(-3), classes, stains)


def find(view: ChunkView, method: str) -> Objects:
    heads = Heads.of(view.predict())
    if method != DEFAULT_METHOD:
        return _by_the_paper(view, method, heads)
    classes = strongest(heads.classes) * view.usable(view.step_of(heads.classes))
    return outline(view, classes, _centres(view, heads), _measure(view, heads, heads.stains))


def concentration_maps(predict: Callable[[str], Tensor], method: str) -> Tensor:
    """Each stain's amount, from the same network whose amounts `find` measures under this method."""
    roots = (
        predict("colorae") if method in ensembles.WITH_COLORAE else Heads.of(predict(MAIN)).stains
    )
    return roots.square() * (FULL_STRENGTH / 255)


def _centres(view: ChunkView, heads: Heads) -> Centres:
    codes = codes_of(view, "cells")
    if not len(codes):
        return Centres(np.empty((0, 2), int), codes, np.empty(0))
    return Centres(*centres(view, heads.centres, heads.classes[1:], codes))


def _measure(view: ChunkView, heads: Heads, stains: Tensor) -> Measure:
    names = [f"{name}: Mean concentration" for name in stain_names(view.card)[:-1]]

    def measure(places: NDArray, code: int | None) -> dict[str, NDArray]:
        at = torch.from_numpy(places).to(stains.device)
        values = {
            name: plane.take(at).square_() for name, plane in zip(names, stains, strict=False)
        }
        if code is not None:
            values["Confidence"] = (
                heads.classes[code + 1].take(at) - heads.classes[0].take(at)
            ).sigmoid_()
        return {name: each.cpu().numpy() for name, each in values.items()}

    return measure


def _by_the_paper(view: ChunkView, method: str, heads: Heads) -> Objects:
    """The masks are the method's alone, at the model's full resolution. The main network only splits and rates them."""
    step, found = view.step_of(heads.classes), _centres(view, heads)
    masks = ensembles.masks(view, method)
    classes = masks.classes * view.usable(1)
    xy = found.xy * step + step // 2
    on_mask = (classes[xy[:, 1], xy[:, 0]] == found.codes + 1) & (method != NEAREST_COLOR)
    fine = Heads(*(ensembles.enlarged(each, step) for each in heads))
    seeds = _with_leftovers(
        view, classes, Centres(xy[on_mask], found.codes[on_mask], found.confidence[on_mask]), fine
    )
    pieces = [
        outline(
            view,
            classes,
            seeds,
            _measure(view, fine, fine.stains if masks.stains is None else masks.stains),
        )
    ]
    if masks.anchor is not None:
        anchor = masks.anchor.ravel()
        for code in range(len(view.card.classes)):
            mask = filled_mask(view, classes, code)
            pieces.append(
                outline_areas(
                    view, SUPPORT, mask, code, lambda at, of: {ANCHORED: anchor[at] - 1 == of}
                )
            )
    return concat_objects(pieces)


def _with_leftovers(view: ChunkView, classes: NDArray, seeds: Centres, heads: Heads) -> Centres:
    """Add a centre for each cell-sized blob of mask that no centre reaches."""
    pixel_size_um, added = view.card.pixel_size_um, [seeds]
    unclaimed = classes * (grow(classes, seeds.xy, seeds.codes + 1, pixel_size_um) == 0)
    for code in codes_of(view, "cells"):
        xy, _ = blob_centres(unclaimed == code + 1, pixel_size_um, _LEAST_BLOB)
        xy = xy[unclaimed[xy[:, 1], xy[:, 0]] == code + 1]
        added.append(
            Centres(
                xy,
                np.full(len(xy), code),
                heads.centres.cpu()[xy[:, 1], xy[:, 0]].sigmoid().numpy(),
            )
        )
    return Centres(*map(np.concatenate, zip(*added, strict=True)))
