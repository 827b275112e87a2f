"""A model's channels against a reference, pixel by pixel: real fluorescence, or colour deconvolution."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike, NDArray

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.core.progress import progress
from qpmihc.evaluation.plots import ChannelView, channels_plot
from qpmihc.evaluation.result import Evaluation, flag_notes, interval_note, with_intervals
from qpmihc.evaluation.similarity import (
    RELIABLE_PEARSON,
    SCORES,
    color_regression,
    similarity_scores,
    similarity_sums,
)
from qpmihc.inference.engine import Detector
from qpmihc.inference.virtual_stain import FULL_STRENGTH, VirtualStain
from qpmihc.inputs.dataset import Section
from qpmihc.inputs.stain_pairs import Pair
from qpmihc.models.card import DEFAULT_METHOD
from qpmihc.models.stains import optical_density, stain_vectors
from qpmihc.slides.slide import Slide, Window
from qpmihc.slides.tissue import default_area, glass_color

_BLOCK, _SHOWN_SIDE, _SHOWN_IMAGES = 1024, 256, 6
_STAINED = 0.4
"""The share of a stain's full strength above which a pixel is in its mask."""
_PEARSON = SCORES.index("Pearson")


class _Block(NamedTuple):
    """(height, width, channels), from 0 to 1."""

    reference: NDArray
    guesses: Sequence[NDArray]
    """The model's first."""
    known: NDArray[np.bool_] | bool = True


class _Comparison(NamedTuple):
    sums: NDArray
    """The `similarity_sums` of each guess."""
    view: ChannelView


def score_stain(pairs: Sequence[Pair], detector: Detector, seed: int = 0) -> Evaluation:
    """A virtual stain against the real one, beside a regression on colour alone.

    Scores are pooled over the pixels that both images have, at the model's pixel size: on a slide, over its tissue.
    """
    card = detector.model.card
    comparisons, flags = [], []
    with progress("Scoring", len(pairs), "pairs") as advance:
        for pair in pairs:
            area = default_area(pair.brightfield)
            comparisons.append(_compare_with_real(pair, detector, area))
            flags.append((pair.name, detector.flags_in(pair.brightfield, area)))
            advance(1)
    sums = np.array([each.sums for each in comparisons])  # (pairs, guesses, channels, sums)
    pooled = similarity_scores(sums.sum(axis=0))
    names = []
    for name, channel, pearson in zip(
        card.class_names, card.channels, pooled[0, :, _PEARSON], strict=True
    ):
        fails_here = channel.is_reliable and not pearson >= RELIABLE_PEARSON
        names.append(f"{name.removesuffix(')')}, unreliable here)" if fails_here else name)

    def score(rows: NDArray) -> list[float]:
        own, baseline = similarity_scores(sums[rows].sum(axis=0))[..., _PEARSON]
        return [own.mean(), baseline.mean(), *own]

    cases = [pair.case for pair in pairs]
    labels = [
        "mean Pearson",
        "mean Pearson of colour regression",
        *(f"Pearson {name}" for name in names),
    ]
    scores = with_intervals(labels, score, cases, seed)
    each_channel = _score_table(pooled, method=[card.name, "colour regression"], channel=names)
    each_image = _score_table(
        similarity_scores(sums[:, 0]), image=[pair.name for pair in pairs], channel=names
    )

    limit = f"A channel whose Pearson is under {RELIABLE_PEARSON} is unreliable."
    evaluation = Evaluation(notes=[limit, interval_note(cases), *flag_notes(flags)])
    evaluation.add("scores", scores, f"{card.name} against {len(pairs)} real stains")
    evaluation.add("channels", each_channel, "Each channel")
    evaluation.add("images", each_image)
    titles = [
        (f"{real.name} (real)", name) for real, name in zip(card.channels, names, strict=True)
    ]
    evaluation.pictures["channels"] = partial(channels_plot, _some_views(comparisons), titles)
    return evaluation


def _compare_with_real(pair: Pair, detector: Detector, area: Geometry) -> _Comparison:
    card = detector.model.card

    def read(window: Window, pixels: NDArray, predicted: NDArray) -> _Block:
        values, imaged = pair.read_channels(
            window, card.pixel_size_um, [each.name for each in card.channels]
        )
        real = np.nan_to_num(values / [each.full_scale for each in card.channels]).clip(0, 1)
        baseline = color_regression(pixels, [each.regression for each in card.channels])
        return _Block(real, [predicted / 255, baseline], imaged)

    return _compare(
        pair.brightfield, area, detector, read, [each.threshold for each in card.channels]
    )


