"""What the stains look like, and which classes form nests, estimated from the pixels round the dots."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpmihc.core.classes import to_hex, to_rgb
from qpmihc.core.outlines import label_patches
from qpmihc.inference.splitting import fill_holes
from qpmihc.models.card import Stains
from qpmihc.models.stains import nearest_stain, optical_density, stain_vectors
from qpmihc.tasks.multiplex.panel import Panel
from qpmihc.training.cutouts import Cutout
from qpmihc.training.targets import nearest_dot

STAINED, FAINT = 0.3, 0.12
"""A pixel is stained from the first share of its stain's full strength, and a nest's from the second."""

_HAEMATOXYLIN = optical_density((62, 104, 151), (221, 220, 219))
_NEAR_UM = (3.5, 8.0)
_SAME_HUE = 0.975
"""The cosine between two optical densities."""
_NEST_UM2 = 600.0


def density_of(cutout: Cutout) -> NDArray[np.float32]:
    return optical_density(cutout.pixels, cutout.glass)


def estimate_stains(
    cutouts: Sequence[Cutout],
    class_names: Sequence[str],
    panel: Panel,
    before: Stains | None = None,
) -> Stains:
    """A class's colour is that of the densest pixels near its dots, and the counterstain's that of other nuclei."""
    glass = (
        np.array(to_rgb(panel.glass))
        if panel.glass
        else np.median([cutout.glass for cutout in cutouts], axis=0)
    )
    density, distance, code = map(np.concatenate, zip(*map(_by_nearest_dot, cutouts), strict=True))

    def color(of_density: NDArray) -> str:
        return to_hex(np.rint(glass * np.exp(-of_density)).clip(0, 255).astype(int).tolist())

    def estimate(index: int) -> str:
        if before and not (code == index).any():
            return before.of_classes[index]
        # A lymphocyte's stain lies at its dot, and a large cell's beyond its pale nucleus.
        rings = [
            _densest(density[(code == index) & (distance <= radius)], 0.3) for radius in _NEAR_UM
        ]
        return color(_purest(max(rings, key=np.mean)))

    of_classes = [
        panel.colors.get(name) or estimate(index) for index, name in enumerate(class_names)
    ]
    elsewhere = density[distance > _NEAR_UM[-1]]
    rivals = optical_density([to_rgb(each) for each in of_classes], glass)
    bluish = elsewhere[nearest_stain(elsewhere, np.vstack([_HAEMATOXYLIN, rivals]))[0] == 0]
    counterstain = color(
        np.median(_densest(bluish, 0.05), axis=0) if len(bluish) else _HAEMATOXYLIN
    )
    return Stains(
        of_classes=of_classes,
        counterstain=panel.counterstain or counterstain,
        glass=color(np.zeros(3)),
    )


def _by_nearest_dot(cutout: Cutout) -> tuple[NDArray, NDArray, NDArray]:
    """For the labelled pixels: their density, the µm to the nearest dot, and its class."""
    distance, dot = nearest_dot(cutout, np.ones(len(cutout.xy), bool))
    return (
        density_of(cutout)[cutout.labelled],
        distance[cutout.labelled],
        np.append(cutout.codes, -1)[dot[cutout.labelled]],
    )


def _densest(densities: NDArray, share: float) -> NDArray:
    total = densities.sum(axis=1)
    return densities[total >= np.quantile(total, 1 - share)]


def _purest(densities: NDArray) -> NDArray:
    """The median of the half that is least like haematoxylin, which lies under any stain over a nucleus.

    A grey or black stain is left as it is, since that half would be its brown fringe.
    """
    directions = densities / np.linalg.norm(densities, axis=1, keepdims=True).clip(1e-3)
    likeness = directions @ _HAEMATOXYLIN
    is_grey = np.median(directions.sum(axis=1)) / np.sqrt(3) > _SAME_HUE
    return np.median(densities if is_grey else densities[likeness <= np.median(likeness)], axis=0)


def stained(density: NDArray, stains: Stains, least: ArrayLike = STAINED) -> NDArray[np.intp]:
    """The code of the class whose stain each density shows, or −1. `least` is one amount, or one for each stain."""
    vectors = stain_vectors(stains)
    nearest, amount = nearest_stain(density, vectors)
    shows = amount >= np.broadcast_to(least, len(vectors))[nearest]
    return np.where(shows & (nearest < len(stains.of_classes)), nearest, -1)


def faintest(stains: Stains) -> NDArray[np.float64]:
    """The least amount of each stain that can be told from unstained tissue.

    That tissue is itself faintly grey and blue, so a stain of either hue must be stronger to show.
    """
    vectors = stain_vectors(stains)
    hues = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-3)
    likeness = np.maximum(hues.sum(axis=1) / np.sqrt(3), hues @ hues[-1])
    return np.where(likeness > _SAME_HUE, STAINED, FAINT)


def closed(mask: NDArray[np.bool_], pixel_size_um: float, gap_um: float = 2.0) -> NDArray[np.bool_]:
    """A stain's mask with the gaps between its grains and the nuclei within it filled."""
    disc = cv2.getStructuringElement(
        cv2.MORPH_ELLIPSE, (2 * round(gap_um / 2 / pixel_size_um) + 1,) * 2
    )
    return fill_holes(
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, disc) > 0, pixel_size_um
    )


def nest_shares(cutouts: Sequence[Cutout], stains: Stains) -> NDArray[np.float64]:
    """For each class, the share of its dots that lie on patches of its stain far larger than any cell."""
    on_nests, dots = np.zeros((2, len(stains.of_classes)))
    for cutout in cutouts:
        shown = stained(density_of(cutout), stains, faintest(stains))
        x, y = cutout.xy.astype(int).T
        for code in np.unique(cutout.codes[cutout.codes >= 0]):
            patches = label_patches(closed(shown == code, cutout.pixel_size_um))
            under = patches[y, x][cutout.codes == code]
            areas_um2 = np.bincount(patches.ravel())[under] * cutout.pixel_size_um**2
            on_nests[code] += np.count_nonzero((areas_um2 > _NEST_UM2) & (under > 0))
            dots[code] += len(under)
    return on_nests / dots.clip(1)
