"""What to measure."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

HOT_SPOT_CELLS = 500

_CURVE_RADII_UM = range(10, 101, 10)


class SpatialSettings(BaseModel, frozen=True):
    """The defaults are what `qpmihc run` measures: the quick part."""

    band_edges_um: tuple[float, ...] = tuple(range(-20, 101, 10))
    """Rising, with 0 among them. Negative is inside the target."""
    radii_um: tuple[float, ...] = (10, 20, 50)
    centroids: bool = False
    """Measure cells from their centroids and not from their outlines."""
    groups: dict[str, tuple[str, ...]] = {}
    include_derived: bool = False
    """`CD3` takes in `CD3: CD8` and `CD8: CD3`."""
    all_pairs: bool = False
    """Distances between every two classes, and the nearest object's id; otherwise only to and from the target."""
    neighbours: int = 1
    count_within_um: tuple[float, ...] = ()
    shifts: int = 0
    """How many random shifts the test makes. With none, there is no test and no G, K or L."""
    test_radius_um: float = 30
    seed: int = 0
    hot_spot_cells: int = HOT_SPOT_CELLS
    """How many cells the hot spot of a graded result holds."""

    @property
    def edges(self) -> NDArray[np.float64]:
        return np.array(self.band_edges_um, float)

    @property
    def curve_radii(self) -> NDArray[np.float64]:
        return np.union1d(_CURVE_RADII_UM, self.radii_um).astype(float)
