"""The manual's pictures, from the demo's result: `python -m qpmihc.sample_projects.picture DEMO_FOLDER FOLDER`."""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from shapely import get_coordinates, get_parts, get_rings

from qpmihc.core.regions import IGNORE, LABELLED, drawn_areas
from qpmihc.inputs.labels import dots_in
from qpmihc.qupath.project import open_project
from qpmihc.results.store import ImageResult, read_image
from qpmihc.slides.open import open_slide
from qpmihc.slides.slide import Window

_VIEW = Window(560, 380, 760, 640)
_LEGEND: dict = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, 0),
    "ncols": 6,
    "frameon": False,
    "handlelength": 1,
    "columnspacing": 1,
}
_CASE_COLORS = ("#862288", "#2a7fa8", "#8a8a8a")


def main(demo: Path, folder: Path) -> None:
    for name, figure in {"demo": _found(demo), "annotations": _drawn(demo)}.items():
        figure.savefig(folder / f"{name}.jpg", pil_kwargs={"quality": 85, "optimize": True})


def _drawn(demo: Path) -> Figure:
    entry = open_project(demo / "project").images[0]
    annotations, figure = entry.annotations(), Figure((10, 5), dpi=90, layout="constrained")
    whole, square = figure.subplots(1, 2, width_ratios=[1.375, 1])
    for axes, title in (
        (whole, "Regions to analyse (synthetic tissue)"),
        (square, "Dots to learn from"),
    ):
        axes.imshow(entry.slide().read_scaled(entry.slide().grid()).pixels)
        axes.set_title(title)
        axes.set_axis_off()
    for _, area in drawn_areas(annotations).iterrows():
        color = "#404040" if area["class"] == IGNORE else area["color"]
        whole.plot(*get_coordinates(area.geometry).T, color=color, lw=2.5, label=area["class"])
    for (name, color), dots in dots_in(annotations).groupby(["class", "color"]):
        square.scatter(*get_coordinates(dots.geometry).T, 22, color, edgecolors="white", label=name)
    left, top, right, bottom = annotations[annotations["class"] == LABELLED].total_bounds
    square.set(xlim=(left, right), ylim=(bottom, top))
    whole.legend(**_LEGEND)
    square.legend(**_LEGEND, handletextpad=0.1)
    return figure


def _found(demo: Path) -> Figure:
    result = read_image(demo / "images" / "synthetic-1a")
    pixels = open_slide(str(result.info.path)).read_scaled(_VIEW).pixels
    figure = Figure((14, 4.6), dpi=110, layout="constrained")
    before, after, profile = figure.subplots(1, 3, width_ratios=[1, 1, 0.85])
    x, y, width, height = _VIEW
    for axes, title, opacity in (
        (before, "Six stains (synthetic tissue)", 1),
        (after, "What qpmihc found", 0.3),
    ):
        axes.imshow(pixels, extent=(x, x + width, y + height, y), alpha=opacity)
        axes.set(title=title, xlim=(x, x + width), ylim=(y + height, y))
        axes.set_axis_off()
    _outline(after, result)
    _plot_bands(profile, pd.read_csv(demo / "bands.csv"))
    return figure


def _outline(axes: Axes, result: ImageResult) -> None:
    for each in result.info.classes:
        rings = get_rings(
            get_parts(result.objects.geometry[result.objects["class"] == each.name].to_numpy())
        )
        axes.add_collection(
            LineCollection(
                list(map(get_coordinates, rings)), color=each.color, label=each.name, lw=1.5
            )
        )
    axes.legend(**_LEGEND)


def _plot_bands(axes: Axes, bands: pd.DataFrame) -> None:
    bands = bands[
        (bands["level"] == "case")
        & (bands["class"] == "CD8")
        & (bands["to_um"] - bands["from_um"] == 10)
    ]
    for color, (case, rows) in zip(
        _CASE_COLORS, bands[bands["from_um"].between(0, 50)].groupby("case"), strict=True
    ):
        axes.plot(rows["from_um"] + 5, rows["density_per_mm2"], "o-", color=color, label=case)
    axes.set(
        title="CD8 cells round the K17 nests",
        xlabel="Distance from a nest, µm",
        ylabel="Cells a mm²",
        ylim=0,
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
