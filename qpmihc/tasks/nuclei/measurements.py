"""Each cell's shape, and its haematoxylin and DAB, under the kind of names that QuPath gives them.

The stains are read along each cell's rays, and each reading is weighted by the area that it stands for.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.core.scoring import MEMBRANE_SCORE, NUCLEAR_SCORE
from qpmihc.slides.staining import Staining
from qpmihc.tasks.nuclei.stars import HEADINGS, RAYS, extents, opposite

Measurements = dict[str, NDArray]

_INTENSITIES = (
    *(
        f"{part}: {stain} OD mean"
        for part in ("Nucleus", "Cytoplasm", "Membrane")
        for stain in ("Hematoxylin", "DAB")
    ),
    NUCLEAR_SCORE,
    MEMBRANE_SCORE,
)
_CELLS_AT_ONCE = 256
"""Their readings stay in the processor's cache."""
_HEADINGS = HEADINGS.astype(np.float32)
_NUCLEUS_RINGS = np.sqrt(np.linspace(0, 1, 5, dtype=np.float32))
"""From the centre to the outline, of equal areas."""
_CYTOPLASM_RINGS = np.linspace(0, 1, 9, dtype=np.float32)
"""From the nucleus to the cell's outline, about a pixel apart."""
_RAYS_LEFT_OUT = RAYS // 4
"""The membrane's score is the DAB that all the other rays reach. Positive neighbours stain only a cell's sides."""

# The most DAB that a unit of each of these can feign, with the vectors fixed. The membrane's darkest points are
# sought out, and so feign more.
_FEIGNED_BY_HAEMATOXYLIN, _FEIGNED_AT_MEMBRANE, _FEIGNED_BY_PINK = 0.35, 0.5, 4.0


class Densities(NamedTuple):
    haematoxylin: NDArray
    dab: NDArray
    pink: NDArray
    """What neither stain explains."""


def names() -> list[str]:
    """Of every measurement that a cell has."""
    none = np.empty((0, RAYS))
    return ["Confidence", *shapes(none, none), *_INTENSITIES]


def shapes(nuclei_um: NDArray, cells_um: NDArray) -> Measurements:
    """From the radii of nuclei and of their cells."""
    nucleus_area, cell_area, perimeter = _area(nuclei_um), _area(cells_um), _perimeter(nuclei_um)
    reach = extents(nuclei_um)
    widths = reach + opposite(reach)
    return {
        "Nucleus: Area µm^2": nucleus_area,
        "Nucleus: Perimeter µm": perimeter,
        "Nucleus: Circularity": 4 * np.pi * nucleus_area / perimeter**2,
        "Nucleus: Max diameter µm": widths.max(axis=1),
        "Nucleus: Min diameter µm": widths.min(axis=1),
        "Cell: Area µm^2": cell_area,
        "Nucleus/Cell area ratio": nucleus_area / cell_area,
    }


def intensities(
    pixels: NDArray, staining: Staining, centres: NDArray, nuclei: NDArray, cells: NDArray
) -> Measurements:
    """Mean optical densities, and the two scores. `nuclei` and `cells` are radii in pixels.

    The cytoplasm is the cell without its nucleus. The membrane is the point of most DAB on each ray through the
    cytoplasm, since an expanded outline seldom lies on the real one.
    """
    measured = np.empty((len(centres), len(_INTENSITIES)))
    for start in range(0, len(centres), _CELLS_AT_ONCE):
        some = slice(start, start + _CELLS_AT_ONCE)
        batch = (each[some].astype(np.float32) for each in (centres, nuclei, cells))
        measured[some] = np.column_stack(_intensities(pixels, staining, *batch))
    return dict(zip(_INTENSITIES, measured.T, strict=True))


def _intensities(
    pixels: NDArray, staining: Staining, centres: NDArray, inner: NDArray, outer: NDArray
) -> list[NDArray]:
    in_nucleus, nucleus_areas = _readings(
        pixels, staining, centres, inner * _NUCLEUS_RINGS[:, None, None]
    )
    rings = inner + (outer - inner) * _CYTOPLASM_RINGS[:, None, None]
    in_cytoplasm, cytoplasm_areas = _readings(pixels, staining, centres, rings)
    on_membrane = _brownest(in_cytoplasm)
    # A small cell has next to no cytoplasm, and its membrane is often taken for the rim of its nucleus.
    with_rim = _brownest(np.stack([on_membrane, in_nucleus[:, -2], in_nucleus[:, -1]], axis=1))

    nucleus, cytoplasm = _mean(in_nucleus, nucleus_areas), _mean(in_cytoplasm, cytoplasm_areas)
    membrane, ring = Densities(*on_membrane.mean(axis=2)), Densities(*with_rim.mean(axis=2))
    most_of_ring = np.sort(Densities(*with_rim).dab, axis=1)[:, _RAYS_LEFT_OUT].clip(min=0)
    return [
        *(
            stain
            for part in (nucleus, cytoplasm, membrane)
            for stain in (part.haematoxylin, part.dab)
        ),
        np.where(_is_brown(nucleus, cytoplasm, _FEIGNED_BY_HAEMATOXYLIN), nucleus.dab, 0),
        np.where(_is_brown(ring, cytoplasm, _FEIGNED_AT_MEMBRANE), most_of_ring, 0),
    ]


def _brownest(readings: NDArray) -> NDArray:
    """From (3, rings, cells, rays), the reading with most DAB on each ray."""
    ring = Densities(*readings).dab.argmax(axis=0)
    return np.take_along_axis(readings, ring[None, None], axis=1)[:, 0]


def _is_brown(part: Densities, cytoplasm: Densities, by_haematoxylin: float) -> NDArray[np.bool_]:
    """Whether there is more DAB than dark haematoxylin and eosin would unmix into.

    A black nucleus has no hue to tell by, so eosin in the cytoplasm speaks against it too.
    """
    pink = np.maximum(part.pink, cytoplasm.pink).clip(min=0)
    return part.dab > by_haematoxylin * part.haematoxylin.clip(min=0) + _FEIGNED_BY_PINK * pink


def _readings(
    pixels: NDArray, staining: Staining, centres: NDArray, rings: NDArray
) -> tuple[NDArray, NDArray]:
    """The densities (3, rings, cells, rays) between each two rings of radii, and the area that each stands for."""
    middles = (rings[1:] + rings[:-1]) / 2
    x, y = (
        (centres[:, [axis]] - 0.5 + middles * _HEADINGS[:, axis]).reshape(len(middles), -1)
        for axis in (0, 1)
    )
    colors = cv2.remap(pixels, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    areas = middles * np.diff(rings, axis=0) + np.float32(
        1e-6
    )  # a cell that is hemmed in all round has no cytoplasm
    return staining.unmixed(colors.reshape(*middles.shape, 3)), areas


def _mean(readings: NDArray, areas: NDArray) -> Densities:
    return Densities(*np.einsum("srcy,rcy->sc", readings, areas) / areas.sum(axis=(0, 2)))


def _area(radii: NDArray) -> NDArray:
    return (radii * np.roll(radii, 1, axis=1)).sum(axis=1) * np.sin(2 * np.pi / RAYS) / 2


def _perimeter(radii: NDArray) -> NDArray:
    beside = np.roll(radii, 1, axis=1)
    return np.sqrt(radii**2 + beside**2 - 2 * radii * beside * np.cos(2 * np.pi / RAYS)).sum(axis=1)
