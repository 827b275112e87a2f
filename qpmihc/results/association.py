"""The tallies that say whether two classes lie together more than chance would have it."""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from qpmihc.results.arrangement import ArrangedRegion, Arrangement
from qpmihc.results.tallies import Tally
from qpmihc.spatial.grid import distance_from
from qpmihc.spatial.nearest import holders
from qpmihc.spatial.observed_tissue import ObservedTissue
from qpmihc.spatial.outline import Points, as_xy
from qpmihc.spatial.shifts import Shifts, ShiftSums


def association_tally(
    arranged: Arrangement, region: ArrangedRegion, signed: NDArray[np.float64]
) -> Tally:
    """`signed` is each object's signed distance to the target."""
    settings, area = arranged.settings, arranged.area_um2(region.tissue)
    if not (area and settings.shifts):
        return {}
    tissue = ObservedTissue(arranged.tissue_of(region), area, settings.curve_radii[-1])
    if not tissue.mask.any():
        return {}
    # Each image and region has shifts of its own, so that a case's sums are of independent draws.
    rng = np.random.default_rng(
        [settings.seed, zlib.crc32(arranged.xy[region.rows[:1000]].round(2).tobytes())]
    )
    cells = {name: arranged.rows_of(name, region) for name in arranged.cell_names}
    shifts = Shifts(tissue, settings.shifts, max(map(len, cells.values()), default=0), rng)
    tally = _pairs(arranged, cells, tissue, rng) | _near_cells(arranged, cells, shifts)
    return (
        tally | _near_target(arranged, region, cells, shifts, signed)
        if arranged.target in arranged.area_names
        else tally
    )


def shift_sums(tally: Tally, source: str, target: str, zone: str) -> ShiftSums:
    return ShiftSums(*(tally[f"shift_{name}", source, target, zone] for name in ShiftSums._fields))


def _by_name(sums: ShiftSums, source: str, target: str, zone: str) -> Tally:
    return {
        (f"shift_{name}", source, target, zone): values for name, values in sums._asdict().items()
    }


def _pairs(
    arranged: Arrangement,
    cells: dict[str, NDArray[np.intp]],
    tissue: ObservedTissue,
    rng: np.random.Generator,
) -> Tally:
    tally: Tally = {}
    for target, targets in cells.items():
        own = np.full(len(arranged.points), -1)
        own[targets] = np.arange(len(targets))
        for source, sources in cells.items():
            if ("pairs", target, source) in tally:
                tally["pairs", source, target] = tally["pairs", target, source]
                tally["pairs_expected", source, target] = tally["pairs_expected", target, source]
                continue
            possible = len(sources) * len(targets) - np.count_nonzero(own[sources] >= 0)
            radii = arranged.settings.curve_radii
            found = tissue.weighted_pairs(
                arranged.points[sources], arranged.points[targets], own[sources], radii, rng
            )
            tally["pairs", source, target] = found
            tally["pairs_expected", source, target] = np.array([possible / tissue.area_um2])
    return tally


def _near_cells(arranged: Arrangement, cells: dict[str, NDArray[np.intp]], shifts: Shifts) -> Tally:
    tally, grid = Tally(), shifts.tissue.grid
    for target, targets in cells.items():
        sources = [
            name for name in cells if name != target and not arranged.has[target][cells[name]].any()
        ]
        if sources and len(targets):
            field = shifts.against(
                grid.sum_within(
                    grid.count(arranged.points[targets]), arranged.settings.test_radius_um
                )
            )
            for source in sources:
                tally |= _by_name(
                    shifts.sums(arranged.points[cells[source]], field), source, target, "near"
                )
    return tally


def _near_target(
    arranged: Arrangement,
    region: ArrangedRegion,
    cells: dict[str, NDArray],
    shifts: Shifts,
    signed: NDArray,
) -> Tally:
    """Unshifted cells keep their exact distances: cells shun nests to within less than a pixel of the grid."""
    assert arranged.target is not None
    grid, radius = shifts.tissue.grid, arranged.settings.test_radius_um
    inside = grid.fill(arranged.outline(arranged.cover_near(arranged.target, region)))
    on_grid = np.where(
        inside, np.float32(-1), (distance_from(inside) - 0.5) * np.float32(grid.pitch[0])
    )
    at_probes, tally = _signed(arranged, shifts.probes), Tally()
    for (name, field), (_, probes), (_, at_cells) in zip(
        *(_zones(distances, radius) for distances in (on_grid, at_probes, signed)), strict=True
    ):
        against = shifts.against(field, probes)
        for source, rows in cells.items():
            sums = shifts.sums(arranged.points[rows], against, at_cells[rows])
            tally |= _by_name(sums, source, arranged.target, name)
    return tally


def _zones(signed: NDArray, radius_um: float) -> Iterator[tuple[str, NDArray[np.float32]]]:
    yield "inside", (signed < 0).astype(np.float32)
    yield "near", np.where(signed < 0, np.float32(np.nan), signed <= radius_um)


def _signed(arranged: Arrangement, points: Points) -> NDArray[np.float64]:
    assert arranged.target is not None
    inside = holders(as_xy(points) / arranged.pixel_size_um, arranged.cover(arranged.target)) >= 0
    return np.where(inside, -1, arranged.edge.rough_distance(points))
