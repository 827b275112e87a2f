"""Stains as directions in optical density, where their amounts add (the Beer-Lambert law)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpmihc.core.classes import to_rgb
from qpmihc.models.card import ModelCard, Stains

COUNTERSTAIN, BACKGROUND = "Haematoxylin", "Background"


def optical_density(rgb: ArrayLike, light: ArrayLike = 255) -> NDArray[np.float32]:
    return np.log((np.asarray(light, np.float32) + 1) / (np.asarray(rgb, np.float32) + 1))


def stain_names(card: ModelCard) -> list[str]:
    """One name for each concentration map, and so for each row of `stain_colors`."""
    return [*card.class_names, COUNTERSTAIN, BACKGROUND]


def stain_colors(stains: Stains) -> NDArray:
    return np.array(
        [to_rgb(color) for color in (*stains.of_classes, stains.counterstain, stains.glass)]
    )


def stain_vectors(stains: Stains) -> NDArray[np.float32]:
    """The optical density, over glass, of each class's stain and then of the counterstain."""
    colors = stain_colors(stains)
    return optical_density(colors[:-1], colors[-1])


def nearest_stain(
    density: NDArray, vectors: NDArray
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For (..., 3) densities, the stain of the most similar hue, and its amount, where its own colour is 1."""
    lengths = np.linalg.norm(vectors, axis=1).clip(1e-3)
    along = density @ (vectors / lengths[:, None]).T
    nearest = along.argmax(axis=-1)
    return nearest, np.take_along_axis(along, nearest[..., None], -1)[..., 0] / lengths[nearest]
