"""Refine the positions of fields from their overlaps.

Each overlap offers a few shifts. The clear ones show how the stage errs, which then picks among the faint ones, and a
robust least-squares fit over all of them places every field, empty ones too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

from qpmihc.alignment.mosaic import Fields
from qpmihc.alignment.overlaps import CLEAR, FAINT, Overlap, match, neighbours
from qpmihc.core.errors import InputError
from qpmihc.core.progress import progress

_PRECISION_PX = 0.3


class Stitching(NamedTuple):
    corners: NDArray
    """The top-left corner of each field, in pixels."""
    matched: NDArray[np.int64]
    """How many of each field's overlaps confirm its place."""


def as_stated(stated: NDArray) -> Stitching:
    return Stitching(stated, np.zeros(len(stated), np.int64))


def refine(fields: Fields, stated: NDArray) -> Stitching:
    size = np.array(fields.first.size)
    pairs = neighbours(stated, size)
    if not len(pairs):
        return as_stated(stated)
    steps = stated[pairs[:, 1]] - stated[pairs[:, 0]]
    overlaps = _measure(fields, pairs, steps)
    expected, spread = _stage_model(steps, overlaps, size.max())
    # Where the stated overlap was far off, the true one may have been out of reach.
    is_far = (np.abs(expected - steps) > 0.05 * size).any(axis=1)
    again = [index for index in np.flatnonzero(is_far) if not overlaps[index].is_clear]
    for index, overlap in zip(again, _measure(fields, pairs[again], expected[again]), strict=True):
        overlaps[index] = overlap
    chosen = [
        _choose(overlap, shift, spread) for overlap, shift in zip(overlaps, expected, strict=True)
    ]
    shifts, trust = map(np.array, zip(*chosen, strict=True))
    corners, agrees = _solve(stated, pairs, shifts, trust, expected, spread)
    _check(fields, np.array([overlap.has_detail for overlap in overlaps]), agrees & (trust > 0.5))
    return Stitching(corners, np.bincount(pairs[agrees].ravel(), minlength=len(stated)))


def _measure(fields: Fields, pairs: NDArray, steps: NDArray) -> list[Overlap]:
    overlaps = []
    with progress("Matching overlaps", len(pairs), "overlaps") as advance:
        for (first, second), step in zip(pairs.tolist(), steps, strict=True):
            overlaps.append(match(fields[first], fields[second], step))
            advance(1)
    return overlaps


def _choose(overlap: Overlap, expected: NDArray, spread: NDArray) -> tuple[NDArray, float]:
    """The likeliest shift, and the trust in it from 0 to 1."""
    if overlap.is_clear:
        return overlap.shifts[0], 1.0
    odds = overlap.heights**2 - (((overlap.shifts - expected) / spread) ** 2).sum(axis=1)
    best = odds.argmax()
    return overlap.shifts[best], min(overlap.heights[best] / CLEAR, 1) ** 4 if odds[
        best
    ] > FAINT**2 else 0.0


def _stage_model(steps: NDArray, overlaps: list[Overlap], side: int) -> tuple[NDArray, NDArray]:
    """The shift to expect of each pair, given a turned camera or a misstated overlap, and the spread about it."""
    shifts = np.array([overlap.shifts[0] for overlap in overlaps])
    is_clear = np.array([overlap.is_clear for overlap in overlaps])
    if not is_clear.any():
        return steps, np.full(2, 0.01 * side)
    known, errors, weights = steps[is_clear], (shifts - steps)[is_clear], np.ones(is_clear.sum())
    for _ in range(20):
        weighted = known.T * weights
        matrix = np.linalg.solve(weighted @ known + 1e-4 * side**2 * np.eye(2), weighted @ errors)
        misses = errors - known @ matrix
        weights = 1 / np.maximum(np.hypot(*misses.T), 1)
    spread = np.maximum(1.48 * np.median(np.abs(misses), axis=0), max(0.01 * side, 2))
    return steps + steps @ matrix, spread


def _solve(
    stated: NDArray,
    pairs: NDArray,
    shifts: NDArray,
    trust: NDArray,
    expected: NDArray,
    spread: NDArray,
) -> tuple[NDArray, NDArray[np.bool_]]:
    """The corners that best fit the measured shifts, and which of those they agree with."""
    identity = sparse.eye_array(len(stated), format="csr")
    difference = identity[pairs[:, 1]] - identity[pairs[:, 0]]
    prior, weights = 0.1 / spread.mean() ** 2, trust / _PRECISION_PX**2
    # A faint pull to the stated corners holds each separate group of fields in its place.
    anchor = 1e-5 * prior
    for tolerance in np.geomspace(spread.max(), 1, 12):
        system = difference.T @ sparse.diags_array(weights + prior) @ difference + anchor * identity
        pulls = difference.T @ (weights[:, None] * shifts + prior * expected) + anchor * stated
        corners = spsolve(system.tocsc(), pulls).reshape(-1, 2)
        misses = np.hypot(*(difference @ corners - shifts).T)
        weights = trust / _PRECISION_PX**2 / (1 + (misses / tolerance) ** 2) ** 2
    return corners, (trust > 0) & (misses < 2)


def _check(fields: Fields, has_detail: NDArray[np.bool_], agrees: NDArray[np.bool_]) -> None:
    if (wrong := (has_detail & ~agrees).sum()) > max(agrees.sum() / 2, 1):
        raise InputError(
            f"The fields in {fields.paths[0].parent} do not fit together: {wrong} of the {has_detail.sum()} overlaps "
            "that hold tissue do not match. Check --grid and --overlap, or the positions and the pixel size."
        )
