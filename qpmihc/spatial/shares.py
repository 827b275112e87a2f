"""A share of cells, with an interval that allows for their patchy spread."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_SMALLEST_BLOCK_UM2 = 200.0**2
_FEWEST_CUTS, _MOST_CUTS = 2, 4


class Share(NamedTuple):
    """Fractions of 1. NaN where there are no cells, and the limits also where one block holds them all."""

    value: float
    low: float
    high: float


def share_interval(hits: ArrayLike, totals: ArrayLike) -> Share:
    """The pooled share and its 95% interval, from counts in each block of tissue or each field.

    Leaving out one block at a time (the jackknife) gives the variance. That sets the number of independent cells that
    the sample is worth, for an exact binomial interval, as Korn and Graubard do for clustered surveys.
    """
    from scipy.special import betaincinv, stdtrit

    hit, total = (np.asarray(counts, float)[np.asarray(totals) > 0] for counts in (hits, totals))
    blocks, cells = len(total), total.sum()
    share = float(hit.sum() / cells) if blocks else np.nan
    if blocks < 2:
        return Share(share, np.nan, np.nan)
    variance = (blocks - 1) * np.var((hit.sum() - hit) / (cells - total))
    worth = min(cells, share * (1 - share) / variance) if variance > 0 else cells
    worth *= (1.96 / stdtrit(blocks - 1, 0.975)) ** 2
    found = share * worth
    low = betaincinv(found, worth - found + 1, 0.025) if share > 0 else 0.0
    high = betaincinv(found + 1, worth - found, 0.975) if share < 1 else 1.0
    return Share(share, float(low), float(high))


def tissue_blocks(xy_um: NDArray[np.float64], tissue_um2: float) -> NDArray[np.intp]:
    """Number the cells by block: 4 to 16 compact blocks of equal count, few so that each holds whole patches."""
    cuts = int(np.clip(np.log2(max(tissue_um2 / _SMALLEST_BLOCK_UM2, 1)), _FEWEST_CUTS, _MOST_CUTS))
    blocks = [np.arange(len(xy_um))]
    for _ in range(cuts):
        blocks = [half for block in blocks for half in _halves(block, xy_um[block])]
    numbers = np.empty(len(xy_um), np.intp)
    for number, block in enumerate(blocks):
        numbers[block] = number
    return numbers


def _halves(rows: NDArray[np.intp], xy: NDArray[np.float64]) -> list[NDArray[np.intp]]:
    if len(rows) < 2:
        return [rows]
    along = max(xy.T, key=np.ptp)
    return np.split(rows[np.argpartition(along, len(rows) // 2)], [len(rows) // 2])
