"""Pictures of agreement and of mistakes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry
from qpmihc.evaluation.matching import Outcomes

_BLUE = "#2166ac"


class View(NamedTuple):
    """Part of an image, with its outcomes in the pixels shown."""

    title: str
    pixels: NDArray
    outcomes: Outcomes


class ChannelView(NamedTuple):
    """Part of an image, with its real and its predicted channels from 0 to 1."""

    title: str
    pixels: NDArray
    real: NDArray
    predicted: NDArray


class Overlay(NamedTuple):
    """Part of an image, with one compartment in the pixels shown."""

    title: str
    pixels: NDArray
    drawn: Geometry
    predicted: Geometry


def agreement_plot(
    reference: NDArray, other: NDArray, names: tuple[str, str], ranges: NDArray | None = None
) -> Figure:
    """A scatter plot and a Bland-Altman plot of two sets of percentages. `ranges` (n, 2) bound the reference."""
    figure = Figure((10, 4.6), layout="constrained")
    scatter, differences = figure.subplots(1, 2)
    if ranges is not None:
        scatter.hlines(other, *ranges.T, color=_BLUE, alpha=0.4, linewidth=3)
    scatter.axline((0, 0), slope=1, color="0.6", linewidth=1)
    scatter.scatter(reference, other, s=20, color=_BLUE, zorder=3)
    top = 1.05 * max(*scatter.dataLim.max, 1)
    scatter.set(
        xlabel=f"{names[0]}, %",
        ylabel=f"{names[1]}, %",
        xlim=(-0.02 * top, top),
        ylim=(-0.02 * top, top),
    )
    scatter.set_box_aspect(1)

    difference = other - reference
    differences.scatter((reference + other) / 2, difference, s=20, color=_BLUE, zorder=3)
    differences.set(xlabel="Mean of the two, %", ylabel=f"{names[1]} − {names[0]}, points")
    if len(difference) > 1:
        for label, times, style in (
            ("+1.96 SD", 1.96, "--"),
            ("mean", 0, "-"),
            ("−1.96 SD", -1.96, "--"),
        ):
            level = difference.mean() + times * difference.std(ddof=1)
            differences.axhline(level, color="0.4", linestyle=style, linewidth=1)
            differences.text(
                1.01,
                level,
                f"{label}: {level:+.1f}",
                transform=differences.get_yaxis_transform(),
                va="center",
            )
    return figure


def confusion_plot(matrix: NDArray, classes: Sequence[str], names: tuple[str, str]) -> Figure:
    labels = [*classes, "Background"]
    figure = Figure((2.5 + 0.8 * len(labels), 2 + 0.8 * len(labels)), layout="constrained")
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    shares[-1] = matrix[-1] / np.maximum(matrix.sum(0), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in list(np.ndenumerate(matrix))[:-1]:
        axes.text(
            column,
            row,
            str(count),
            ha="center",
            va="center",
            color="w" if shares[row, column] > 0.6 else "k",
        )
    axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylabel=names[0], xlabel=names[1])
    return figure


def misses_plot(views: Sequence[View], class_count: int) -> Figure:
    figure, panels = _panels(-(-len(views) // 3), min(len(views), 3), 4.6)
    for axes, (title, pixels, (xy, truth, found)) in zip(panels.flat, views, strict=False):
        _show(axes, pixels, title)
        missed, extra = found == class_count, truth == class_count
        kinds = [
            ("Agreed", truth == found, ".", "#00c853", 20),
            ("Missed", missed, "o", "#ff1744", 130),
            ("Extra", extra, "s", "#00b0ff", 110),
            ("Another class", (truth != found) & ~missed & ~extra, "D", "#ffab00", 100),
        ]
        for label, rows, marker, color, size in kinds:
            fill = color if marker == "." else "none"
            axes.scatter(
                *xy[rows].T,
                size,
                marker=marker,
                facecolors=fill,
                edgecolors=color,
                linewidths=1.6,
                label=label,
            )
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4,
        frameon=False,
    )
    return figure


def compartments_plot(overlays: Sequence[Overlay], name: str) -> Figure:
    figure, panels = _panels(-(-len(overlays) // 3), min(len(overlays), 3), 4.6)
    for axes, (title, pixels, drawn, predicted) in zip(panels.flat, overlays, strict=False):
        _show(axes, pixels, title)
        for label, shape, color in (
            (f"Drawn {name}", drawn, "#00c853"),
            (f"Predicted {name}", predicted, "#ff1744"),
        ):
            rings = [np.array(ring.coords) for ring in shapely.get_rings(shapely.get_parts(shape))]
            axes.add_collection(LineCollection(rings, colors=color, linewidths=1.4, label=label))
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    return figure


def channels_plot(images: Sequence[ChannelView], titles: Sequence[tuple[str, str]]) -> Figure:
    """A row for each image, with real and predicted side by side for each channel."""
    figure, panels = _panels(len(images), 1 + 2 * len(titles), 2.1)
    for row, (name, brightfield, real, predicted) in zip(panels, images, strict=True):
        _show(row[0], brightfield, name)
        for channel, pair in enumerate(titles):
            for side, values in enumerate((real, predicted)):
                _show(row[1 + 2 * channel + side], values[..., channel], pair[side])
    return figure


def _panels(rows: int, columns: int, inches: float) -> tuple[Figure, NDArray]:
    figure = Figure((inches * columns, (inches + 0.2) * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    return figure, panels


def _show(axes: Axes, pixels: NDArray, title: str) -> None:
    axes.imshow(
        pixels, cmap="gray", vmin=0, vmax=1, extent=(0, pixels.shape[1], pixels.shape[0], 0)
    )
    axes.autoscale(False)
    axes.set_title(title, fontsize=9)
