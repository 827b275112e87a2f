"""The tissue in which a pattern of cells was seen, holes and separate parts included."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.grid import Grid
from qpmihc.spatial.outline import Outline, Points

_FINEST_UM, _PITCH_UM = 0.5, 2.0
_FEWEST_PIXELS, _MOST_PIXELS = 1e5, 12e6
_MOST_PAIRS = 20_000_000
_PAIRS_IN_A_BATCH = 1_000_000
_LARGEST_WEIGHT = 100.0


class ObservedTissue:
    def __init__(self, tissue: Outline, area_um2: float, reach_um: float) -> None:
        """`reach_um` is the largest radius at which pairs will be counted."""
        low, high = tissue.extent()
        pitch = float(np.clip((area_um2 / _FEWEST_PIXELS) ** 0.5, _FINEST_UM, _PITCH_UM))
        self.grid = Grid.over(low, high, pitch, _MOST_PIXELS)
        self.mask = self.grid.fill(tissue)
        self.area_um2, self.reach_um = area_um2, reach_um

    def sample(
        self, count: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows and columns of random pixels of the tissue."""
        return np.divmod(rng.choice(self._pixels, count), self.grid.size[0])

    def weighted_pairs(
        self,
        sources: Points,
        targets: Points,
        own: NDArray[np.intp],
        radii_um: NDArray,
        rng: np.random.Generator,
    ) -> NDArray[np.float64]:
        """Pairs within each radius, each weighted up by the share of such pairs that the tissue hides.

        This is Ohser's translation correction. Divided by `sources × targets ÷ area`, it is Ripley's K. `own` is each
        source's position among the targets, or -1. Past 20 million pairs, a sample of the sources stands for all.
        """
        from scipy.spatial import KDTree

        tree, sums = KDTree(np.column_stack([targets.real, targets.imag])), np.zeros(len(radii_um))
        order, done, pairs, step = rng.permutation(len(sources)), 0, 0, 500
        while done < len(sources) and pairs < _MOST_PAIRS:
            batch = order[done : done + step]
            found = KDTree(
                np.column_stack([sources[batch].real, sources[batch].imag])
            ).sparse_distance_matrix(tree, radii_um[-1], output_type="ndarray")
            found = found[found["j"] != own[batch][found["i"]]]
            weights = self._weights(targets[found["j"]] - sources[batch][found["i"]])
            sums += np.bincount(np.searchsorted(radii_um[:-1], found["v"]), weights, len(radii_um))
            done, pairs = done + len(batch), pairs + len(found)
            step = done * _PAIRS_IN_A_BATCH // (pairs + 1) + 1
        return np.cumsum(sums) * len(sources) / max(done, 1)

    def _weights(self, lags: Points) -> NDArray[np.float64]:
        from scipy.ndimage import map_coordinates

        middle = np.array(self._overlap.shape) // 2
        at = lags.imag / self.grid.pitch[1] + middle[0], lags.real / self.grid.pitch[0] + middle[1]
        return 1 / map_coordinates(self._overlap, at, order=1).clip(1 / _LARGEST_WEIGHT)

    @cached_property
    def _pixels(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.mask)

    @cached_property
    def _overlap(self) -> NDArray[np.float64]:
        """The share of the tissue that it still covers when moved by each whole number of pixels up to the reach."""
        from scipy import fft

        lags = [int(self.reach_um / pitch) + 2 for pitch in self.grid.pitch[::-1]]
        shape = [
            fft.next_fast_len(side + lag, real=True)
            for side, lag in zip(self.mask.shape, lags, strict=True)
        ]
        shared = fft.irfft2(np.abs(fft.rfft2(self.mask.astype(np.float32), shape)) ** 2, shape)
        rows, columns = (
            np.arange(-lag, lag + 1) % side for lag, side in zip(lags, shape, strict=True)
        )
        return shared[np.ix_(rows, columns)].astype(float) / shared[0, 0]
