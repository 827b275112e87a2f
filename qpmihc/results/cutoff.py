"""What a reader needs to judge the cutoff of DAB: the histogram of the cells' densities, and cells from either side."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Shapes
from qpmihc.core.scoring import Scoring
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.charts import Axis, Chart, Series
from qpmihc.results.scores import BIN_EDGES, measured
from qpmihc.slides.slide import Slide, Window

PIXEL_UM = 0.35
_SIDE, _FOOT = 64, 20
"""A cell's square, and the room for the scale bar."""
_BELOW, _ABOVE = np.linspace(0.2, 0.95, 8), np.linspace(1.05, 2.1, 8)
"""The densities that are shown, as multiples of the cutoff."""


class Gallery(NamedTuple):
    """Two rows of cells, below and above the cutoff, in pixels of `PIXEL_UM`."""

    pixels: NDArray[np.uint8]
    outlines: Shapes
    labels: list[tuple[str, tuple[int, int]]]
    """Each cell's density, and where to write it."""


def histogram(counts: Sequence[float], scoring: Scoring) -> Chart:
    """On a scale of powers of ten, since negative cells often outnumber the rest a hundredfold."""
    heights = [math.log10(count) + 0.5 if count else 0 for count in counts]
    steps = Series(
        "Cells", "#8c5a28", BIN_EDGES.repeat(2).tolist(), [0, *np.repeat(heights, 2).tolist(), 0]
    )
    powers = range(math.ceil(max(heights) + 0.5))
    y = Axis("Cells", 0, powers[-1] + 0.5, [(power + 0.5, f"{10**power:,}") for power in powers])
    x = Axis.spanning(
        f"{scoring.measurement} (optical density)", 0, max(BIN_EDGES[-1], *scoring.cutoffs)
    )
    note = "Dashed: 1+ from {:g}, 2+ from {:g} and 3+ from {:g}. To change them, give --threshold.".format(
        *scoring.cutoffs
    )
    return Chart("The cells' DAB", x, y, [steps], guides=scoring.cutoffs, note=note)


def gallery(
    arranged: Arrangement, cells: NDArray[np.intp], slide: Slide, scoring: Scoring
) -> Gallery:
    """Those of the cells whose densities are nearest to even steps on each side. None is picked by its looks."""
    densities, cutoff = measured(arranged, scoring.measurement, cells), scoring.cutoffs[0]
    nuclei, downsample = arranged.result.objects["nucleus"].to_numpy(), slide.downsample(PIXEL_UM)
    pixels, outlines, labels = (
        np.full((2 * _SIDE + _FOOT, len(_BELOW) * _SIDE, 3), 255, np.uint8),
        [],
        [],
    )
    for row, (side, multiples) in enumerate(
        [(densities < cutoff, _BELOW), (densities >= cutoff, _ABOVE)]
    ):
        for column, at in enumerate(
            np.flatnonzero(side)[_nearest(densities[side], cutoff * multiples)]
        ):
            corner = (arranged.xy[cells[at]] / downsample - _SIDE / 2).astype(int)
            place = Window(column * _SIDE, row * _SIDE, _SIDE, _SIDE)
            seen = slide.read_scaled(
                Window(0, 0, _SIDE - 2, _SIDE - 2).moved(*corner.tolist()), downsample
            )
            pixels[place.y : place.y + _SIDE - 2, place.x : place.x + _SIDE - 2] = seen.pixels
            outline = shapely.get_coordinates(nuclei[cells[at]]) / downsample - corner
            outlines.append(shapely.LineString(outline.clip(0, _SIDE - 2) + place[:2]))
            labels.append(
                (
                    f"{math.floor(densities[at] * 100 + 1e-6) / 100:.2f}",
                    (place.x + 16, place.y + 11),
                )
            )
    return Gallery(pixels, np.array(outlines, object), labels)


def _nearest(values: NDArray, targets: NDArray) -> NDArray[np.intp]:
    """A different value's index for each target, while there are any, in the order of the values."""
    taken: list[int] = []
    for target in targets[: len(values)]:
        misses = np.abs(values - target)
        misses[taken] = np.inf
        taken.append(int(misses.argmin()))
    return np.array(sorted(taken, key=lambda index: values[index]), np.intp)
