"""The stain vectors and background that QuPath keeps for an image."""

import re
from typing import NamedTuple

import numpy as np

Rgb = tuple[float, float, float]

_DEFAULT_VECTORS = np.array([(0.65, 0.70, 0.29), (0.27, 0.57, 0.78), (0.2159, 0.8012, 0.5581)])
"""QuPath's haematoxylin, DAB and eosin, which an image gets with its type."""


class Stains(NamedTuple):
    vectors: dict[str, Rgb]
    """Each stain's optical densities, of length 1, in QuPath's order and without the residual."""
    background: Rgb
    """The red, green and blue of bare glass, from 0 to 255."""

    @property
    def own_vectors(self) -> bool:
        """Whether the user has set any vector."""
        defaults = _DEFAULT_VECTORS / np.linalg.norm(_DEFAULT_VECTORS, axis=1, keepdims=True)
        return any(
            np.abs(defaults - vector).max(axis=1).min() > 1e-3 for vector in self.vectors.values()
        )

    @property
    def own_background(self) -> bool:
        """Whether the user has set the background."""
        return self.background != (255, 255, 255)


def parse_stains(text: str) -> Stains:
    """From QuPath's description, which looks like JSON but does not escape the stains' names."""
    stains = re.findall(r'"Stain \d" : "(.*?)", "Values \d" : "(.*?)"', text)
    (background,) = re.findall(r'"Background" : "(.*?)"', text)
    return Stains({name: _rgb(values) for name, values in stains}, _rgb(background))


def _rgb(text: str) -> Rgb:
    red, green, blue = map(float, text.split())
    return red, green, blue
