"""Measure one image: each object's distances, and the tallies from which all its rows in the tables derive."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np

from qpmihc.core.regions import plane_of
from qpmihc.results.association import chance_tally
from qpmihc.results.checks import doubts
from qpmihc.results.distances import OUR_MEASUREMENTS, Distances
from qpmihc.results.scene import Scene, Zone
from qpmihc.results.store import ImageResult
from qpmihc.results.tallies import Header, Tallies, Tally
from qpmihc.spatial.bands import Split, band_areas, band_counts
from qpmihc.spatial.blocks import tissue_blocks
from qpmihc.spatial.censoring import is_censored
from qpmihc.spatial.fragments import TissueMap
from qpmihc.spatial.outline import Outline, as_xy
from qpmihc.spatial.settings import SpatialSettings


def measure(result: ImageResult, settings: SpatialSettings | None = None, threads: int = 1) -> ImageResult:
    """The result with distances among its objects' measurements, and with its tallies."""
    plane_of(result.objects, result.info.name)
    scene = Scene(result, settings or SpatialSettings())
    distances = Distances(scene, threads)
    composition = cache(partial(_composition, scene))
    with ThreadPoolExecutor(threads) as pool:
        chance = pool.map(partial(chance_tally, scene, signed=distances.signed), scene.pools)
        pools = [_pooled(scene, zone, distances, composition(zone)) for zone in scene.pools]
    pools = [tally | tested for tally, tested in zip(pools, chance, strict=True)]
    to_target = [pair for pair in distances.pairs if pair[1] == scene.target]
    regions = [composition(zone) | _nearest(scene, zone, distances, to_target) for zone in scene.regions]
    header = Header(
        settings=scene.settings,
        classes=scene.classes,
        target=scene.target,
        places=[zone.place.pooled() for zone in scene.pools] + [zone.place for zone in scene.regions],
        flags=doubts(scene, pools),
    )
    objects = result.objects.drop(columns=[name for name in result.objects if OUR_MEASUREMENTS.fullmatch(name)])
    return replace(
        result, objects=objects.assign(**distances.columns()), tallies=Tallies(header, pools + regions), scene=scene
    )


def _pooled(scene: Scene, zone: Zone, distances: Distances, composition: Tally) -> Tally:
    tally = composition | _nearest(scene, zone, distances, distances.pairs)
    if scene.target:
        tally |= _bands(scene, zone, distances, composition)
    if scene.result.info.scores_a_share and composition["area",][1] > 0:
        tally |= _whereabouts(scene, zone)
    return tally


def _composition(scene: Scene, zone: Zone) -> Tally:
    tissue_um2, cells = scene.area_um2(zone.tissue), zone.rows[scene.is_cell[zone.rows]]
    blocks = tissue_blocks(scene.points[cells], tissue_um2)
    return {
        ("area",): np.array([scene.area_um2(zone.drawn), tissue_um2]),
        ("blocks",): np.bincount(blocks).astype(float),
        **{("blocks", name): np.bincount(blocks, scene.has[name][cells]).astype(float) for name in scene.cell_names},
        **{("covered", name): np.array([scene.covered_um2(name, zone)]) for name in scene.area_names},
    }


def _nearest(scene: Scene, zone: Zone, distances: Distances, pairs: list[tuple[str, str]]) -> Tally:
    rows = {source: scene.rows_of(source, zone) for source, _ in pairs}
    return {("border", source): distances.border[some] for source, some in rows.items()} | {
        ("distance", source, target): distances.to[target][rows[source]] for source, target in pairs
    }


def _bands(scene: Scene, zone: Zone, distances: Distances, composition: Tally) -> Tally:
    assert scene.target is not None
    edges, tissue_um2, target = scene.settings.edges, composition["area",][1], scene.target
    inside, inside_um2 = Outline.of_points(scene.points[:0]), 0.0
    if target in scene.area_names:
        inside, inside_um2 = scene.outline(scene.cover_near(target, zone)), composition["covered", target][0]
    areas = band_areas(Split(scene.tissue_of(zone), tissue_um2, inside, inside_um2, scene.edge), edges)
    tally: Tally = {("band_areas",): areas}
    for name in scene.cell_names:
        if name != target:
            rows = scene.rows_of(name, zone)
            rows = rows[~scene.has[target][rows]]
            signed, outline = distances.signed[rows], distances.to[target][rows]
            counts = [
                band_counts(signed, edges),
                len(rows) * areas / (tissue_um2 or np.inf),
                band_counts(signed[is_censored(outline, distances.border[rows])], edges),
                band_counts(outline[~np.isnan(outline)], edges),
            ]
            tally["bands", name] = np.concatenate(counts)
    return tally


def _whereabouts(scene: Scene, zone: Zone) -> Tally:
    cells = zone.rows[scene.is_cell[zone.rows]]
    tissue = TissueMap(scene.tissue_of(zone), scene.area_um2(zone.tissue), scene.points[cells])
    of_cell, areas, centres = tissue.fragments()
    totals = np.bincount(of_cell, minlength=len(areas))
    tally: Tally = {("fragments",): np.column_stack([areas, as_xy(centres), totals]).ravel()}
    for name in scene.cell_names:
        wanted = scene.has[name][cells]
        centre, in_field, field_um2 = tissue.hottest_field(wanted)
        tally["fragments", name] = np.bincount(of_cell, wanted, len(areas)).astype(float)
        tally["field", name] = np.array([wanted[in_field].sum(), in_field.sum(), field_um2, centre.real, centre.imag])
    return tally