def score_single_stain(sections: Sequence[Section], detector: Detector, stain: str) -> Evaluation:
    """A multiplex model's map of one stain against colour deconvolution, on sections with only that stain.

    The deconvolution is Ruifrok and Johnston's, into the model's colours for this stain and the counterstain.
    """
    card = detector.model.card
    code = {name.casefold(): code for code, name in enumerate(card.class_names)}.get(
        stain.casefold()
    )
    if card.stains is None or code is None:
        raise InputError(
            f"--single-stain {stain!r} is not a stain of {card.name}. Give a multiplex model, and one of its classes: "
            f"{', '.join(card.class_names)}."
        )
    unmix = np.linalg.pinv(stain_vectors(card.stains)[[code, -1]])[:, :1]

    def read(glass: NDArray, window: Window, pixels: NDArray, maps: NDArray) -> _Block:
        deconvolved = optical_density(pixels, glass) @ unmix
        return _Block(deconvolved.clip(0, 1), [(maps[..., [code]] / FULL_STRENGTH).clip(0, 1)])

    comparisons = []
    with progress("Scoring", len(sections), "images") as advance:
        for _, slide, area in sections:
            comparisons.append(
                _compare(slide, area, detector, partial(read, glass_color(slide)), _STAINED)
            )
            advance(1)
    sums = np.array([each.sums[0, 0] for each in comparisons])
    name, method = card.class_names[code], f"{detector.method or DEFAULT_METHOD} method"
    scale = f"Both maps run from 0 to the stain's full strength. Dice compares what is above {_STAINED} of it."
    evaluation = Evaluation(notes=[scale])
    pooled = _score_table(similarity_scores(sums.sum(axis=0)), stain=[name])
    evaluation.add("scores", pooled, f"{card.name}'s {method} against colour deconvolution")
    evaluation.add(
        "images",
        _score_table(similarity_scores(sums), image=[section.name for section in sections]),
    )
    titles = [(f"{name} (deconvolved)", f"{name} ({method})")]
    evaluation.pictures["channels"] = partial(channels_plot, _some_views(comparisons), titles)
    return evaluation


def _score_table(scores: NDArray, **axes: Sequence[str]) -> pd.DataFrame:
    """A row for each combination of the labels of the array's leading axes."""
    table = pd.DataFrame(product(*axes.values()), columns=list(axes))
    table[list(SCORES)] = scores.reshape(-1, len(SCORES))
    return table


def _compare(
    slide: Slide,
    area: Geometry,
    detector: Detector,
    read: Callable[[Window, NDArray, NDArray], _Block],
    thresholds: ArrayLike,
) -> _Comparison:
    """`read` takes a window of the model's grid, with its brightfield pixels and the model's 8-bit channels."""
    stain = VirtualStain(slide, detector, area)
    sums, most_valid, view = [], 0, None
    for block in stain.grid().blocks(_BLOCK):
        x, y, width, height = window = block.intersection(stain.grid())
        if not shapely.intersects(stain.area, shapely.box(x, y, x + width, y + height)):
            continue
        pixels = slide.read(window, detector.model.card.pixel_size_um).pixels
        predicted, inside = stain.read_scaled(window)
        reference, guesses, known = read(window, pixels, predicted)
        valid = inside & known
        sums.append([similarity_sums(reference, guess, thresholds, valid) for guess in guesses])
        if valid.sum() > most_valid:
            most_valid, shown = valid.sum(), _middle_of(valid)
            real, guessed = (each[shown].astype(np.float16) for each in (reference, guesses[0]))
            view = ChannelView(slide.name, pixels[shown].copy(), real, guessed)
    if view is None:
        raise InputError(
            f"{slide.name} has no tissue to compare. Check its regions, and that its partner covers it."
        )
    return _Comparison(np.sum(sums, axis=0), view)


def _middle_of(mask: NDArray[np.bool_]) -> tuple[slice, slice]:
    top, left = (np.argwhere(mask).mean(axis=0).astype(int) - _SHOWN_SIDE // 2).clip(0)
    return slice(top, top + _SHOWN_SIDE), slice(left, left + _SHOWN_SIDE)


def _some_views(comparisons: Sequence[_Comparison]) -> list[ChannelView]:
    """Evenly spaced, so that the picture shows neither the best nor the worst."""
    chosen = np.unique(np.linspace(0, len(comparisons) - 1, _SHOWN_IMAGES).astype(int))
    return [comparisons[at].view for at in chosen]
