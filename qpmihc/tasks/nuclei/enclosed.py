"""Nuclei that show only as pale holes in a membrane stain.

In a sheet of strongly stained cells a nucleus is lighter than all that is round it, and the network misses many.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpmihc.slides.staining import Staining
from qpmihc.tasks.nuclei.measurements import Densities
from qpmihc.tasks.nuclei.stars import HEADINGS, RAYS

_DEPTH = 0.2
"""How much more DAB than a hole's middle there must be in every direction."""
_LEAST_HAEMATOXYLIN = 0.1
"""A gap between cells has less."""
_RADII_UM, _REACH_UM = (1.5, 5.5), 8.0


def enclosed_nuclei(
    pixels: NDArray, staining: Staining, pixel_um: float, known: NDArray, known_radii: NDArray
) -> tuple[NDArray, NDArray]:
    """The centres and radii, in pixels, of the holes that are none of the `known` nuclei."""
    centres, floors = _palest_places(pixels, staining, pixel_um)
    if len(known) and len(centres):
        apart, nearest = KDTree(known).query(centres)
        is_new = apart > np.maximum(
            0.8 * known_radii[nearest].mean(axis=1), 2 * _RADII_UM[0] / pixel_um
        )
        centres, floors = centres[is_new], floors[is_new]
    if not len(centres):
        return centres, np.empty((0, RAYS))

    steps = np.arange(1, _REACH_UM / pixel_um + 1)
    x, y = np.moveaxis(centres[:, None, None] + HEADINGS[:, None] * steps[:, None], -1, 0).astype(
        int
    )
    along_rays = pixels[y.clip(0, pixels.shape[0] - 1), x.clip(0, pixels.shape[1] - 1)]
    rise = Densities(*staining.unmixed(along_rays)).dab - floors[:, None, None]
    tops = rise.max(axis=2)
    half_way_up = np.minimum(tops, np.median(tops, axis=1, keepdims=True)) / 2
    radii = steps[(rise >= half_way_up[..., None]).argmax(axis=2)] - 0.5
    typical = np.median(radii, axis=1)
    kept = (
        (tops.min(axis=1) > _DEPTH)
        & (_RADII_UM[0] <= typical * pixel_um)
        & (typical * pixel_um <= _RADII_UM[1])
    )
    centres, radii, typical = centres[kept], radii[kept], typical[kept, None]

    first, second = (
        KDTree(centres).query_pairs(2 * _RADII_UM[1] / pixel_um, output_type="ndarray").T
    )
    repeats = second[
        np.hypot(*(centres[first] - centres[second]).T)
        < (typical[first] + typical[second])[:, 0] * 0.75
    ]
    return np.delete(centres, repeats, axis=0), np.delete(
        radii.clip(0.6 * typical, 1.4 * typical), repeats, axis=0
    )


def _palest_places(pixels: NDArray, staining: Staining, pixel_um: float) -> tuple[NDArray, NDArray]:
    """The places with haematoxylin where DAB is least and far more lies near, and their DAB."""
    halved = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    haematoxylin, dab = (
        cv2.GaussianBlur(each, (0, 0), 0.4 / pixel_um) for each in staining.unmixed(halved)[:2]
    )
    near, far = (
        np.ones((2 * round(radius_um / 2 / pixel_um) + 1,) * 2) for radius_um in (2, _RADII_UM[1])
    )
    is_palest = (dab <= cv2.erode(dab, near)) & (cv2.dilate(dab, far) > dab + _DEPTH)
    wanted = is_palest & (haematoxylin > _LEAST_HAEMATOXYLIN)
    middles = cv2.connectedComponentsWithStats(wanted.view(np.uint8))[3][
        1:
    ]  # a flat floor is one place
    x, y = np.floor(middles + 0.5).astype(int).T
    return 2 * (middles + 0.5), dab[y, x]
