"""Measure one image: each object's distances, and the tallies from which all its rows in the tables derive."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.flags import Flag
from qpmihc.core.regions import plane_of
from qpmihc.results import checks
from qpmihc.results.arrangement import ArrangedRegion, Arrangement
from qpmihc.results.association import association_tally
from qpmihc.results.compartments import Zones
from qpmihc.results.distances import OUR_MEASUREMENTS, Distances
from qpmihc.results.patients import each_specimen
from qpmihc.results.scores import score_tally
from qpmihc.results.store import ImageResult
from qpmihc.results.tallies import VERSION, ImageTallies, RegionLabel, Tally, TallyHeader
from qpmihc.spatial.bands import Split, band_areas, band_counts
from qpmihc.spatial.blocks import tissue_blocks
from qpmihc.spatial.censoring import is_censored
from qpmihc.spatial.fragments import TissueMap
from qpmihc.spatial.outline import Outline
from qpmihc.spatial.settings import SpatialSettings


class _Measured(NamedTuple):
    columns: pd.DataFrame
    """Each object's distances."""
    tallies: list[tuple[RegionLabel, Tally]]
    flags: list[Flag]


def measure(
    result: ImageResult, settings: SpatialSettings | None = None, threads: int = 1
) -> ImageResult:
    """The result with distances among its objects' measurements, and with its tallies.

    Each case and each TMA core is measured by itself, so that nothing reaches from one into another.
    """
    plane_of(result.objects, result.info.name)
    whole = Arrangement(result, settings or SpatialSettings())
    parts = [
        _measure_specimen(specimen, pd.Index(rows), threads)
        for rows, specimen in each_specimen(whole)
    ]
    tallies = [labelled for part in parts for labelled in part.tallies]
    header = TallyHeader(
        version=VERSION,
        settings=whole.settings,
        classes=whole.classes,
        members={one.name: members for one, members in whole.members.items()},
        target=whole.target,
        cells_have_outlines=bool(shapely.get_dimensions(whole.shapes[whole.is_cell]).any()),
        labels=[label for label, _ in tallies],
        flags=[*checks.of_image(whole), *(flag for part in parts for flag in part.flags)],
    )
    columns = pd.concat([part.columns for part in parts])
    columns = columns[~columns.index.duplicated()].reindex(range(len(result.objects)))
    objects = result.objects.drop(
        columns=[name for name in result.objects if OUR_MEASUREMENTS.fullmatch(name)]
    )
    return replace(
        result,
        objects=objects.assign(**{str(name): values.array for name, values in columns.items()}),
        tallies=ImageTallies(header, [tally for _, tally in tallies]),
        arranged=whole,
    )


def _measure_specimen(arranged: Arrangement, rows: pd.Index, threads: int) -> _Measured:
    distances = Distances(arranged, threads)
    composition = cache(partial(_composition, arranged))
    flags = list(
        checks.of_targets(
            arranged, sum(composition(pool)["tissue_um2",][0] for pool in arranged.pools)
        )
    )
    pools = []
    with ThreadPoolExecutor(threads) as beside:
        associations = beside.map(
            partial(association_tally, arranged, signed=distances.signed), arranged.pools
        )
        for pool in arranged.pools:
            tally = composition(pool) | _nearest(arranged, pool, distances, distances.pairs)
            if arranged.target:
                tally |= _bands(arranged, pool, distances, tally)
            if tally["tissue_um2",][0] > 0 and (
                arranged.result.info.scores_a_share or checks.is_automatic(arranged, pool)
            ):
                whereabouts, doubts = _whereabouts(arranged, pool)
                tally |= whereabouts
                flags += doubts
            pools.append(tally)
    tallies = [
        (pool.label.pooled(), tally | association)
        for pool, tally, association in zip(arranged.pools, pools, associations, strict=True)
    ]
    to_target = [pair for pair in distances.pairs if pair[1] == arranged.target]
    for region in arranged.regions:
        tallies.append(
            (region.label, composition(region) | _nearest(arranged, region, distances, to_target))
        )
    zones = Zones(arranged)
    tallies += [(zone.region.label, _contents(arranged, *zone)) for zone in zones]
    return _Measured(
        pd.DataFrame(distances.columns(), index=rows), tallies, [*flags, *zones.flags()]
    )


