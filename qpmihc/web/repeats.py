"""Telling that snapshots show the same cells: one picture twice, a field taken again, or fields that overlap.

The cells themselves are compared, as star charts are: each with its nearest neighbours forms a constellation, and two
snapshots overlap if one movement brings many like constellations together. Light, focus, the camera, the objective
and a turn of the picture hardly change that, and cells that the user has left out take no part.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpmihc.web.schema import Tally

Centres = NDArray[np.float64]
"""One row a cell: x and y in µm."""

_THUMBNAIL_SIDE = 16
_LEAST_CORRELATION, _LEAST_RELIEF = 0.9, 1.0

_STEP_UM = 0.4
"""Centres are sent as 16-bit multiples of this, which reach across the longest snapshot."""
_NEIGHBOURS, _CANDIDATES = 4, 4
_MOST_PROBES, _MOST_PROBES_A_CASE = 500, 12_000
"""How many constellations are looked for in the other snapshots. The case is compared anew after every edit."""
_SAME_CONSTELLATION_UM, _SAME_CELL_UM = 2.0, 2.0
_FEWEST_MATCHES, _MOST_STRETCH = 6, 0.1
_MIRROR = np.array([1.0, -1.0])


class Overlap(NamedTuple):
    """What one snapshot has in common with another."""

    share: float
    """Of its counted cells, from 0 to 1."""
    centres: Centres
    """Of those cells. There are none where only the thumbnails were found alike."""


def fingerprint_of(pixels: NDArray[np.uint8]) -> str:
    """A digest that only the very same pixels have."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:32]


def likeness_of(pixels: NDArray[np.uint8]) -> str:
    """A thumbnail of the middle alone, in hex. A microscope's fields all share their border and scale bar."""
    top, left = pixels.shape[0] // 4, pixels.shape[1] // 4
    middle = pixels[top : -top or None, left : -left or None, 1]
    thumbnail = cv2.resize(middle, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return thumbnail.tobytes().hex()


def packed(centres: Centres) -> str:
    """The centres as a tally carries them."""
    steps = np.rint(centres / _STEP_UM).clip(0, 2**16 - 1).astype("<u2")
    return base64.b64encode(steps.tobytes()).decode()


def _unpacked(text: str) -> Centres:
    data = base64.b64decode(text)
    steps = np.frombuffer(data, "<u2", count=len(data) // 4 * 2).reshape(-1, 2)
    return np.unique(steps, axis=0) * _STEP_UM


def overlaps(tallies: Mapping[int, Tally]) -> dict[tuple[int, int], Overlap]:
    """What the first snapshot has in common with the second, for each pair of keys that has anything."""
    if len(tallies) < 2:
        return {}
    keys = list(tallies)
    centres = [_unpacked(tally.centres) for tally in tallies.values()]
    found = {}
    for (first, second, is_mirrored), matches in _like_constellations(centres).items():
        own = centres[first] * _MIRROR if is_mirrored else centres[first]
        if len(cells := _same_cells(own, centres[second], np.array(matches))):
            found[first, second] = Overlap(len(cells) / len(own), centres[first][cells[:, 0]])
            found[second, first] = Overlap(
                len(cells) / len(centres[second]), centres[second][cells[:, 1]]
            )
    # A field with few cells, or one that is blurred or has a wrong scale, shows no constellations.
    for first, second in _like_thumbnails([tally.likeness for tally in tallies.values()]):
        if (first, second) not in found:
            found[first, second] = found[second, first] = Overlap(1.0, np.empty((0, 2)))
    return {(keys[first], keys[second]): overlap for (first, second), overlap in found.items()}


def _like_thumbnails(likenesses: Sequence[str]) -> list[tuple[int, int]]:
    """By the steps between neighbouring pixels, which uneven light hardly changes. A flat field is like no other."""
    pixels = np.frombuffer(bytes.fromhex("".join(likenesses)), np.uint8)
    steps = np.diff(pixels.reshape(-1, _THUMBNAIL_SIDE).astype(float)).reshape(len(likenesses), -1)
    with_relief = np.flatnonzero(
        (np.abs(steps).mean(axis=1) > _LEAST_RELIEF) & (steps.std(axis=1) > 0)
    )
    if len(with_relief) < 2:
        return []
    correlations = np.corrcoef(steps[with_relief])
    return [
        (first, second)
        for (row, first), (column, second) in combinations(enumerate(with_relief.tolist()), 2)
        if correlations[row, column] > _LEAST_CORRELATION
    ]


def _constellations(centres: Centres) -> NDArray[np.float64]:
    """For each cell, where its nearest neighbours lie once the farthest of them is turned onto the x axis."""
    if len(centres) <= _NEIGHBOURS:
        return np.empty((0, _NEIGHBOURS, 2))
    nearest = KDTree(centres).query(centres, _NEIGHBOURS + 1)[1][:, 1:]
    offsets = (centres[nearest] - centres[:, None]) @ np.array([1, 1j])
    turned = offsets * np.exp(-1j * np.angle(offsets[:, -1:]))
    return np.stack([turned.real, turned.imag], axis=-1)


def _like_constellations(
    centres: Sequence[Centres],
) -> dict[tuple[int, int, bool], list[tuple[int, int]]]:
    """Pairs of cells whose constellations are alike, by their two snapshots and whether the first is mirrored."""
    constellations = [_constellations(each) for each in centres]
    snapshot_of = np.repeat(np.arange(len(centres)), [len(each) for each in constellations])
    cell_of = np.concatenate([np.arange(len(each)) for each in constellations])
    tree = KDTree(np.concatenate(constellations).reshape(-1, 2 * _NEIGHBOURS), balanced_tree=False)
    matches = defaultdict(list)
    most_probes = min(_MOST_PROBES, _MOST_PROBES_A_CASE // len(centres))
    for first, own in enumerate(constellations):
        probes = np.arange(0, len(own), len(own) // most_probes + 1)
        for is_mirrored in (False, True):
            shapes = own[probes] * _MIRROR if is_mirrored else own[probes]
            _, like = tree.query(
                shapes.reshape(-1, 2 * _NEIGHBOURS),
                _CANDIDATES,
                distance_upper_bound=_SAME_CONSTELLATION_UM,
            )
            for row, column in np.argwhere(like < tree.n):
                other = like[row, column]
                if snapshot_of[other] != first:
                    matches[first, int(snapshot_of[other]), is_mirrored].append(
                        (probes[row], cell_of[other])
                    )
    return {pair: cells for pair, cells in matches.items() if len(cells) >= _FEWEST_MATCHES}


def _same_cells(first: Centres, second: Centres, matches: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each cell's index in both snapshots, if one movement brings enough of the matched cells together."""
    movement, agrees = cv2.estimateAffinePartial2D(
        first[matches[:, 0]], second[matches[:, 1]], ransacReprojThreshold=_SAME_CELL_UM
    )
    if (
        movement is None
        or agrees.sum() < _FEWEST_MATCHES
        or abs(np.hypot(*movement[0, :2]) - 1) > _MOST_STRETCH
    ):
        return np.empty((0, 2), np.intp)
    moved = first @ movement[:, :2].T + movement[:, 2]
    _, partner = KDTree(second).query(moved, distance_upper_bound=_SAME_CELL_UM)
    has_partner = np.flatnonzero(partner < len(second))
    return np.column_stack([has_partner, partner[has_partner]])
