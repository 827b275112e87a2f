"""A multiplex model's map of one stain against classical colour deconvolution, on sections with only that stain."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.progress import progress
from qpmihc.evaluation.channels import Block, compare, some_views
from qpmihc.evaluation.plots import channels_plot
from qpmihc.evaluation.result import Evaluation
from qpmihc.evaluation.similarity import SCORES, similarity_scores
from qpmihc.inference.engine import Detector
from qpmihc.inference.virtual_stain import FULL_STRENGTH
from qpmihc.inputs.dataset import Section
from qpmihc.models.card import DEFAULT_METHOD
from qpmihc.models.stains import optical_density, stain_vectors
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import glass_color

_STAINED = 0.4
"""The share of a stain's full strength above which a pixel is in its mask."""


def score_single_stain(sections: Sequence[Section], detector: Detector, stain: str) -> Evaluation:
    """The deconvolution is Ruifrok and Johnston's, into the model's colours for this stain and the counterstain."""
    card = detector.model.card
    codes = {name.casefold(): code for code, name in enumerate(card.class_names)} if card.stains else {}
    if card.stains is None or (code := codes.get(stain.casefold())) is None:
        raise InputError(
            f"--single-stain {stain!r} is not a stain of {card.name}. Give a multiplex model, and one of its classes: "
            f"{', '.join(card.class_names)}."
        )
    unmix, results = np.linalg.pinv(stain_vectors(card.stains)[[code, -1]])[:, :1], []
    with progress("Scoring", len(sections), "images") as advance:
        for _, slide, area in sections:
            results.append(compare(slide, area, detector, partial(_block, code, unmix, glass_color(slide)), _STAINED))
            advance(1)
    sums, name = np.array([each.sums[0, 0] for each in results]), card.class_names[code]
    each_image = pd.DataFrame(
        similarity_scores(sums), pd.Index([section.name for section in sections], name="image"), SCORES
    )
    pooled = pd.DataFrame([similarity_scores(sums.sum(0))], pd.Index([name], name="stain"), SCORES)
    source = f"{detector.method or DEFAULT_METHOD} method"
    evaluation = Evaluation(
        notes=[f"Both maps run from 0 to the stain's full strength. Dice compares what is above {_STAINED} of it."]
    )
    evaluation.add("scores", pooled.reset_index(), f"{card.name}'s {source} against colour deconvolution")
    evaluation.add("images", each_image.reset_index())
    evaluation.pictures["channels"] = partial(
        channels_plot, some_views(results), [(f"{name} (deconvolved)", f"{name} ({source})")]
    )
    return evaluation


def _block(code: int, unmix: NDArray, glass: NDArray, window: Window, pixels: NDArray, maps: NDArray) -> Block:
    return Block((optical_density(pixels, glass) @ unmix).clip(0, 1), [(maps[..., [code]] / FULL_STRENGTH).clip(0, 1)])
