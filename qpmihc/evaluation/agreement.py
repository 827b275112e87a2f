"""Agreement between two readings of one quantity, and intervals from resampling subjects."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RESAMPLES = 2000
FEWEST_SUBJECTS = 5
"""With fewer, resampling gives an interval that is far too narrow."""


def _mean_squares(a: ArrayLike, b: ArrayLike) -> tuple[int, float, float, float]:
    """The number of complete pairs, and the mean squares of subjects, readers and error."""
    total, difference = np.add(a, b, dtype=float), np.subtract(a, b, dtype=float)
    total, difference = total[np.isfinite(total)], difference[np.isfinite(total)]
    if (n := len(total)) < 2:
        return n, np.nan, np.nan, np.nan
    return n, total.var(ddof=1) / 2, n * difference.mean() ** 2 / 2, difference.var(ddof=1) / 2


def icc(a: ArrayLike, b: ArrayLike) -> float:
    """ICC(A,1) of McGraw and Wong (1996): absolute agreement of single readings. Pairs with a NaN are left out."""
    n, subjects, readers, error = _mean_squares(a, b)
    spread = subjects + error + 2 * (readers - error) / max(n, 1)
    return float((subjects - error) / spread) if spread > 0 else np.nan


def icc_interval(a: ArrayLike, b: ArrayLike) -> tuple[float, float]:
    """McGraw and Wong's 95% interval for ICC(A,1). It takes the pairs to be independent."""
    from scipy.special import fdtri

    n, subjects, readers, error = _mean_squares(a, b)
    value = icc(a, b)
    if not value < 1:
        return value, value
    of_readers = 2 * value / (n * (1 - value)) * readers
    of_error = (1 + 2 * value * (n - 1) / (n * (1 - value))) * error
    with np.errstate(invalid="ignore"):
        freedom = (of_readers + of_error) ** 2 / (of_readers**2 + of_error**2 / (n - 1))
    low, high = fdtri(n - 1, freedom, 0.975), fdtri(freedom, n - 1, 0.975)
    noise = 2 * readers + (n - 2) * error
    return (
        float(n * (subjects - low * error) / (low * noise + n * subjects)),
        float(n * (high * subjects - error) / (noise + n * high * subjects)),
    )


def resampled_interval(
    score: Callable[[NDArray[np.intp]], ArrayLike], subjects: ArrayLike, seed: int = 0
) -> NDArray:
    """(2, ...) 95% percentile interval of `score(rows)`, drawing whole subjects with all their rows.

    NaN with fewer than `FEWEST_SUBJECTS`, and for a score that most draws leave undefined.
    """
    names, subject = np.unique(np.asarray(subjects), return_inverse=True)
    rows = np.arange(len(subject))
    if len(names) < FEWEST_SUBJECTS:
        return np.full((2, *np.shape(score(rows))), np.nan)
    draws = np.random.default_rng(seed).multinomial(
        len(names), np.full(len(names), 1 / len(names)), _RESAMPLES
    )
    scores = np.array([score(np.repeat(rows, times[subject])) for times in draws], float)
    usable = np.isfinite(scores).mean(0) > 0.5
    return np.where(
        usable, np.nanpercentile(np.where(usable, scores, 0), [2.5, 97.5], axis=0), np.nan
    )