def _composition(arranged: Arrangement, region: ArrangedRegion) -> Tally:
    tally = _contents(
        arranged, region, arranged.area_um2(region.drawn), arranged.area_um2(region.tissue)
    )
    unreadable = np.array(list(arranged.result.unreadable.values()), object)
    tally["unreadable_um2",] = np.array(
        [arranged.area_um2(shapely.intersection(unreadable[:, None], region.drawn))]
    )
    for name in arranged.area_names:
        tally["covered_um2", name] = np.array([arranged.covered_um2(name, region)])
    return tally


def _contents(
    arranged: Arrangement, region: ArrangedRegion, drawn_um2: float, tissue_um2: float
) -> Tally:
    """A region's cells and their scores."""
    cells = arranged.cells_of(region)
    blocks = tissue_blocks(arranged.points[cells], tissue_um2)
    tally: Tally = {
        ("drawn_um2",): np.array([drawn_um2]),
        ("tissue_um2",): np.array([tissue_um2]),
        ("unreadable_um2",): np.zeros(1),
        ("block_cells",): np.bincount(blocks).astype(float),
    }
    for name in arranged.cell_names:
        tally["block_cells", name] = np.bincount(blocks, arranged.has[name][cells]).astype(float)
    return tally | score_tally(arranged, region)


def _nearest(
    arranged: Arrangement,
    region: ArrangedRegion,
    distances: Distances,
    pairs: list[tuple[str, str]],
) -> Tally:
    rows = {source: arranged.rows_of(source, region) for source, _ in pairs}
    tally: Tally = {("border", source): distances.border[own] for source, own in rows.items()}
    for source, target in pairs:
        tally["distance", source, target] = distances.to[target][rows[source]]
    return tally


def _bands(
    arranged: Arrangement, region: ArrangedRegion, distances: Distances, composition: Tally
) -> Tally:
    assert arranged.target is not None
    edges, target = arranged.settings.edges, arranged.target
    tissue_um2 = composition["tissue_um2",][0]
    inside, inside_um2 = Outline.of_points(arranged.points[:0]), 0.0
    if target in arranged.area_names:
        inside = arranged.outline(arranged.cover_near(target, region))
        inside_um2 = composition["covered_um2", target][0]
    areas = band_areas(
        Split(arranged.tissue_of(region), tissue_um2, inside, inside_um2, arranged.edge), edges
    )
    tally: Tally = {("band_um2",): areas}
    for name in arranged.cell_names:
        if name == target:
            continue
        rows = arranged.rows_of(name, region)
        rows = rows[~arranged.has[target][rows]]
        signed, from_outline = distances.signed[rows], distances.to[target][rows]
        censored = is_censored(from_outline, distances.border[rows])
        tally["band_cells", name] = band_counts(signed, edges).astype(float)
        tally["band_expected", name] = len(rows) * areas / (tissue_um2 or np.inf)
        tally["band_censored", name] = band_counts(signed[censored], edges).astype(float)
        tally["band_outlines", name] = band_counts(
            from_outline[~np.isnan(from_outline)], edges
        ).astype(float)
    return tally


def _whereabouts(arranged: Arrangement, region: ArrangedRegion) -> tuple[Tally, list[Flag]]:
    """The fragments, with any doubt about them, and for a model that scores a share the hottest fields."""
    cells, scores_a_share = arranged.cells_of(region), arranged.result.info.scores_a_share
    tissue = TissueMap(
        arranged.tissue_of(region), arranged.area_um2(region.tissue), arranged.points[cells]
    )
    fragments = tissue.fragments()
    hits = {
        name: np.bincount(
            fragments.of_cell, arranged.has[name][cells], len(fragments.cells)
        ).astype(float)
        for name in arranged.cell_names
    }
    doubts = list(checks.of_fragments(arranged, region, fragments, hits))
    if not (scores_a_share or doubts):
        return {}, []
    tally: Tally = {
        ("fragment_um2",): fragments.areas_um2,
        ("fragment_x_um",): fragments.centres.real,
        ("fragment_y_um",): fragments.centres.imag,
        ("fragment_cells",): fragments.cells.astype(float),
        **{("fragment_cells", name): counts for name, counts in hits.items()},
    }
    for name in arranged.cell_names if scores_a_share else ():
        fields = list(filter(None, [tissue.hottest_field(arranged.has[name][cells])]))
        tally["field_hits", name] = np.array([field.hits for field in fields], float)
        tally["field_cells", name] = np.array([field.cells for field in fields], float)
        tally["field_um2", name] = np.array([field.tissue_um2 for field in fields])
        tally["field_x_um", name] = np.array([field.centre.real for field in fields])
        tally["field_y_um", name] = np.array([field.centre.imag for field in fields])
    return tally, doubts
