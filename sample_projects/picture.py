"""The README's picture, from the demo's result: `python -m qpmihc.sample_projects.picture DEMO_FOLDER FILE.jpg`."""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from shapely import get_coordinates, get_parts, get_rings

from qpmihc.results.store import ImageResult, read_image
from qpmihc.slides.open import open_slide
from qpmihc.slides.slide import Window

_VIEW = Window(560, 380, 760, 640)
_CASE_COLORS = ("#862288", "#2a7fa8", "#8a8a8a")


def main(demo: Path, path: Path) -> None:
    result = read_image(demo / "images" / "synthetic-1a")
    pixels = open_slide(str(result.info.path)).read_scaled(_VIEW).pixels
    figure = Figure((14, 4.6), dpi=110, layout="constrained")
    before, after, profile = figure.subplots(1, 3, width_ratios=[1, 1, 0.85])
    x, y, width, height = _VIEW
    for axes, title, opacity in (before, "Six stains (synthetic tissue)", 1), (after, "What qpmihc found", 0.3):
        axes.imshow(pixels, extent=(x, x + width, y + height, y), alpha=opacity)
        axes.set(title=title, xlim=(x, x + width), ylim=(y + height, y))
        axes.set_axis_off()
    _outline(after, result)
    _plot_bands(profile, pd.read_csv(demo / "bands.csv"))
    figure.savefig(path, pil_kwargs={"quality": 85, "optimize": True})


def _outline(axes: Axes, result: ImageResult) -> None:
    for each in result.info.classes:
        rings = get_rings(get_parts(result.objects.geometry[result.objects["class"] == each.name].to_numpy()))
        axes.add_collection(
            LineCollection(list(map(get_coordinates, rings)), color=each.color, label=each.name, lw=1.5)
        )
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=6, frameon=False, handlelength=1, columnspacing=1)


def _plot_bands(axes: Axes, bands: pd.DataFrame) -> None:
    bands = bands[(bands["level"] == "case") & (bands["class"] == "CD8") & (bands["to_um"] - bands["from_um"] == 10)]
    for color, (case, rows) in zip(_CASE_COLORS, bands[bands["from_um"].between(0, 50)].groupby("case"), strict=True):
        axes.plot(rows["from_um"] + 5, rows["density_per_mm2"], "o-", color=color, label=case)
    axes.set(title="CD8 cells round the K17 nests", xlabel="Distance from a nest, µm", ylabel="Cells a mm²", ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
