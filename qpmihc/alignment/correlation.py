"""Compare two images at every shift."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft


def blur(image: NDArray, sigma: float) -> NDArray:
    return cv2.GaussianBlur(image, (2 * round(2.5 * sigma) + 1,) * 2, sigma)


def finite(pixels: NDArray) -> NDArray[np.float32]:
    """As float32, with 0 for the NaN and infinity that unmixing can leave."""
    values = pixels.astype(np.float32)
    if pixels.dtype.kind == "f":
        values[~np.isfinite(values)] = 0
    return values


def texture(
    values: NDArray, valid: NDArray[np.bool_], coarsest: float, floor: float | None = None
) -> NDArray:
    """Detail up to a scale, with its contrast evened out so that no one edge dominates. It is 0 where not valid.

    Contrast below `floor` (by default the image's median) is left faint, so that noise is not raised with it.
    """
    weight = valid.astype(np.float32)

    def smooth(image: NDArray, sigma: float) -> NDArray:
        if valid.all():
            return blur(image, sigma)
        return blur(image * weight, sigma) / (blur(weight, sigma) + 1e-6)

    detail = (smooth(values, 0.7) - smooth(values, coarsest)) * weight
    energy = smooth(detail**2, coarsest)
    if floor is None:
        floor = max(
            float(np.sqrt(np.median(energy[valid]))), 1e-3 * float(np.abs(values).max()), 1e-12
        )
    return detail / np.sqrt(energy + np.float32(floor**2))


class Correlator:
    """Correlates one texture with others of a given shape, each over just the part where the two overlap."""

    def __init__(
        self, fixed: NDArray, valid: NDArray[np.bool_], other_shape: tuple[int, ...]
    ) -> None:
        self._shape = [
            fft.next_fast_len(own + other, True)
            for own, other in zip(fixed.shape, other_shape, strict=True)
        ]
        self._spectra = self._transform(fixed, valid)
        self.shifts = [
            (np.arange(padded) + other) % padded - other
            for padded, other in zip(self._shape, other_shape, strict=True)
        ]
        """For each row and each column of a result, where the other image's corner lies on this one."""

    def __call__(self, other: NDArray, valid: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
        """The correlation coefficient at each shift, and the number of pixels that it rests on."""
        spectra = self._transform(other, valid).conj()
        product, own, others, count = fft.irfft2(
            self._spectra[[0, 1, 2, 2]] * spectra[[0, 2, 1, 2]], self._shape
        )
        count = np.maximum(count.round(), 0)
        return product / np.sqrt(np.maximum(own, 1) * np.maximum(others, 1)), count

    def _transform(self, image: NDArray, valid: NDArray[np.bool_]) -> NDArray:
        return fft.rfft2(np.array([image, image**2, valid], np.float32), self._shape)


def vertex(before: NDArray, at: NDArray, after: NDArray) -> NDArray:
    """How far from the middle of three samples the top of their parabola lies."""
    return np.clip((before - after) / np.minimum(2 * (before - 2 * at + after), -1e-9), -0.5, 0.5)
