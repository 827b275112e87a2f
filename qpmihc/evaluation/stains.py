"""A virtual stain against the real one, beside a regression on colour alone."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry
from qpmihc.core.progress import progress
from qpmihc.evaluation.channels import Block, Comparison, compare, some_views
from qpmihc.evaluation.plots import channels_plot
from qpmihc.evaluation.result import Evaluation, flag_notes, interval_note, with_intervals
from qpmihc.evaluation.similarity import RELIABLE_PEARSON, SCORES, color_regression, similarity_scores
from qpmihc.inference.engine import Detector
from qpmihc.inputs.stain_pairs import Pair
from qpmihc.slides.slide import Window
from qpmihc.slides.tissue import default_area


def score_stain(pairs: Sequence[Pair], detector: Detector, seed: int = 0) -> Evaluation:
    """Scores pooled over the pixels that both images have, at the model's pixel size: on a slide, over its tissue."""
    card = detector.model.card
    results, flags = [], []
    with progress("Scoring", len(pairs), "pairs") as advance:
        for pair in pairs:
            area = default_area(pair.brightfield)
            results.append(_compare(pair, detector, area))
            flags.append((pair.name, detector.flags_in(pair.brightfield, area)))
            advance(1)
    sums, cases = np.array([each.sums for each in results]), [pair.case for pair in pairs]
    pooled = similarity_scores(sums.sum(0))
    names = [
        name if score >= RELIABLE_PEARSON or not channel.is_reliable else f"{name[:-1]}, unreliable here)"
        for name, channel, score in zip(card.class_names, card.channels, pooled[0, :, 0], strict=True)
    ]

    def score(rows: NDArray) -> list[float]:
        own, baseline = similarity_scores(sums[rows].sum(0))[..., 0]
        return [own.mean(), baseline.mean(), *own]

    rows = pd.MultiIndex.from_product([[card.name, "colour regression"], names], names=["method", "channel"])
    labels = ["mean Pearson", "mean Pearson of colour regression", *(f"Pearson {name}" for name in names)]
    each_image = pd.DataFrame(product([pair.name for pair in pairs], names), columns=["image", "channel"])
    each_image[list(SCORES)] = similarity_scores(sums[:, 0]).reshape(-1, len(SCORES))
    evaluation = Evaluation(
        notes=[
            f"A channel whose Pearson is under {RELIABLE_PEARSON} is unreliable.",
            interval_note(cases),
            *flag_notes(flags),
        ]
    )
    evaluation.add(
        "scores", with_intervals(labels, score, cases, seed), f"{card.name} against {len(pairs)} real stains"
    )
    evaluation.add(
        "channels", pd.DataFrame(pooled.reshape(-1, len(SCORES)), rows, SCORES).reset_index(), "Each channel"
    )
    evaluation.add("images", each_image)
    titles = [(f"{real.name} (real)", name) for real, name in zip(card.channels, names, strict=True)]
    evaluation.pictures["channels"] = partial(channels_plot, some_views(results), titles)
    return evaluation


def _compare(pair: Pair, detector: Detector, area: Geometry) -> Comparison:
    card = detector.model.card
    names, scales, thresholds, weights = zip(
        *((c.name, c.full_scale, c.threshold, c.regression) for c in card.channels), strict=True
    )

    def read(window: Window, pixels: NDArray, predicted: NDArray) -> Block:
        values, imaged = pair.read_channels(window, card.pixel_size_um, names)
        return Block(
            np.nan_to_num(values / scales).clip(0, 1), [predicted / 255, color_regression(pixels, weights)], imaged
        )

    return compare(pair.brightfield, area, detector, read, thresholds)
