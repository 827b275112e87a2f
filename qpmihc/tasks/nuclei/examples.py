"""What the nucleus network should output over a labelled area, from outlines, from dots, or from both."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from qpmihc.core.geometry import Shapes
from qpmihc.evaluation.matching import UNDECIDED
from qpmihc.tasks.nuclei.restain import Exposure, exposure_of
from qpmihc.training.cutouts import Cutout
from qpmihc.training.targets import UNKNOWN

HEAT_KNOWN, COVER_KNOWN, OFFSET_KNOWN = 1, 2, 4
GAP_LEVELS = 8
"""Steps of the stored gap in a pixel."""

# In pixels. A dot is taken for a round nucleus of a usual size, of which only the core is sure.
_DOT_VARIANCE, _DOT_CORE, _DOT_REACH, _UNDECIDED_REACH = 14.0, 3, 16, 9
_SUBPIXELS = 3


class NucleusExample(NamedTuple):
    cutout: Cutout
    pixels: NDArray[np.uint8]
    """The part of the cutout that lies on the image. All else here is in its frame."""
    maps: NDArray[np.uint8]
    """Cover and heat, up to 255, and the gap to the nearest nucleus."""
    known: NDArray[np.uint8]
    """The sum of `HEAT_KNOWN`, `COVER_KNOWN` and `OFFSET_KNOWN`, for those that hold."""
    owner: NDArray[np.int32]
    """The index of the nearest nucleus."""
    centres: NDArray[np.float32]
    weights: NDArray[np.float32]
    """Of each nucleus's offsets, so that small ones count as much as large ones."""
    labels: NDArray[np.uint8]
    """The code of each nucleus's class, or `UNKNOWN`."""
    exposure: Exposure
    is_outlined: bool
    """Whether most nuclei have an outline, so that stains can be drawn in and round them."""


def nucleus_example(cutout: Cutout, outlines: Shapes) -> NucleusExample:
    """Each of the cutout's dots is a nucleus. `outlines` holds its outline in the cutout's pixels, or None."""
    rows, columns = _on_image(cutout)
    pixels, labelled = (
        np.ascontiguousarray(cutout.pixels[rows, columns]),
        cutout.labelled[rows, columns],
    )
    corner = np.array([columns.start, rows.start])
    outlines = shapely.transform(outlines, lambda xy: xy - corner)
    cover, labels, centres, spreads = _drawn(outlines, cutout.xy - corner, labelled.shape)
    gap, nearest = distance_transform_edt(labels < 0, return_indices=True)
    owner, has_outline = labels[tuple(nearest)], np.append(shapely.is_geometry(outlines), True)
    codes = np.append(cutout.codes, 0)

    is_dot, decided = (
        ~has_outline[owner],
        labelled & ~((codes[owner] == UNDECIDED) & (gap < _UNDECIDED_REACH)),
    )
    cover[is_dot & (gap <= _DOT_CORE)] = 1
    known = decided * (
        HEAT_KNOWN
        + COVER_KNOWN * (~is_dot | (gap < _DOT_CORE) | (gap > _DOT_REACH))
        + OFFSET_KNOWN * (gap <= np.where(is_dot, _DOT_CORE, 1))
    )
    maps = np.dstack([255 * cover, 255 * _heat(owner, centres, spreads), GAP_LEVELS * gap])
    radii = 2 * np.linalg.det(spreads).clip(1) ** 0.25
    weights = (7 / radii.clip(4)) ** 1.5 * np.where(has_outline, 1, 0.5)
    return NucleusExample(
        cutout,
        pixels,
        maps.round().clip(0, 255).astype(np.uint8),
        known.astype(np.uint8),
        owner,
        centres.astype(np.float32),
        weights.astype(np.float32),
        np.where(codes == UNDECIDED, UNKNOWN, codes).astype(np.uint8),
        exposure_of(pixels[::2, ::2].reshape(-1, 3), pixels[cover > 0.5]),
        bool(has_outline.mean() > 0.5),
    )


def _on_image(cutout: Cutout) -> tuple[slice, slice]:
    slide = cutout.image.slide
    left, top = cutout.corner
    width, height = (
        np.ceil(np.divide(slide.size, slide.downsample(cutout.pixel_size_um))).astype(int).tolist()
    )
    return slice(max(0, -top), height - top), slice(max(0, -left), width - left)


def _drawn(
    outlines: Shapes, dots: NDArray, shape: tuple[int, ...]
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Each pixel's cover and nucleus (or −1), and each nucleus's centre and covariance.

    One more nucleus lies far away, so that a pixel always has a nearest, even where there is none.
    """
    cover, labels = np.zeros(shape, np.float32), np.full(shape, -1, np.int32)
    centres = np.vstack([dots, [-1e3, -1e3]])
    spreads = np.tile(_DOT_VARIANCE * np.eye(2), (len(centres), 1, 1))
    last_pixel = np.array(shape[::-1]) - 1
    shapely.prepare(outlines)
    # Large first, so that a small nucleus that lies on a large one stays whole.
    for index in np.argsort(-np.nan_to_num(shapely.area(outlines)), kind="stable"):
        x, y = np.clip(dots[index], 0, last_pixel).astype(int)
        labels[y, x] = index
        if outlines[index] is None:
            continue
        (left, top), (right, bottom) = np.clip(
            np.reshape(outlines[index].bounds, (2, 2)), 0, last_pixel
        ).astype(int)
        xs, ys = np.meshgrid(_subpixels(left, right), _subpixels(top, bottom))
        inside = shapely.contains_xy(outlines[index], xs, ys)
        share = inside.reshape(bottom - top + 1, _SUBPIXELS, -1, _SUBPIXELS).mean(axis=(1, 3))
        box = np.s_[top : bottom + 1, left : right + 1]
        cover[box] += share
        labels[box][share >= 0.5] = index
        if inside.sum() > 1:
            spreads[index] = np.cov(xs[inside], ys[inside])
    return cover, labels, centres, spreads


def _subpixels(first: int, last: int) -> NDArray:
    return (np.arange(first * _SUBPIXELS, (last + 1) * _SUBPIXELS) + 0.5) / _SUBPIXELS


def _heat(owner: NDArray, centres: NDArray, spreads: NDArray) -> NDArray:
    """A Gaussian in each nucleus's own shape, since the centre of a long or large one is less certain."""
    precision = np.linalg.inv(0.7 * spreads + 1.5 * np.eye(2))
    rows, columns = np.indices(owner.shape) + 0.5
    dx, dy = columns - centres[owner, 0], rows - centres[owner, 1]
    squared = (
        precision[owner, 0, 0] * dx**2
        + 2 * precision[owner, 0, 1] * dx * dy
        + precision[owner, 1, 1] * dy**2
    )
    return np.exp(-0.5 * squared)
