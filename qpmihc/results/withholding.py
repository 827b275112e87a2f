"""Empties the numbers that unsettled flags put in doubt. The rows and their labels stay."""

from collections.abc import Sequence

import numpy as np

from qpmihc.core.flags import Family, Flag, is_withheld
from qpmihc.results.columns import Column
from qpmihc.results.statistics import Row, Summary
from qpmihc.results.tallies import TallyHeader

_FAMILIES: dict[str, tuple[Family, ...]] = {
    "drawn_area_mm2": ("counts", "densities"),
    "tissue_area_mm2": ("counts", "densities"),
    "unreadable_area_mm2": ("counts", "densities"),
    "band_area_mm2": ("densities",),
    "cell_count": ("counts",),
    "count": ("counts",),
    "area_mm2": ("counts",),
    "density_per_mm2": ("densities",),
    "area_share": ("densities",),
    "target_area_share": ("densities",),
    "expected_count": ("densities",),
    "enrichment": ("densities",),
    "lowest_fragment_share": ("fragments",),
    "highest_fragment_share": ("fragments",),
}
"""Any other statistic is of its table's own family: a share or a score, or a distance."""
_COORDINATES = {"from_um", "to_um", "radius_um", "x_um", "y_um"}
_CLASS_LABELS = ("class", "from_class", "to_class", "target")


def withhold(
    summary: Summary, flags: Sequence[Flag], region_class: str, header: TallyHeader
) -> Summary:
    """The summary of a class of region, with NaN for whatever one of these flags withholds."""
    if not flags:
        return summary

    def in_doubt(families: Sequence[Family], names: Sequence[str]) -> bool:
        members = [member for name in names for member in header.members[name]]
        return any(is_withheld(flags, family, members, region_class) for family in families)

    def emptied(row: Row, is_distance: bool = False) -> Row:
        names = [row[label] for label in _CLASS_LABELS if label in row]
        return {
            key: np.nan
            if _is_number(key) and in_doubt(_families(key, is_distance), names)
            else value
            for key, value in row.items()
        }

    target = [header.target] if header.target else []
    return Summary(
        totals=emptied(summary.totals),
        composition=[emptied(row) for row in summary.composition],
        # A doubt about a scarce target leaves the tissue outside it as it is.
        sides=[emptied(row, is_distance=row["zone"] == "inside") for row in summary.sides],
        distances=[emptied(row, is_distance=True) for row in summary.distances],
        bands=[emptied(row, is_distance=True) for row in summary.bands],
        curves=[emptied(row, is_distance=True) for row in summary.curves],
        tests=[emptied(row, is_distance=True) for row in summary.tests],
        fragments=[row for row in summary.fragments if not in_doubt(["fragments"], [row["class"]])],
        cumulative={
            name: curve
            for name, curve in summary.cumulative.items()
            if not in_doubt(["distances"], [name, *target])
        },
        dab_histogram=[] if in_doubt(["shares"], []) else summary.dab_histogram,
    )


def _is_number(key: str) -> bool:
    return key not in _COORDINATES and Column(key).is_measurement


def _families(statistic: str, is_distance: bool) -> tuple[Family, ...]:
    if is_distance:
        return ("distances", *_FAMILIES.get(statistic, ()))
    return _FAMILIES.get(statistic, ("shares",))
