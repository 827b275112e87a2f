"""From a rough alignment to a close one, coarse to fine, for as long as the two images have detail in common."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from qpmihc.alignment.blocks import Matches, match_blocks
from qpmihc.alignment.correlation import blur, texture
from qpmihc.alignment.density import Density
from qpmihc.alignment.transform import Transform, fit_affine, nodes
from qpmihc.alignment.warp import Warped
from qpmihc.core.progress import progress

ENOUGH_EVIDENCE, PLAIN_EVIDENCE = 0.5, 2.0

_FIRST_SIDE, _FLOW_SIDE, _LARGEST_SIDE = 120, 512, 12_000
_FINEST_UM = 0.42
# Of Matches.coherence.
_CHANCE, _USABLE, _GOOD = 0.04, 0.1, 0.45
_PLIABLE_PX = 7.0
"""About the shortest length over which the plate bends."""


class Rough(NamedTuple):
    transform: Transform
    factors: list[float]
    """The downsamples of the fixed image to work at, coarsest first."""
    coherences: list[float]
    """At each downsample so far, before anything was fitted to it."""
    evidence: float
    """That the two show the same tissue: coherence above chance, by the root of the number of blocks."""


def try_out(fixed: Density, moving: Density, transform: Transform) -> Rough:
    """Fit an affine at the two coarsest scales."""
    factors, first_seen = _factors(fixed, moving, transform), []
    for factor, turns in zip(factors, (3, 1), strict=False):
        for turn in range(turns):
            matches = match_blocks(fixed, moving, transform, factor)
            if turn == 0:
                first_seen.append(matches)
            transform = _with_affine(transform, matches)
    coherences, counts = (
        [one.coherence for one in first_seen],
        [one.independent for one in first_seen],
    )
    evidence = np.subtract(coherences, _CHANCE) @ counts / np.sqrt(max(sum(counts), 30))
    return Rough(transform, factors, coherences, float(evidence))


def refine(fixed: Density, moving: Density, rough: Rough) -> tuple[Transform, float]:
    """Add the smooth displacement. Returns the finest downsample at which the images match well, too."""
    transform, factors, coherences = rough.transform, rough.factors, list(rough.coherences)
    megapixels = [float(np.prod(fixed.size)) / factor**2 / 1e6 for factor in factors]
    with progress("Aligning", sum(megapixels[1:]), "megapixels") as advance:
        for index, factor in enumerate(factors[1:], 1):
            matches = match_blocks(fixed, moving, transform, factor)
            if index > 1:
                coherences.append(matches.coherence)
            if index == 1 or coherences[-1] > _USABLE:
                transform = _with_displacement(transform, matches)
                if megapixels[index] < 4:
                    transform = _with_displacement(
                        transform, match_blocks(fixed, moving, transform, factor)
                    )
            elif coherences[-2] <= _USABLE:
                break
            advance(megapixels[index])
    good = min(
        factor
        for factor, own in zip(factors, coherences, strict=False)
        if own >= min(_GOOD, max(coherences))
    )
    flow_factor = max(factors[-1], 2.0 ** round(np.log2(max(fixed.size) / _FLOW_SIDE)))
    if good > factors[-1] and flow_factor <= good:
        transform = _with_flow(transform, fixed, moving, flow_factor)
    return transform, good


def _factors(fixed: Density, moving: Density, transform: Transform) -> list[float]:
    """From a downsample at which the smaller image is a thumbnail, to the finest that is of use."""
    scale = np.sqrt(abs(np.linalg.det(transform.affine[:, :2]))) + 1e-9
    extent = min(np.sqrt(np.prod(fixed.size)), np.sqrt(np.prod(moving.size)) / scale)
    finest = max(
        1,
        0.7 / scale,
        max(fixed.size) / _LARGEST_SIDE,
        _FINEST_UM / (fixed.pixel_size_um or (1,))[0],
    )
    last = int(np.ceil(np.log2(finest)))
    return [
        2.0**power
        for power in range(max(last + 1, round(np.log2(extent / _FIRST_SIDE))), last - 1, -1)
    ]


def _with_affine(transform: Transform, matches: Matches) -> Transform:
    used = matches.trust > 0
    if used.sum() < 6:
        return transform
    places, shifts, trust = matches.nodes[used], matches.shifts[used], matches.trust[used]
    centre, spread = places.mean(axis=0), np.ptp(places, axis=0).max() + 1
    design = np.column_stack([(places - centre) / spread, np.ones(len(places))])
    weights = trust
    for tolerance in np.geomspace(6, 1.5, 8):
        # The slight ridge keeps the fit still where the blocks lie along a line, as in a needle biopsy.
        fit = np.linalg.solve(
            design.T * weights @ design + 1e-3 * weights.sum() * np.eye(3),
            design.T * weights @ shifts,
        )
        weights = trust * _robust(design @ fit - shifts, tolerance)
    corners = centre + spread * np.array([(0, 0), (1, 0), (0, 1)])
    moved = corners + np.array([(0, 0, 1), (1, 0, 1), (0, 1, 1)]) @ fit * matches.downsample
    return Transform(fit_affine(corners, transform.to_moving(moved)))


def _with_displacement(transform: Transform, matches: Matches) -> Transform:
    """Follow the matches as a thin plate would, letting go of those that disagree with their neighbours."""
    rows, columns = matches.trust.shape
    trust, shifts = np.nan_to_num(matches.trust).ravel(), matches.shifts.reshape(-1, 2)
    stiffness = _bending(rows, columns) * (_PLIABLE_PX / matches.step) ** 2
    weights = trust
    for tolerance, stiffer in ((3, 30), (2, 8), (1.5, 2), (1.5, 1)):
        system = stiffness * stiffer + sparse.diags_array(weights + 0.003)
        fit = splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(
            weights[:, None] * shifts
        )
        weights = trust * _robust(fit - shifts, tolerance)
    return transform.then_moved(fit.reshape(rows, columns, 2) * matches.downsample, matches.spacing)


def _with_flow(transform: Transform, fixed: Density, moving: Density, factor: float) -> Transform:
    """Pull every edge towards its counterpart (the demons method, with Lucas and Kanade's pooling of gradients).

    Sections cut far apart share vessels and ducts, though too little texture for blocks to match.
    """
    downsample = fixed.square(factor)
    grid = fixed.grid(downsample)
    images = [
        one.read_scaled(grid, downsample)
        for one in (fixed, Warped(moving, transform, fixed.size, None))
    ]
    both = images[0].imaged & images[1].imaged
    places = nodes(both.shape, (1, 1)).astype(np.float32)
    flow = np.zeros_like(places)
    for scale in (2.0, 1.0):
        a, b = (
            texture(blur(np.sqrt(np.maximum(one.pixels[..., 0], 0)), scale), both, 6 * scale, 0.1)
            for one in images
        )
        for _ in range(20):
            moved = cv2.remap(b, places + flow, None, cv2.INTER_LINEAR)
            slopes = np.dstack(np.gradient((a + moved) / 2)[::-1])
            energy = blur(slopes[..., 0] ** 2 + slopes[..., 1] ** 2, 4 * scale)
            pull = (
                blur((a - moved)[..., None] * slopes, 4 * scale)
                / (energy + 0.3 * energy.mean() + 1e-9)[..., None]
            )
            flow = blur(flow + pull.clip(-1, 1), scale)
    return transform.then_moved(flow[::4, ::4] * downsample, (4 * downsample[0], 4 * downsample[1]))


def _robust(misses: NDArray, tolerance: float) -> NDArray:
    return 1 / (1 + (misses**2).sum(axis=1) / tolerance**2) ** 2


def _bending(rows: int, columns: int) -> sparse.csr_array:
    def difference(count: int, order: int) -> sparse.csr_array:
        return sparse.csr_array(np.diff(np.eye(count), order, axis=0))

    terms = [
        sparse.kron(difference(rows, order), difference(columns, 2 - order))
        for order in (0, 1, 1, 2)
    ]
    return sum(term.T @ term for term in terms)
