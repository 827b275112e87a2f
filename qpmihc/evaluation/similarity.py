"""How alike two sets of channels are, pooled over any number of images."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

SCORES = ("Pearson", "SSIM", "PSNR", "Dice")
SSIM_WINDOW = 7
RELIABLE_PEARSON = 0.5
"""Below this, a prediction explains under a quarter of a channel's variance."""


def with_constant(pixels: NDArray) -> NDArray:
    """8-bit RGB from 0 to 1, and a fourth channel of ones."""
    return np.concatenate([pixels / np.float32(255), np.ones_like(pixels[..., :1])], axis=-1)


def color_regression(pixels: NDArray, weights: ArrayLike) -> NDArray:
    """The baseline of a virtual stain: each channel as a weighted sum of a pixel's own colours."""
    return (with_constant(pixels) @ np.asarray(weights, np.float32).T).clip(0, 1)


def similarity_sums(
    real: NDArray, predicted: NDArray, thresholds: ArrayLike, valid: NDArray[np.bool_] | None = None
) -> NDArray[np.float64]:
    """(channels, 10) sums that add over images, from two (height, width, channels) arrays on a scale of 0 to 1.

    Only `valid` pixels count. Dice compares the pixels above each channel's threshold.
    """
    valid = np.ones(real.shape[:2], bool) if valid is None else valid
    square = np.ones((SSIM_WINDOW, SSIM_WINDOW), np.uint8)
    whole_window = (
        cv2.erode(valid.view(np.uint8), square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        > 0
    )
    rows = []
    for channel, threshold in enumerate(np.broadcast_to(thresholds, real.shape[2])):
        one, other = (
            real[..., channel].astype(np.float64),
            predicted[..., channel].astype(np.float64),
        )
        local = _ssim_map(one, other)[whole_window]
        a, b = one[valid], other[valid]
        in_a, in_b = a > threshold, b > threshold
        masks = 2 * np.count_nonzero(in_a & in_b), np.count_nonzero(in_a) + np.count_nonzero(in_b)
        rows.append(
            [len(a), a.sum(), b.sum(), a @ a, b @ b, a @ b, local.sum(), len(local), *masks]
        )
    return np.array(rows)


def _ssim_map(a: NDArray, b: NDArray) -> NDArray:
    from skimage.metrics import structural_similarity

    if min(a.shape) < SSIM_WINDOW:
        return np.zeros_like(a)
    return structural_similarity(a, b, win_size=SSIM_WINDOW, data_range=1, full=True)[1]


def similarity_scores(sums: NDArray) -> NDArray[np.float64]:
    """(..., 4): the `SCORES`, with PSNR in dB. Pearson is NaN for a flat channel, and Dice for two empty masks."""
    n, a, b, aa, bb, ab, ssim, windows, shared, masked = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        spreads = np.array([aa - a * a / n, bb - b * b / n])
        pearson = (ab - a * b / n) / np.sqrt(np.where(spreads > 1e-10 * n, spreads, np.nan).prod(0))
        psnr = -10 * np.log10(np.maximum(aa + bb - 2 * ab, 0) / n)
        return np.stack([pearson, ssim / windows, psnr, shared / masked], -1)
