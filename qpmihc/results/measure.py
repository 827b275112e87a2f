"""Measure one image: each object's distances, and the tallies from which all its rows in the tables derive."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np

from qpmihc.core.regions import plane_of
from qpmihc.results.arrangement import ArrangedRegion, Arrangement
from qpmihc.results.association import association_tally
from qpmihc.results.checks import doubts
from qpmihc.results.distances import OUR_MEASUREMENTS, Distances
from qpmihc.results.store import ImageResult
from qpmihc.results.tallies import ImageTallies, Tally, TallyHeader
from qpmihc.spatial.bands import Split, band_areas, band_counts
from qpmihc.spatial.blocks import tissue_blocks
from qpmihc.spatial.censoring import is_censored
from qpmihc.spatial.fragments import TissueMap
from qpmihc.spatial.outline import Outline, as_xy
from qpmihc.spatial.settings import SpatialSettings


def measure(result: ImageResult, settings: SpatialSettings | None = None, threads: int = 1) -> ImageResult:
    """The result with distances among its objects' measurements, and with its tallies."""
    plane_of(result.objects, result.info.name)
    arranged = Arrangement(result, settings or SpatialSettings())
    distances = Distances(arranged, threads)
    composition = cache(partial(_composition, arranged))
    with ThreadPoolExecutor(threads) as pool:
        chance = pool.map(partial(association_tally, arranged, signed=distances.signed), arranged.pools)
        pools = [_pooled(arranged, zone, distances, composition(zone)) for zone in arranged.pools]
    pools = [tally | tested for tally, tested in zip(pools, chance, strict=True)]
    to_target = [pair for pair in distances.pairs if pair[1] == arranged.target]
    regions = [composition(zone) | _nearest(arranged, zone, distances, to_target) for zone in arranged.regions]
    header = TallyHeader(
        settings=arranged.settings,
        classes=arranged.classes,
        target=arranged.target,
        places=[zone.place.pooled() for zone in arranged.pools] + [zone.place for zone in arranged.regions],
        flags=doubts(arranged, pools),
    )
    objects = result.objects.drop(columns=[name for name in result.objects if OUR_MEASUREMENTS.fullmatch(name)])
    return replace(
        result,
        objects=objects.assign(**distances.columns()),
        tallies=ImageTallies(header, pools + regions),
        arranged=arranged,
    )


def _pooled(arranged: Arrangement, zone: ArrangedRegion, distances: Distances, composition: Tally) -> Tally:
    tally = composition | _nearest(arranged, zone, distances, distances.pairs)
    if arranged.target:
        tally |= _bands(arranged, zone, distances, composition)
    if arranged.result.info.scores_a_share and composition["area",][1] > 0:
        tally |= _whereabouts(arranged, zone)
    return tally


def _composition(arranged: Arrangement, zone: ArrangedRegion) -> Tally:
    tissue_um2, cells = arranged.area_um2(zone.tissue), zone.rows[arranged.is_cell[zone.rows]]
    blocks = tissue_blocks(arranged.points[cells], tissue_um2)
    return {
        ("area",): np.array([arranged.area_um2(zone.drawn), tissue_um2]),
        ("blocks",): np.bincount(blocks).astype(float),
        **{
            ("blocks", name): np.bincount(blocks, arranged.has[name][cells]).astype(float)
            for name in arranged.cell_names
        },
        **{("covered", name): np.array([arranged.covered_um2(name, zone)]) for name in arranged.area_names},
    }


def _nearest(arranged: Arrangement, zone: ArrangedRegion, distances: Distances, pairs: list[tuple[str, str]]) -> Tally:
    rows = {source: arranged.rows_of(source, zone) for source, _ in pairs}
    return {("border", source): distances.border[some] for source, some in rows.items()} | {
        ("distance", source, target): distances.to[target][rows[source]] for source, target in pairs
    }


def _bands(arranged: Arrangement, zone: ArrangedRegion, distances: Distances, composition: Tally) -> Tally:
    assert arranged.target is not None
    edges, tissue_um2, target = arranged.settings.edges, composition["area",][1], arranged.target
    inside, inside_um2 = Outline.of_points(arranged.points[:0]), 0.0
    if target in arranged.area_names:
        inside, inside_um2 = arranged.outline(arranged.cover_near(target, zone)), composition["covered", target][0]
    areas = band_areas(Split(arranged.tissue_of(zone), tissue_um2, inside, inside_um2, arranged.edge), edges)
    tally: Tally = {("band_areas",): areas}
    for name in arranged.cell_names:
        if name != target:
            rows = arranged.rows_of(name, zone)
            rows = rows[~arranged.has[target][rows]]
            signed, outline = distances.signed[rows], distances.to[target][rows]
            counts = [
                band_counts(signed, edges),
                len(rows) * areas / (tissue_um2 or np.inf),
                band_counts(signed[is_censored(outline, distances.border[rows])], edges),
                band_counts(outline[~np.isnan(outline)], edges),
            ]
            tally["bands", name] = np.concatenate(counts)
    return tally


def _whereabouts(arranged: Arrangement, zone: ArrangedRegion) -> Tally:
    cells = zone.rows[arranged.is_cell[zone.rows]]
    tissue = TissueMap(arranged.tissue_of(zone), arranged.area_um2(zone.tissue), arranged.points[cells])
    of_cell, areas, centres = tissue.fragments()
    totals = np.bincount(of_cell, minlength=len(areas))
    tally: Tally = {("fragments",): np.column_stack([areas, as_xy(centres), totals]).ravel()}
    for name in arranged.cell_names:
        wanted = arranged.has[name][cells]
        centre, in_field, field_um2 = tissue.hottest_field(wanted)
        tally["fragments", name] = np.bincount(of_cell, wanted, len(areas)).astype(float)
        tally["field", name] = np.array([wanted[in_field].sum(), in_field.sum(), field_um2, centre.real, centre.imag])
    return tally
