"""The numbers that a pool of tallies gives, whether it is a region's, an image's or a case's."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.results.association import shift_sums
from qpmihc.results.checks import FEWEST_CELLS
from qpmihc.results.scores import scores
from qpmihc.results.tallies import PooledTallies, TallyHeader
from qpmihc.spatial.censoring import estimated_median, estimated_shares, is_censored, kaplan_meier
from qpmihc.spatial.shares import NO_SNAPSHOT, field_interval, pooled_share
from qpmihc.spatial.shifts import judge

Row = dict[str, Any]
"""Each key is a statistic or a label of `columns.toml`."""

_UM2_IN_A_MM2 = 1e6
_CHART_STEPS = 40


class Cumulative(NamedTuple):
    """For the report: the share of a class that has a target within each radius."""

    radii_um: list[float]
    shares: list[float]


class Summary(NamedTuple):
    """All that is known of one class of region."""

    totals: Row
    composition: list[Row]
    sides: list[Row]
    distances: list[Row]
    bands: list[Row]
    curves: list[Row]
    tests: list[Row]
    fragments: list[Row]
    cumulative: dict[str, Cumulative]
    dab_histogram: list[float]
    """For the report, if the cells were graded."""


def summarise(pool: PooledTallies, header: TallyHeader) -> Summary:
    return Summary(
        totals=_totals(pool),
        composition=list(_composition(pool, header)),
        sides=list(_sides(pool, header)),
        distances=list(_nearest(pool, header)),
        bands=list(_bands(pool, header)),
        curves=list(_curves(pool, header)),
        tests=list(_tests(pool, header)),
        fragments=list(_fragments(pool, header)),
        cumulative=dict(_cumulative(pool, header)),
        dab_histogram=list(pool.get(("dab_histogram",), ())),
    )


def _totals(pool: PooledTallies) -> Row:
    return {
        "drawn_area_mm2": pool.total("drawn_um2") / _UM2_IN_A_MM2,
        "tissue_area_mm2": pool.total("tissue_um2") / _UM2_IN_A_MM2,
        "unreadable_area_mm2": pool.total("unreadable_um2") / _UM2_IN_A_MM2,
        "cell_count": _seen(pool.total("block_cells"), pool.total("tissue_um2")),
    }


def _composition(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each class."""
    tissue_mm2 = pool.total("tissue_um2") / _UM2_IN_A_MM2
    origins = pool.origins("block_cells")
    numbers = {origin: number for number, origin in enumerate(dict.fromkeys(origins))}
    snapshots = [numbers[origin] if origin.is_snapshot else NO_SNAPSHOT for origin in origins]
    for one in header.classes:
        if ("covered_um2", one.name) in pool:
            area = pool.total("covered_um2", one.name) / _UM2_IN_A_MM2
            yield {
                "class": one.name,
                "area_mm2": _seen(area, tissue_mm2),
                "area_share": _ratio(area, tissue_mm2),
            }
        if one.kind == "areas":
            continue
        count = pool.total("block_cells", one.name)
        share = pooled_share(pool["block_cells", one.name], pool["block_cells",], snapshots)
        row = {
            "class": one.name,
            "count": _seen(count, tissue_mm2),
            "density_per_mm2": _ratio(count, tissue_mm2),
            "share": share.value,
            "share_low": share.low,
            "share_high": share.high,
            **scores(pool, one.name),
        }
        if ("field_hits", one.name) in pool:
            row |= _hottest_field(pool, one.name) | _fragment_range(pool, one.name)
        yield row


def _hottest_field(pool: PooledTallies, name: str) -> Row:
    """Of the hottest field of each image or core, the one with the highest share."""
    hits, cells = pool["field_hits", name], pool["field_cells", name]
    best = int(np.argmax(hits / cells)) if len(hits) else None

    def of_best(quantity: str) -> float:
        return np.nan if best is None else float(pool[quantity, name][best])

    count = of_best("field_hits")
    return {
        "hottest_field_count": count,
        "hottest_field_share": _ratio(count, of_best("field_cells")),
        "hottest_field_tissue_mm2": of_best("field_um2") / _UM2_IN_A_MM2,
        "hottest_field_image": pool.origins("field_hits", name)[best].image
        if best is not None and count
        else np.nan,
        "hottest_field_x_um": _seen(np.round(of_best("field_x_um")), count),
        "hottest_field_y_um": _seen(np.round(of_best("field_y_um")), count),
    }


def _fragment_range(pool: PooledTallies, name: str) -> Row:
    sizeable = pool["fragment_cells",] >= FEWEST_CELLS
    shares = pool["fragment_cells", name][sizeable] / pool["fragment_cells",][sizeable]
    return {
        "lowest_fragment_share": min(shares, default=np.nan),
        "highest_fragment_share": max(shares, default=np.nan),
    }


