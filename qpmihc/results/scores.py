"""The scores of cells that were graded by their DAB: each grade's share, the H-score, and the hot spot.

Where the classes are `Negative` and `Positive`, the scores are of all cells and stand under `Positive`. With any
others, such as epithelium and stroma, each class has scores of its own cells.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpmihc.core.scoring import GRADE, POSITIVE, h_score, is_classed_by_grade, overruled
from qpmihc.results.arrangement import ArrangedRegion, Arrangement
from qpmihc.results.tallies import PooledTallies, Tally
from qpmihc.spatial.hot_spot import HotSpot, hot_spot
from qpmihc.spatial.outline import as_xy

BIN_EDGES = np.arange(61) / 40
"""Of the histogram, in optical density. The last bin takes in all that is darker."""

_GRADES = np.arange(4)


def score_tally(arranged: Arrangement, region: ArrangedRegion) -> Tally:
    """Nothing, if the cells were not graded."""
    scoring = arranged.result.info.scoring
    if scoring is None:
        return {}
    cells, size = arranged.cells_of(region), arranged.settings.hot_spot_cells
    densities = measured(arranged, scoring.measurement, cells).clip(max=BIN_EDGES[-1])
    tally: Tally = {
        ("dab_histogram",): np.histogram(densities[~np.isnan(densities)], BIN_EDGES)[0].astype(
            float
        )
    }
    for name, (rows, grades) in _graded(arranged, cells).items():
        tally["grade_cells", name] = np.bincount(grades, minlength=len(_GRADES)).astype(float)
        spots = (
            [hot_spot(as_xy(arranged.points[rows]), grades > 0, size)] if len(rows) >= size else []
        )
        for quantity in HotSpot._fields:
            tally[f"hot_spot_{quantity}", name] = np.array(
                [getattr(spot, quantity) for spot in spots], float
            )
    return tally


def scores(pool: PooledTallies, name: str) -> dict[str, Any]:
    """A class's further statistics, if it has scores. The hot spot is the hottest of any image or core."""
    if ("grade_cells", name) not in pool:
        return {}
    counts = pool["grade_cells", name]
    shares = counts / (counts.sum() or np.nan)
    row = {f"share_{grade}plus": shares[grade] for grade in _GRADES[1:]} | {
        "h_score": h_score(shares)
    }
    hottest = pool["hot_spot_share", name]
    best = int(hottest.argmax()) if len(hottest) else None
    is_somewhere = best is not None and hottest[best] > 0
    row["hot_spot_share"] = np.nan if best is None else hottest[best]
    row["hot_spot_image"] = (
        pool.origins("hot_spot_share", name)[best or 0].image if is_somewhere else np.nan
    )
    for quantity in ("x", "y", "radius"):
        row[f"hot_spot_{quantity}_um"] = (
            pool[f"hot_spot_{quantity}", name][best].round() if is_somewhere else np.nan
        )
    return row


def measured(
    arranged: Arrangement, measurement: str, rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    """NaN for a cell that was added in QuPath."""
    objects = arranged.result.objects
    return (
        objects[measurement].to_numpy(float)[rows]
        if measurement in objects
        else np.full(len(rows), np.nan)
    )


def _graded(
    arranged: Arrangement, cells: NDArray[np.intp]
) -> dict[str, tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """For each class that has scores, the cells that they are of, and their grades."""
    grades = measured(arranged, GRADE, cells)
    if is_classed_by_grade(arranged.result.info.classes):
        # A class that was given in QuPath overrules the grade.
        return {POSITIVE: (cells, overruled(grades, arranged.has[POSITIVE][cells]))}
    own = {name: arranged.has[name][cells] & ~np.isnan(grades) for name in arranged.cell_names}
    return {name: (cells[chosen], grades[chosen].astype(np.intp)) for name, chosen in own.items()}
