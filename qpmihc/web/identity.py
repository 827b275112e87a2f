"""Telling that two snapshots are one: the same pixels, or the same field saved or taken again."""

import hashlib

import cv2
import numpy as np
from numpy.typing import NDArray

_SIDE = 16
_LEAST_CORRELATION, _LEAST_RELIEF = 0.9, 1.0


def fingerprint_of(pixels: NDArray[np.uint8]) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:32]


def likeness_of(pixels: NDArray[np.uint8]) -> str:
    """A thumbnail of the middle alone, in hex. All fields of one microscope share their border and their scale bar."""
    top, left = pixels.shape[0] // 4, pixels.shape[1] // 4
    middle = pixels[top : -top or None, left : -left or None, 1]
    return cv2.resize(middle, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).tobytes().hex()


def are_alike(first: str, second: str) -> bool:
    """By the steps between neighbouring pixels, which uneven light hardly changes. Flat fields are like no other."""
    steps = np.diff(np.frombuffer(bytes.fromhex(first + second), np.uint8).reshape(2, _SIDE, _SIDE).astype(float))
    steps = steps.reshape(2, -1)
    return bool(np.abs(steps).mean(axis=1).min() > _LEAST_RELIEF and np.corrcoef(steps)[0, 1] > _LEAST_CORRELATION)
