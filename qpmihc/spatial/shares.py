"""The share of positive cells: its 95% interval, and where that lies against a cutoff. Shares run from 0 to 1."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

Verdict = Literal["below", "above", "undecided", "too_few_fields"]

MIN_FIELDS = 5
"""Fewer fields too often all miss the dense foci of a patchy marrow, and then agree on a wrong share."""

NO_SNAPSHOT = -1
"""Stands for the snapshot of a block that lies on a slide."""

_TAIL = 0.025


class Share(NamedTuple):
    """A share and its 95% interval. What cannot be known is NaN."""

    value: float
    low: float
    high: float


def pooled_share(
    positives: ArrayLike, totals: ArrayLike, snapshots: ArrayLike = NO_SNAPSHOT
) -> Share:
    """The share of positive cells in one image or several, as the tables and the snapshot app give it.

    A slide shows all its tissue, so its blocks are compared. Snapshots are a sample of fields, and the blocks of one
    field are far more alike than two fields are, so whole fields are compared. A lone snapshot has only its blocks,
    and its interval speaks of that field alone.

    Parameters
    ----------
    positives, totals
        The positive cells, and all cells, in each block of tissue.
    snapshots
        For each block, a number from 0 that is its snapshot's, or `NO_SNAPSHOT` for a block of a slide.
    """
    positive, total = np.asarray(positives, dtype=float), np.asarray(totals, dtype=float)
    if total.sum() == 0:
        return Share(np.nan, np.nan, np.nan)
    value = float(positive.sum() / total.sum())
    snapshot = np.broadcast_to(snapshots, total.shape).astype(int)
    if len(np.unique(snapshot[total > 0])) > 1:
        on_slide = snapshot == NO_SNAPSHOT
        positive, total = (
            np.concatenate([counts[on_slide], np.bincount(snapshot[~on_slide], counts[~on_slide])])
            for counts in (positive, total)
        )
    return Share(value, *between_field_interval(positive, total))


def field_interval(positive: float, total: float) -> tuple[float, float]:
    """The exact binomial (Clopper-Pearson) interval: counting error alone, so it speaks of this one field only."""
    if total <= 0:
        return np.nan, np.nan
    negative = total - positive
    low = betaincinv(positive, negative + 1, _TAIL) if positive > 0 else 0.0
    high = betaincinv(positive + 1, negative, 1 - _TAIL) if negative > 0 else 1.0
    return float(low), float(high)


def between_field_interval(positives: ArrayLike, totals: ArrayLike) -> tuple[float, float]:
    """The interval of the pooled share, from how much the fields differ. NaN with fewer than two fields with cells.

    This is Korn and Graubard's interval for a clustered sample: the exact binomial one, at the number of independent
    cells that would give the variance seen (by jackknife, over fields). Shares are skewed by rare dense fields, which
    a few fields under-represent, so the variance allows for one more field as far from the rest as the farthest.
    """
    positive, total = np.asarray(positives, dtype=float), np.asarray(totals, dtype=float)
    positive, total = positive[total > 0], total[total > 0]
    fields, cells = len(total), total.sum()
    if fields < 2:
        return np.nan, np.nan
    share = positive.sum() / cells
    without_each = (positive.sum() - positive) / (cells - total)
    jackknife = (fields - 1) / fields * ((without_each - share) ** 2).sum()
    variance = jackknife + (np.abs(positive - share * total).max() / cells) ** 2
    independent = min(cells, share * (1 - share) / variance) if variance > 0 else cells
    effective = independent * (ndtri(_TAIL) / stdtrit(fields - 1, _TAIL)) ** 2
    return field_interval(share * effective, effective)


def verdict(low: float, high: float, cutoff: float, fields: int | None = None) -> Verdict:
    """Where an interval lies against a cutoff in the same unit. `above` includes the cutoff itself.

    Give `fields`, their number, for a share that is to stand for a whole section.
    """
    if fields is not None and fields < MIN_FIELDS:
        return "too_few_fields"
    if high < cutoff:
        return "below"
    return "above" if low >= cutoff else "undecided"
