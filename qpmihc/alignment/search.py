"""Rough alignments to try, through any rotation, mirroring and scale."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.alignment.correlation import Correlator, texture
from qpmihc.alignment.density import Density
from qpmihc.alignment.transform import invert

_FEATURE_SIDE = 1024
_SWEEP_SIDE, _SWEEP_LARGEST_SIDE = 64, 400
_ANGLES = np.arange(0, 360, 6)
_UNKNOWN_SCALES = 1.13 ** np.array(sorted(range(-6, 7), key=abs))
"""Tried about the scale at which the two images cover the same area, the likeliest first."""


def candidates(fixed: Density, moving: Density) -> Iterator[NDArray]:
    """Affines from fixed to moving pixels, the cheapest to find first."""
    yield from _from_features(fixed, moving)
    if fixed.pixel_size_um and moving.pixel_size_um:
        yield from _from_sweep(fixed, moving, [fixed.pixel_size_um[0] / moving.pixel_size_um[0]])
    # A stated pixel size may be wrong, too.
    same_area = _extent(moving) / _extent(fixed)
    yield from _from_sweep(fixed, moving, same_area * _UNKNOWN_SCALES[:3])
    yield from _from_sweep(fixed, moving, same_area * _UNKNOWN_SCALES[3:])


def _extent(image: Density) -> float:
    """The side, in pixels along x, of a square of the image's area."""
    return float(np.sqrt(np.prod(np.divide(image.size, image.square(1)))))


def _reduced(image: Density, factor: float) -> tuple[NDArray, NDArray[np.bool_], NDArray]:
    """In square pixels, with the matrix from its pixels' indices to full-resolution positions."""
    x, y = image.square(factor)
    pixels, imaged = image.read_scaled(image.grid((x, y)), (x, y))
    return pixels[..., 0], imaged, np.array([[x, 0, x / 2], [0, y, y / 2], [0, 0, 1]])


def _from_features(fixed: Density, moving: Density) -> Iterator[NDArray]:
    """SIFT needs no scale and finds a part within a whole, but only between images that look alike."""
    (a, _, from_a), (b, _, from_b) = (
        _reduced(one, max(1, max(one.size) / _FEATURE_SIDE)) for one in (fixed, moving)
    )
    points_a, features_a = _features(a)
    found = []
    for mirror in (np.eye(3), np.array([[-1, 0, b.shape[1] - 1], [0, 1, 0], [0, 0, 1]])):
        points_b, features_b = _features(b[:, :: int(mirror[0, 0])])
        if min(len(points_a), len(points_b)) < 8:
            return
        likeness = features_a @ features_b.T
        best = likeness.argmax(axis=1)
        mutual = np.flatnonzero(likeness.argmax(axis=0)[best] == np.arange(len(best)))
        mutual = mutual[np.argsort(-likeness[mutual, best[mutual]])[:500]]
        if len(mutual) < 8:
            continue
        affine, inliers = cv2.estimateAffinePartial2D(
            points_a[mutual],
            points_b[best[mutual]],
            ransacReprojThreshold=max(b.shape) / 100,
            maxIters=20000,
        )
        if affine is not None and inliers.sum() >= 8 and 1 / 16 < np.hypot(*affine[0, :2]) < 16:
            found.append(
                (
                    int(inliers.sum()),
                    (from_b @ mirror @ np.vstack([affine, (0, 0, 1)]) @ np.linalg.inv(from_a))[:2],
                )
            )
    yield from (affine for _, affine in sorted(found, key=lambda one: -one[0]))


def _features(density: NDArray) -> tuple[NDArray, NDArray]:
    grey = np.clip(density * 255, 0, 255).astype(np.uint8)
    # Without its usual doubling of the image, SIFT is four times as fast and keeps to detail that both images share.
    halved = (
        cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if min(grey.shape) > 1
        else grey
    )
    points, features = cv2.SIFT.create(4000, contrastThreshold=0.01).detectAndCompute(halved, None)
    if not points:
        return np.empty((0, 2)), np.empty((0, 128))
    return 2 * np.array([point.pt for point in points]), np.sqrt(
        features / features.sum(axis=1, keepdims=True)
    )


def _from_sweep(
    fixed: Density, moving: Density, scales: list[float] | NDArray
) -> Iterator[NDArray]:
    """Correlate thumbnails at every angle, mirrored and not. A scale is in moving pixels to a fixed pixel."""
    found = []
    for scale in scales:
        if _extent(moving) <= _extent(fixed) * scale:
            found += _sweep(fixed, moving, scale)
        else:
            found += [(score, invert(affine)) for score, affine in _sweep(moving, fixed, 1 / scale)]
    yield from (affine for _, affine in sorted(found, key=lambda one: -one[0])[:3])


def _sweep(large: Density, small: Density, scale: float) -> list[tuple[float, NDArray]]:
    factor = max(_extent(small) / scale / _SWEEP_SIDE, max(large.size) / _SWEEP_LARGEST_SIDE)
    (a, a_valid, from_a), (b, b_valid, from_b) = (
        _reduced(large, factor),
        _reduced(small, factor * scale),
    )
    a, b = texture(a, a_valid, 5.0, 0.05), texture(b, b_valid, 5.0, 0.05)
    side = int(np.hypot(*b.shape)) + 1
    correlator, found = Correlator(a, a_valid, (side, side)), []
    for mirror in (1, -1):
        turns = []
        for angle in np.radians(_ANGLES):
            turn = np.eye(3)
            turn[:2, :2] = np.array(
                [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
            ) * (mirror, 1)
            turn[:2, 2] = side / 2 - turn[:2, :2] @ b.shape[::-1] / 2
            turned = [
                np.asarray(cv2.warpAffine(one, turn[:2], (side, side)))
                for one in (b, b_valid.view(np.uint8))
            ]
            coefficient, count = correlator(turned[0], turned[1] > 0)
            surface = (
                coefficient * np.sqrt(count) * (count > 0.25 * min(a_valid.sum(), b_valid.sum()))
            )
            row, column = np.unravel_index(surface.argmax(), surface.shape)
            turn[:2, 2] += correlator.shifts[1][column], correlator.shifts[0][row]
            turns.append((float(surface[row, column]), (from_b @ np.linalg.inv(from_a @ turn))[:2]))
        scores = np.array([score for score, _ in turns])
        found += [
            turns[index]
            for index in np.flatnonzero(
                (scores >= np.roll(scores, 1)) & (scores > np.roll(scores, -1))
            )
        ]
    return found
