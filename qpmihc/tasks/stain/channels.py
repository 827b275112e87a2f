"""A stain model's channels: their scale, their thresholds, and whether they can be predicted at all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from skimage.filters import threshold_otsu

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.evaluation.similarity import RELIABLE_PEARSON, color_regression, with_constant
from qpmihc.models.card import Fluorophore, ModelCard
from qpmihc.slides.slide import Channel
from qpmihc.tasks.stain.find import around_cells
from qpmihc.tasks.stain.patches import Patches

_COLORS = ("#3060ff", "#00d000", "#ff3030", "#ffc000", "#ff40ff", "#00d0d0", "#ff8000", "#a070ff")
_SAMPLE = 500_000
_DILUTED = 0.75
"""What is left of a membrane's intensity once it is averaged over its cell."""


def channel_classes(channels: Sequence[Channel], target: str | None) -> list[ObjectClass]:
    """A class for each channel. A channel with no colour of its own gets one."""
    names = [channel.name for channel in channels]
    if target and target.casefold() not in map(str.casefold, names):
        raise InputError(f"--target {target!r} is not one of the channels: {', '.join(names)}.")
    is_colored = len({channel.color for channel in channels}) == len(channels)
    return [
        ObjectClass(
            name=channel.name,
            kind="areas" if channel.name.casefold() == (target or "").casefold() else "cells",
            color=channel.color if is_colored else _COLORS[index % len(_COLORS)],
        )
        for index, channel in enumerate(channels)
    ]


def describe_channels(
    names: Sequence[str], nuclear: int, patches: Patches
) -> tuple[list[Fluorophore], Patches]:
    """One scale for each channel over all patches, and the patches in 8 bits of it."""
    step = (patches.values[..., 0].size // _SAMPLE) | 1
    values, colors = (
        each.reshape(-1, each.shape[-1])[::step] for each in (patches.values, patches.pixels)
    )
    full = np.percentile(values, 99.99, axis=0)
    if not (full > 0).all():
        raise InputError(
            f"The channel {names[int(full.argmin())]} is dark in every patch. Remove it from the images."
        )
    if (
        values.dtype == np.uint8
    ):  # Already on a scale of its own, on which scores are usually given.
        full = np.full(len(names), 255.0)
    values = (values / full).clip(0, 1)
    weights = np.linalg.lstsq(with_constant(colors), values)[0].T
    channels = [
        Fluorophore(
            name=name,
            full_scale=full[at],
            threshold=round(float(threshold_otsu(values[:, at])), 4),
            regression=weights[at].round(5).tolist(),
            is_nuclear=at == nuclear,
        )
        for at, name in enumerate(names)
    ]
    scaled = [np.rint((patch / full).clip(0, 1) * 255).astype(np.uint8) for patch in patches.values]
    return channels, replace(patches, values=np.array(scaled))


def pearson(real: NDArray, predicted: NDArray) -> NDArray:
    """For each channel, over every other row and column of all patches."""
    one, other = (each[:, ::2, ::2].reshape(-1, each.shape[-1]).T for each in (real, predicted))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.array([np.corrcoef(a, b)[0, 1] for a, b in zip(one, other, strict=True)])


def judged(card: ModelCard, held_out: Patches, predicted: NDArray) -> ModelCard:
    """The card with its held-out scores. The verdict goes into each class's name, and so wherever the class does."""
    baseline = np.array(
        [
            color_regression(pixels, [each.regression for each in card.channels])
            for pixels in held_out.pixels
        ]
    )
    scores: dict[str, float] = {}
    channels, classes, thresholds = [], [], {}
    own, beaten = (np.nan_to_num(pearson(held_out.values, each)) for each in (predicted, baseline))
    for at, (channel, entry) in enumerate(zip(card.channels, card.classes, strict=True)):
        channels.append(
            channel.model_copy(update={"is_reliable": bool(own[at] >= RELIABLE_PEARSON)})
        )
        mark = "predicted" if channels[-1].is_reliable else "predicted, unreliable"
        classes.append(
            entry.model_copy(update={"name": f"{channel.name.replace(':', ' ')} ({mark})"})
        )
        scores |= {
            f"Pearson {channel.name}": own[at],
            f"baseline Pearson {channel.name}": beaten[at],
        }
        thresholds[classes[-1].name] = _threshold(card, at, held_out.values, predicted)
    target = next((each.name for each in classes if each.kind == "areas"), None)
    validation = {name: round(float(value), 4) for name, value in scores.items()}
    return card.model_copy(
        update={
            "channels": channels,
            "classes": classes,
            "target": target,
            "thresholds": thresholds,
            "validation": validation,
        }
    )


def _threshold(card: ModelCard, code: int, real: NDArray, predicted: NDArray) -> float:
    """A doubtful prediction is dim, so this is the threshold that stains as much as is really stained.

    A marker of cells is read at their nuclei, so only those count for it.
    """
    nuclear = next(at for at, channel in enumerate(card.channels) if channel.is_nuclear)
    least_nuclear = (
        255 * card.channels[nuclear].threshold if card.classes[code].kind == "cells" else -1
    )

    def readings(patches: NDArray) -> NDArray:
        smooth = np.array(
            [around_cells(plane / 255, card.pixel_size_um) for plane in patches[..., code]]
        )
        counted = smooth[patches[..., nuclear] > least_nuclear]
        return counted if len(counted) else smooth

    stained = card.channels[code].threshold
    share = np.mean(readings(real) > stained * _DILUTED)
    return round(max(float(np.quantile(readings(predicted), 1 - share)), stained / 4, 0.01), 4)


def score_table(card: ModelCard) -> pd.DataFrame:
    rows = [
        (
            entry.name,
            card.validation[f"Pearson {channel.name}"],
            card.validation[f"baseline Pearson {channel.name}"],
        )
        for entry, channel in zip(card.classes, card.channels, strict=True)
    ]
    return pd.DataFrame(rows, columns=["channel", "Pearson", "by colour alone"])


def summary(card: ModelCard) -> str:
    table = score_table(card).round(2).to_string(index=False)
    return (
        f"On the held-out patches:\n{table}\nA channel under {RELIABLE_PEARSON} is named unreliable. These patches "
        "chose the weights, so score the model on other slides with qpmihc evaluate."
    )
