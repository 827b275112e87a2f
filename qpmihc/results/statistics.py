"""The numbers that a tally gives, whether it is a region's, an image's or a case's."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpmihc.results.checks import FEWEST_CELLS
from qpmihc.results.tallies import Tally, TallyHeader
from qpmihc.spatial.censoring import estimated_median, estimated_shares, is_censored, kaplan_meier
from qpmihc.spatial.shares import between_field_interval, field_interval
from qpmihc.spatial.shifts import judge

Row = dict[str, Any]

_UM2_IN_A_MM2 = 1e6
_CHART_STEPS = 40


class Summary(NamedTuple):
    totals: Row
    composition: list[Row]
    distances: list[Row]
    bands: list[Row]
    curves: list[Row]
    tests: list[Row]
    fragments: list[Row]
    cumulative: dict[str, tuple[list[float], list[float]]]
    """For the report: radii, and the share of each class within them."""


def summarise(tally: Tally, header: TallyHeader) -> Summary:
    tables = (list(rows(tally, header)) for rows in (composition, nearest, bands, curves, tests, fragments))
    return Summary._make([totals(tally), *tables, dict(_cumulative(tally, header))])


def totals(tally: Tally) -> Row:
    drawn, tissue = tally["area",] / _UM2_IN_A_MM2
    return {"drawn_area_mm2": drawn, "tissue_area_mm2": tissue, "cell_count": _seen(tally["blocks",].sum(), tissue)}


def composition(tally: Tally, header: TallyHeader) -> Iterator[Row]:
    """A row for each class."""
    tissue, blocks = tally["area",][1] / _UM2_IN_A_MM2, tally["blocks",]
    for one in header.classes:
        if one.kind == "areas":
            area = tally["covered", one.name][0] / _UM2_IN_A_MM2
            yield {"class": one.name, "area_mm2": _seen(area, tissue), "area_share": _ratio(area, tissue)}
            continue
        count = tally["blocks", one.name].sum()
        low, high = between_field_interval(tally["blocks", one.name], blocks)
        yield {
            "class": one.name,
            "count": _seen(count, tissue),
            "density_per_mm2": _ratio(count, tissue),
            "share": _ratio(count, blocks.sum()),
            "share_low": low,
            "share_high": high,
            **_whereabouts(tally, one.name),
        }


def nearest(tally: Tally, header: TallyHeader) -> Iterator[Row]:
    """A row for each pair of classes."""
    tissue = tally["area",][1]
    for source, target in _of_kind(tally, "distance"):
        distance, border = tally["distance", source, target], tally["border", source]
        measured, count = distance[~np.isnan(distance)], len(distance)
        quartiles = np.quantile(measured, [0.25, 0.5, 0.75]) if len(measured) else np.full(3, np.nan)
        within = {f"share_within_{radius:g}um": (measured <= radius).sum() for radius in header.settings.radii_um}
        covered = tally.get(("covered", target if ("covered", target) in tally else source), [np.nan])[0]
        yield {
            "from_class": source,
            "to_class": target,
            "object_count": _seen(count, tissue),
            "measured_count": _seen(len(measured), tissue),
            "median_um": quartiles[1],
            "lower_quartile_um": quartiles[0],
            "upper_quartile_um": quartiles[2],
            "share_censored": _ratio(is_censored(distance, border).sum(), count),
            "km_median_um": estimated_median(*kaplan_meier(distance, border)),
            "share_touching": _ratio((measured == 0).sum(), count),
            **{name: _ratio(found, count) for name, found in within.items()},
            "target_area_share": _ratio(covered, tissue),
        }


def bands(tally: Tally, header: TallyHeader) -> Iterator[Row]:
    """A row for each class and band."""
    limits = list(pairwise([-np.inf, *header.settings.band_edges_um, np.inf]))
    for (name,) in _of_kind(tally, "bands"):
        areas, tissue = (tally["band_areas",] / _UM2_IN_A_MM2).tolist(), tally["area",][1]
        counts = tally["bands", name].reshape(4, -1).tolist()
        for (low, high), area, count, expected, censored, outlines in zip(limits, areas, *counts, strict=True):
            if low >= 0 or header.target_is_area:
                yield {
                    "class": name,
                    "target": header.target,
                    "band": band_name(low, high),
                    "from_um": low,
                    "to_um": high,
                    "count": _seen(count, area + count),
                    "band_area_mm2": area,
                    "density_per_mm2": _ratio(count, area),
                    "expected_count": _seen(expected, area),
                    "enrichment": _ratio(count, expected),
                    "censored_count": _seen(censored, area + count),
                    "outline_count": _seen(outlines, tissue) if low >= 0 else np.nan,
                }


def band_name(low: float, high: float) -> str:
    side, near, far = ("inside", abs(high), -low) if low < 0 else ("outside", low, high)
    return f"{side}_beyond_{near:g}um" if np.isinf(far) else f"{side}_{near:g}_to_{far:g}um"


def curves(tally: Tally, header: TallyHeader) -> Iterator[Row]:
    """A row for each pair of classes and radius. K and L are between cells only."""
    radii = header.settings.curve_radii
    for source, target in _of_kind(tally, "distance") if header.settings.shifts else ():
        g = estimated_shares(*kaplan_meier(tally["distance", source, target], tally["border", source]), radii)
        expected, *pairs = tally.get(("pairs", source, target), np.zeros(len(radii) + 1))
        for radius, share, found in zip(radii, g, pairs, strict=True):
            k = _ratio(found, expected)
            pair = {"from_class": source, "to_class": target, "radius_um": radius}
            yield pair | {"g": share, "k_um2": k, "l_um": np.sqrt(k / np.pi)}


def tests(tally: Tally, header: TallyHeader) -> Iterator[Row]:
    """A row for each pair of classes and zone."""
    for source, target, zone in _of_kind(tally, "shifts"):
        sums = tally["shifts", source, target, zone].reshape(4, -1)
        ratio, p_value = judge(sums)
        yield {
            "from_class": source,
            "to_class": target,
            "zone": zone,
            "radius_um": header.settings.test_radius_um if zone == "near" else np.nan,
            "observed": sums[0, 0],
            "expected": sums[1, 0],
            "effect_ratio": ratio,
            "p_value": p_value,
        }


def fragments(tally: Tally, header: TallyHeader) -> Iterator[Row]:
    """A row for each fragment and class."""
    for number, (area_um2, x_um, y_um, cells) in enumerate(tally.get(("fragments",), np.empty(0)).reshape(-1, 4)):
        for one in header.cell_classes:
            count = tally["fragments", one.name][number]
            low, high = field_interval(count, cells)
            yield {
                "fragment": number + 1,
                "x_um": round(x_um),
                "y_um": round(y_um),
                "tissue_area_mm2": area_um2 / _UM2_IN_A_MM2,
                "cell_count": cells,
                "class": one.name,
                "count": count,
                "share": _ratio(count, cells),
                "counting_low": low,
                "counting_high": high,
            }


def _cumulative(tally: Tally, header: TallyHeader) -> Iterator[tuple[str, tuple[list[float], list[float]]]]:
    radii = np.linspace(0, max(header.settings.band_edges_um[-1], *header.settings.radii_um), _CHART_STEPS + 1)
    for name in (one.name for one in header.cell_classes):
        distance = tally.get(("distance", name, header.target or name), np.empty(0))
        if name != header.target and not np.isnan(distance).all():
            yield name, (radii.tolist(), (np.searchsorted(np.sort(distance), radii, "right") / len(distance)).tolist())


def _whereabouts(tally: Tally, name: str) -> Row:
    if ("field", name) not in tally:
        return {}
    count, cells, area_um2, x_um, y_um = max(tally["field", name].reshape(-1, 5).tolist())
    in_fragments = tally["fragments",][3::4]
    sizeable = in_fragments >= FEWEST_CELLS
    shares = tally["fragments", name][sizeable] / in_fragments[sizeable]
    return {
        "hottest_field_count": count,
        "hottest_field_share": _ratio(count, cells),
        "hottest_field_tissue_mm2": area_um2 / _UM2_IN_A_MM2,
        "hottest_field_x_um": _seen(round(x_um), count),
        "hottest_field_y_um": _seen(round(y_um), count),
        "lowest_fragment_share": min(shares, default=np.nan),
        "highest_fragment_share": max(shares, default=np.nan),
    }


def _of_kind(tally: Tally, kind: str) -> list[tuple[str, ...]]:
    return [key[1:] for key in tally if key[0] == kind]


def _ratio(part: float | NDArray, whole: float) -> float:
    return float(part / whole) if whole > 0 else np.nan


def _seen(value: float, area: float) -> float:
    """Zero means that there was somewhere to look, and none was found."""
    return value if area > 0 else np.nan
