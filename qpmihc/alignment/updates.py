"""Three ways to move a transform closer to what the images show."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from qpmihc.alignment.blocks import Matches
from qpmihc.alignment.correlation import blur, texture
from qpmihc.alignment.density import Density
from qpmihc.alignment.transform import Transform, fit_affine, nodes
from qpmihc.alignment.warp import Warped

_PLIABLE_PX = 7.0
"""About the shortest length over which the plate bends."""


def with_affine(transform: Transform, matches: Matches) -> Transform:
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
            design.T * weights @ design + 1e-3 * weights.sum() * np.eye(3), design.T * weights @ shifts
        )
        weights = trust * _robust(design @ fit - shifts, tolerance)
    corners = centre + spread * np.array([(0, 0), (1, 0), (0, 1)])
    moved = corners + np.array([(0, 0, 1), (1, 0, 1), (0, 1, 1)]) @ fit * matches.downsample
    return Transform(fit_affine(corners, transform.to_moving(moved)))


def with_displacement(transform: Transform, matches: Matches) -> Transform:
    """Follow the matches as a thin plate would, letting go of those that disagree with their neighbours."""
    rows, columns = matches.trust.shape
    trust, shifts = np.nan_to_num(matches.trust).ravel(), matches.shifts.reshape(-1, 2)
    stiffness = _bending(rows, columns) * (_PLIABLE_PX / matches.step) ** 2
    weights = trust
    for tolerance, stiffer in ((3, 30), (2, 8), (1.5, 2), (1.5, 1)):
        system = stiffness * stiffer + sparse.diags_array(weights + 0.003)
        fit = splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(weights[:, None] * shifts)
        weights = trust * _robust(fit - shifts, tolerance)
    return transform.then_moved(fit.reshape(rows, columns, 2) * matches.downsample, matches.spacing)


def with_flow(transform: Transform, fixed: Density, moving: Density, factor: float) -> Transform:
    """Pull every edge towards its counterpart (the demons method, with Lucas and Kanade's pooling of gradients).

    Sections cut far apart share vessels and ducts, though too little texture for blocks to match.
    """
    downsample = fixed.square(factor)
    grid = fixed.grid(downsample)
    images = [one.read_scaled(grid, downsample) for one in (fixed, Warped(moving, transform, fixed.size, None))]
    both = images[0].imaged & images[1].imaged
    places = nodes(both.shape, (1, 1)).astype(np.float32)
    flow = np.zeros_like(places)
    for scale in (2.0, 1.0):
        a, b = (
            texture(blur(np.sqrt(np.maximum(one.pixels[..., 0], 0)), scale), both, 6 * scale, 0.1) for one in images
        )
        for _ in range(20):
            moved = cv2.remap(b, places + flow, None, cv2.INTER_LINEAR)
            slopes = np.dstack(np.gradient((a + moved) / 2)[::-1])
            energy = blur(slopes[..., 0] ** 2 + slopes[..., 1] ** 2, 4 * scale)
            pull = blur((a - moved)[..., None] * slopes, 4 * scale) / (energy + 0.3 * energy.mean() + 1e-9)[..., None]
            flow = blur(flow + pull.clip(-1, 1), scale)
    return transform.then_moved(flow[::4, ::4] * downsample, (4 * downsample[0], 4 * downsample[1]))


def _robust(misses: NDArray, tolerance: float) -> NDArray:
    return 1 / (1 + (misses**2).sum(axis=1) / tolerance**2) ** 2


def _bending(rows: int, columns: int) -> sparse.csr_array:
    def difference(count: int, order: int) -> sparse.csr_array:
        return sparse.csr_array(np.diff(np.eye(count), order, axis=0))

    terms = [sparse.kron(difference(rows, order), difference(columns, 2 - order)) for order in (0, 1, 1, 2)]
    return sum(term.T @ term for term in terms)
