"""From a rough alignment to a close one, coarse to fine, for as long as the two images have detail in common."""

from typing import NamedTuple

import numpy as np

from qpmihc.alignment.blocks import match_blocks
from qpmihc.alignment.density import Density
from qpmihc.alignment.transform import Transform
from qpmihc.alignment.updates import with_affine, with_displacement, with_flow
from qpmihc.core.progress import progress

ENOUGH_EVIDENCE, PLAIN_EVIDENCE = 0.5, 2.0

_FIRST_SIDE, _FLOW_SIDE, _LARGEST_SIDE = 120, 512, 12_000
_FINEST_UM = 0.42
# Of Matches.coherence.
_CHANCE, _USABLE, _GOOD = 0.04, 0.1, 0.45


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
            first_seen += [] if turn else [matches]
            transform = with_affine(transform, matches)
    coherences, counts = [one.coherence for one in first_seen], [one.independent for one in first_seen]
    evidence = np.subtract(coherences, _CHANCE) @ counts / np.sqrt(max(sum(counts), 30))
    return Rough(transform, factors, coherences, float(evidence))


def refine(fixed: Density, moving: Density, rough: Rough) -> tuple[Transform, float]:
    """Add the smooth displacement. Returns the finest downsample at which the images match well, too."""
    transform, factors, coherences = rough.transform, rough.factors, list(rough.coherences)
    megapixels = [float(np.prod(fixed.size)) / factor**2 / 1e6 for factor in factors]
    with progress("Aligning", sum(megapixels[1:]), "megapixels") as advance:
        for index, factor in enumerate(factors[1:], 1):
            matches = match_blocks(fixed, moving, transform, factor)
            coherences += [matches.coherence] if index > 1 else []
            if index == 1 or coherences[-1] > _USABLE:
                transform = with_displacement(transform, matches)
                if megapixels[index] < 4:
                    transform = with_displacement(transform, match_blocks(fixed, moving, transform, factor))
            elif coherences[-2] <= _USABLE:
                break
            advance(megapixels[index])
    good = min(factor for factor, own in zip(factors, coherences, strict=False) if own >= min(_GOOD, max(coherences)))
    flow_factor = max(factors[-1], 2.0 ** round(np.log2(max(fixed.size) / _FLOW_SIDE)))
    if good > factors[-1] and flow_factor <= good:
        transform = with_flow(transform, fixed, moving, flow_factor)
    return transform, good


def _factors(fixed: Density, moving: Density, transform: Transform) -> list[float]:
    """From a downsample at which the smaller image is a thumbnail, to the finest that is of use."""
    scale = np.sqrt(abs(np.linalg.det(transform.affine[:, :2]))) + 1e-9
    extent = min(np.sqrt(np.prod(fixed.size)), np.sqrt(np.prod(moving.size)) / scale)
    finest = max(1, 0.7 / scale, max(fixed.size) / _LARGEST_SIDE, _FINEST_UM / (fixed.pixel_size_um or (1,))[0])
    last = int(np.ceil(np.log2(finest)))
    return [2.0**power for power in range(max(last + 1, round(np.log2(extent / _FIRST_SIDE))), last - 1, -1)]
