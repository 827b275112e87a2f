"""Is it more than chance? A test that slides one class over the other, so that each keeps its own clustering.

The target is turned into a field: how many targets lie near each place, or whether it lies in or near a nest. The
cells' sum over the field is compared with the sums after random shifts. A shift carries some cells out of the tissue,
so each sum is centred and scaled by what its own remaining cells would give. That is the variance correction of
Mrkvička and others (2021), with the variance taken from blocks of cells because holes in the tissue thin a cluster
without making it less of one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.blocks import tissue_blocks
from qpmihc.spatial.observed_tissue import ObservedTissue
from qpmihc.spatial.outline import Points

_MOST_CELLS = 30_000
_FEWEST_PROBES, _MOST_PROBES = 5_000, 100_000
_FEWEST_CELLS = 10
_BLOCK_CUTS = 6


class ShiftSums(NamedTuple):
    """Each has a value for no shift, and then one for each shift. They add up over images."""

    observed: NDArray[np.float64]
    expected: NDArray[np.float64]
    variance: NDArray[np.float64]
    cells: NDArray[np.float64]


class Association(NamedTuple):
    ratio: float
    """The effect size: observed over expected."""
    p_value: float
    """Two-sided."""


class Shifts:
    """Random shifts that suit a tissue, and the random places in it that show what chance would give."""

    def __init__(
        self, tissue: ObservedTissue, count: int, cells: int, rng: np.random.Generator
    ) -> None:
        self.tissue, self._rng = tissue, rng
        # Half the step between two places in the tissue keeps most of it in view, whatever its shape.
        steps = (np.array(tissue.sample(count, rng)) - tissue.sample(count, rng)).T // 2
        self._steps = np.vstack([(0, 0), steps])
        self._probes = tissue.sample(int(np.clip(5 * cells, _FEWEST_PROBES, _MOST_PROBES)), rng)

    @property
    def probes(self) -> Points:
        return self.tissue.grid.centres(*self._probes)

    def against(self, field: NDArray, at_probes: NDArray | None = None) -> "Exposure":
        """A field on the tissue's grid, NaN where cells do not count. Exact values may stand in where not shifted."""
        padded = np.pad(
            np.where(self.tissue.mask, field, np.nan).astype(np.float32), 1, constant_values=np.nan
        )
        expected = np.zeros(len(self._steps))
        for shift in range(len(self._steps)):
            values = (
                self.look_up(padded, self._probes, shift)
                if shift or at_probes is None
                else at_probes
            )
            expected[shift] = np.nansum(values) / (np.count_nonzero(~np.isnan(values)) or 1)
        return Exposure(padded, expected)

    def sums(self, cells: Points, field: "Exposure", at_cells: NDArray | None = None) -> ShiftSums:
        """The field summed over the cells. `at_cells` are its exact values at the cells where they lie."""
        chosen = np.sort(self._rng.permutation(len(cells))[:_MOST_CELLS])
        pixels, blocks = (
            self.tissue.grid.locate(cells[chosen]),
            tissue_blocks(cells[chosen], np.inf, _BLOCK_CUTS),
        )
        sums = np.zeros((4, len(self._steps)))
        for shift, mean in enumerate(field.expected):
            values = (
                self.look_up(field.values, pixels, shift)
                if shift or at_cells is None
                else at_cells[chosen]
            )
            kept = ~np.isnan(values)
            excess = np.bincount(blocks[kept], values[kept] - mean)
            count = np.count_nonzero(kept)
            sums[:, shift] = values[kept].sum(dtype=float), mean * count, excess @ excess, count
        weight = len(cells) / max(len(chosen), 1)
        return ShiftSums(*sums * [[weight], [weight], [weight**2], [weight]])

    def look_up(
        self, padded: NDArray, pixels: tuple[NDArray, NDArray], shift: int
    ) -> NDArray[np.float32]:
        (rows, columns), (down, right) = padded.shape, self._steps[shift] + 1
        return padded.take(
            (pixels[0] + down).clip(0, rows - 1) * columns
            + (pixels[1] + right).clip(0, columns - 1)
        )


class Exposure(NamedTuple):
    values: NDArray[np.float32]
    """With a border of NaN, one pixel wide."""
    expected: NDArray[np.float64]
    """The mean over the part that is still in view after each shift."""


def judge(sums: ShiftSums) -> Association:
    """The verdict on `Shifts.sums`, of one image or added over several. With under 10 cells there is no p-value."""
    observed, expected, variance, cells = sums
    if not expected[0] > 0:
        return Association(np.nan, np.nan)
    scores = np.abs(observed - expected)[variance > 0] / np.sqrt(variance[variance > 0])
    testable = cells[0] >= _FEWEST_CELLS and variance[0] > 0
    return Association(
        observed[0] / expected[0],
        float(np.mean(scores >= scores[0] - 1e-9)) if testable else np.nan,
    )