def _sides(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each class, inside a target that is an area and outside it."""
    is_inside = np.append(header.settings.edges, np.inf) <= 0
    for (name,) in pool.subjects("band_cells") if header.target_is_area else ():
        for side, bands in (("inside", is_inside), ("outside", ~is_inside)):
            density = _ratio(
                pool["band_cells", name][bands].sum(),
                pool["band_um2",][bands].sum() / _UM2_IN_A_MM2,
            )
            yield {"class": name, "zone": side, "target": header.target, "density_per_mm2": density}


def _nearest(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each pair of classes."""
    tissue_um2 = pool.total("tissue_um2")
    for source, target in pool.subjects("distance"):
        distance, border = pool["distance", source, target], pool["border", source]
        measured, count = distance[~np.isnan(distance)], len(distance)
        lower, median, upper = (
            np.quantile(measured, [0.25, 0.5, 0.75]) if len(measured) else np.full(3, np.nan)
        )
        within = {
            f"share_within_{radius:g}um": (measured <= radius).sum()
            for radius in header.settings.radii_um
        }
        covered = (
            pool.total("covered_um2", name)
            for name in (target, source)
            if ("covered_um2", name) in pool
        )
        yield {
            "from_class": source,
            "to_class": target,
            "object_count": _seen(count, tissue_um2),
            "measured_count": _seen(len(measured), tissue_um2),
            "median_um": median,
            "lower_quartile_um": lower,
            "upper_quartile_um": upper,
            "share_censored": _ratio(is_censored(distance, border).sum(), count),
            "km_median_um": estimated_median(*kaplan_meier(distance, border)),
            "share_touching": _ratio((measured == 0).sum(), count),
            **{name: _ratio(found, count) for name, found in within.items()},
            "target_area_share": _ratio(next(covered, np.nan), tissue_um2),
        }


def _bands(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each class and band."""
    limits = list(pairwise([-np.inf, *header.settings.band_edges_um, np.inf]))
    for (name,) in pool.subjects("band_cells"):
        for band, (low, high) in enumerate(limits):
            if low < 0 and not header.target_is_area:
                continue
            area = float(pool["band_um2",][band]) / _UM2_IN_A_MM2
            count, expected = (
                float(pool["band_cells", name][band]),
                float(pool["band_expected", name][band]),
            )
            outlines = float(pool["band_outlines", name][band]) if low >= 0 else np.nan
            yield {
                "class": name,
                "target": header.target,
                "band": _band_name(low, high),
                "from_um": low,
                "to_um": high,
                "count": _seen(count, area + count),
                "band_area_mm2": area,
                "density_per_mm2": _ratio(count, area),
                "expected_count": _seen(expected, area),
                "enrichment": _ratio(count, expected),
                "censored_count": _seen(float(pool["band_censored", name][band]), area + count),
                "outline_count": _seen(outlines, pool.total("tissue_um2")),
            }


def _band_name(low: float, high: float) -> str:
    side, near, far = ("inside", abs(high), -low) if low < 0 else ("outside", low, high)
    return f"{side}_beyond_{near:g}um" if np.isinf(far) else f"{side}_{near:g}_to_{far:g}um"


def _curves(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each pair of classes and radius. K and L are between cells only."""
    radii = header.settings.curve_radii
    for source, target in pool.subjects("distance") if header.settings.shifts else ():
        shares = estimated_shares(
            *kaplan_meier(pool["distance", source, target], pool["border", source]), radii
        )
        has_pairs = ("pairs", source, target) in pool
        pairs = pool["pairs", source, target] if has_pairs else np.zeros(len(radii))
        expected = pool.total("pairs_expected", source, target) if has_pairs else 0
        for radius, share, found in zip(radii, shares, pairs, strict=True):
            k = _ratio(found, expected)
            pair = {"from_class": source, "to_class": target, "radius_um": radius}
            yield pair | {"g": share, "k_um2": k, "l_um": np.sqrt(k / np.pi)}


def _tests(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each pair of classes and zone."""
    for source, target, zone in pool.subjects("shift_observed"):
        sums = shift_sums(pool, source, target, zone)
        association = judge(sums)
        yield {
            "from_class": source,
            "to_class": target,
            "zone": zone,
            "radius_um": header.settings.test_radius_um if zone == "near" else np.nan,
            "observed": sums.observed[0],
            "expected": sums.expected[0],
            "effect_ratio": association.ratio,
            "p_value": association.p_value,
        }


def _fragments(pool: PooledTallies, header: TallyHeader) -> Iterator[Row]:
    """A row for each fragment and class. The fragments are numbered within their image."""
    seen: Counter[str] = Counter()
    for at, origin in enumerate(pool.origins("fragment_cells")):
        seen[origin.image] += 1
        cells = pool["fragment_cells",][at]
        for one in header.cell_classes:
            count = pool["fragment_cells", one.name][at]
            low, high = field_interval(count, cells)
            yield {
                "image": origin.image,
                "fragment": seen[origin.image],
                "x_um": round(pool["fragment_x_um",][at]),
                "y_um": round(pool["fragment_y_um",][at]),
                "tissue_area_mm2": pool["fragment_um2",][at] / _UM2_IN_A_MM2,
                "cell_count": cells,
                "class": one.name,
                "count": count,
                "share": _ratio(count, cells),
                "counting_low": low,
                "counting_high": high,
            }


def _cumulative(pool: PooledTallies, header: TallyHeader) -> Iterator[tuple[str, Cumulative]]:
    radii = np.linspace(
        0, max(header.settings.band_edges_um[-1], *header.settings.radii_um), _CHART_STEPS + 1
    )
    for name in (one.name for one in header.cell_classes):
        distance = pool.get(("distance", name, header.target or name), np.empty(0))
        if name != header.target and not np.isnan(distance).all():
            shares = np.searchsorted(np.sort(distance), radii, "right") / len(distance)
            yield name, Cumulative(radii.tolist(), shares.tolist())


def _ratio(part: float | NDArray, whole: float) -> float:
    return float(part / whole) if whole > 0 else np.nan


def _seen(value: float, area: float) -> float:
    """Zero means that there was somewhere to look, and none was found."""
    return value if area > 0 else np.nan
