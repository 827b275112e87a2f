"""Each cell's shape, and its haematoxylin and DAB, under the kind of names that QuPath gives them.

The stains are read along each cell's rays, and each reading is weighted by the area that it stands for.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.scoring import MEMBRANE_SCORE, NUCLEAR_SCORE
from qpmihc.slides.staining import Staining
from qpmihc.tasks.nuclei.stars import HEADINGS, RAYS, extents, opposite

Measurements = dict[str, NDArray]

_NUCLEUS_RINGS = np.sqrt(np.linspace(0, 1, 5, dtype=np.float32))
"""From the centre to the outline, of equal areas."""
_CYTOPLASM_RINGS = np.linspace(0, 1, 9, dtype=np.float32)
"""From the nucleus to the cell's outline, about a pixel apart."""

# The most DAB that a unit of each of these can feign, with the vectors fixed. The membrane's darkest points are
# sought out, and so feign more.
_FEIGNED_BY_HAEMATOXYLIN, _FEIGNED_AT_MEMBRANE, _FEIGNED_BY_PINK = 0.3, 0.5, 4.0


class Densities(NamedTuple):
    haematoxylin: NDArray
    dab: NDArray
    pink: NDArray
    """What neither stain explains."""


def names() -> list[str]:
    """Of every measurement that a cell has."""
    none = np.empty((0, RAYS))
    stains = intensities(np.zeros((1, 1, 3), np.uint8), Staining(), np.empty((0, 2)), none, none)
    return ["Confidence", *shapes(none, none), *stains]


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


def intensities(pixels: NDArray, staining: Staining, centres: NDArray, nuclei: NDArray, cells: NDArray) -> Measurements:
    """Mean optical densities, and the two scores. `nuclei` and `cells` are radii in pixels.

    The cytoplasm is the cell without its nucleus. The membrane is the point of most DAB on each ray through the
    cytoplasm, since an expanded outline seldom lies on the real one.
    """
    inner, outer = nuclei.astype(np.float32), cells.astype(np.float32)
    in_nucleus, nucleus_areas = _readings(pixels, staining, centres, inner * _NUCLEUS_RINGS[:, None, None])
    rings = inner + (outer - inner) * _CYTOPLASM_RINGS[:, None, None]
    in_cytoplasm, cytoplasm_areas = _readings(pixels, staining, centres, rings)
    darkest = Densities(*in_cytoplasm).dab.argmax(axis=0)
    on_membrane = np.take_along_axis(in_cytoplasm, darkest[None, None], axis=1)[:, 0]

    nucleus, cytoplasm = _mean(in_nucleus, nucleus_areas), _mean(in_cytoplasm, cytoplasm_areas)
    membrane = Densities(*on_membrane.mean(axis=2))
    measured = {}
    for name, part in {"Nucleus": nucleus, "Cytoplasm": cytoplasm, "Membrane": membrane}.items():
        measured |= {f"{name}: Hematoxylin OD mean": part.haematoxylin, f"{name}: DAB OD mean": part.dab}
    # A positive neighbour stains one side of a cell, and so leaves the median alone.
    half_way_round = np.median(Densities(*on_membrane).dab, axis=1)
    return measured | {
        NUCLEAR_SCORE: nucleus.dab * _is_brown(nucleus, cytoplasm, _FEIGNED_BY_HAEMATOXYLIN),
        MEMBRANE_SCORE: half_way_round.clip(min=0) * _is_brown(membrane, cytoplasm, _FEIGNED_AT_MEMBRANE),
    }


def _is_brown(part: Densities, cytoplasm: Densities, by_haematoxylin: float) -> NDArray[np.bool_]:
    """Whether there is more DAB than dark haematoxylin and eosin would unmix into.

    A black nucleus has no hue to tell by, so eosin in the cytoplasm speaks against it too.
    """
    pink = np.maximum(part.pink, cytoplasm.pink).clip(min=0)
    return part.dab > by_haematoxylin * part.haematoxylin.clip(min=0) + _FEIGNED_BY_PINK * pink


def _readings(pixels: NDArray, staining: Staining, centres: NDArray, rings: NDArray) -> tuple[NDArray, NDArray]:
    """The densities (3, rings, cells, rays) between each two rings of radii, and the area that each stands for."""
    middles, (height, width) = (rings[1:] + rings[:-1]) / 2, pixels.shape[:2]
    # Whole pixels are added last, so that rounding does not depend on where in a chunk the cell lies.
    whole, fraction = np.divmod(centres, 1)
    x, y = (
        np.floor(middles * HEADINGS[:, axis].astype(np.float32) + fraction[:, [axis]].astype(np.float32)).astype(
            np.int32
        )
        + whole[:, [axis]].astype(np.int32)
        for axis in (0, 1)
    )
    places = y.clip(0, height - 1) * width + x.clip(0, width - 1)
    areas = middles * np.diff(rings, axis=0) + np.float32(1e-6)  # a cell that is hemmed in all round has no cytoplasm
    return staining.unmixed(pixels.reshape(-1, 3).take(places, axis=0)), areas


def _mean(readings: NDArray, areas: NDArray) -> Densities:
    return Densities(*np.einsum("srcy,rcy->sc", readings, areas) / areas.sum(axis=(0, 2)))


def _area(radii: NDArray) -> NDArray:
    return (radii * np.roll(radii, 1, axis=1)).sum(axis=1) * np.sin(2 * np.pi / RAYS) / 2


def _perimeter(radii: NDArray) -> NDArray:
    beside = np.roll(radii, 1, axis=1)
    return np.sqrt(radii**2 + beside**2 - 2 * radii * beside * np.cos(2 * np.pi / RAYS)).sum(axis=1)
