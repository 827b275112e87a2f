"""Distances that the border may have cut short."""

import numpy as np
from numpy.typing import NDArray


def is_censored(distance: NDArray, border: NDArray) -> NDArray[np.bool_]:
    """Whether a nearer target could lie unseen. With no target at all (NaN), one always could."""
    return ~(distance <= border)


def kaplan_meier(
    distance: NDArray, border: NDArray
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The sorted distances, each cut at its border, and the estimated share of cells with a target by then."""
    censored = is_censored(distance, border)
    seen = np.where(censored, border, distance).astype(float)
    order = np.lexsort((censored, seen))
    return seen[order], 1 - np.cumprod(1 - ~censored[order] / np.arange(len(seen), 0, -1))


def estimated_median(seen: NDArray, share: NDArray) -> float:
    """The median of `kaplan_meier`: NaN if it never reaches a half, and the middle of a stretch at exactly a half."""
    first, last = np.searchsorted(share, [0.5 - 1e-9, 0.5 + 1e-9])
    return (
        float(seen[first] + seen[last if last < len(seen) else first]) / 2
        if first < len(seen)
        else np.nan
    )


def estimated_shares(seen: NDArray, share: NDArray, radii: NDArray) -> NDArray[np.float64]:
    """The G function from `kaplan_meier`: NaN beyond the distance to which any cell could see."""
    if not len(seen):
        return np.full(len(radii), np.nan)
    at_radii = np.append(0, share)[np.searchsorted(seen, radii, side="right")]
    return np.where((radii > seen[-1]) & (share[-1] < 1), np.nan, at_radii)
