"""`--compare KEY`: do the main measures differ between groups of cases? Each case is one observation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qpmihc.core.errors import InputError
from qpmihc.inputs.cases import metadata_value
from qpmihc.results.cohort import Case, natural_order
from qpmihc.results.columns import Table
from qpmihc.results.headline import Measure
from qpmihc.results.statistics import Row

MOST_GROUPS = 6

_TAIL = 0.025
_MOST_PAIRS_FOR_EXACT = 2500


class Shift(NamedTuple):
    """How far one group's values lie above another's, with the 95% interval. It is NaN if the groups are too small."""

    estimate: float
    low: float
    high: float


class Comparison(NamedTuple):
    key: str
    groups: dict[str, list[str]]
    """The names of each group's cases."""
    ungrouped: list[str]
    """The cases with no value for the key, or with several."""
    values: dict[Measure, dict[str, pd.Series]]
    """For each measure and group, the values that are not empty, under their cases' names."""
    rows: dict[Measure, list[Row]]

    @property
    def table(self) -> Table:
        return Table.of_rows([row for rows in self.rows.values() for row in rows])


def compare_groups(
    cases: Sequence[Case], table: Table, measures: Sequence[Measure], key: str
) -> Comparison:
    """Compare the groups that a metadata key makes of the cases. `table` has a row for each of them, in order."""
    groups = _groups(cases, key)
    frame = table.frame.set_axis([case.name for case in cases])
    values, rows = {}, {}
    for measure in (measure for measure in measures if measure.is_outcome):
        column = frame.iloc[:, table.columns.index(measure.column)].astype(float)
        values[measure] = {name: column[members].dropna() for name, members in groups.items()}
        rows[measure] = [
            {"measure": column.name, "key": key, **row} for row in _tests(values[measure])
        ]
    every_row = [row for own in rows.values() for row in own]
    for test in {row["test"] for row in every_row}:
        family = [row for row in every_row if row["test"] == test]
        for row, adjusted in zip(
            family, holm([row["rank_p_value"] for row in family]), strict=True
        ):
            row["adjusted_p_value"] = adjusted
    grouped = {name for members in groups.values() for name in members}
    return Comparison(
        key, groups, [case.name for case in cases if case.name not in grouped], values, rows
    )


def _groups(cases: Sequence[Case], key: str) -> dict[str, list[str]]:
    """Values that differ only in letter case are one group."""
    spellings: dict[str, str] = {}
    groups: dict[str, list[str]] = {}
    for case in cases:
        given = [metadata_value(own, key) for own in case.metadata]
        own = {spellings.setdefault(value.casefold(), value) for value in given if value}
        if len(own) == 1:
            groups.setdefault(own.pop(), []).append(case.name)
    names = sorted(groups, key=natural_order)
    if not names:
        keys = sorted({name for case in cases for own in case.metadata for name in own})
        raise InputError(
            f"--compare {key}: no case has one value for that key. The keys: {', '.join(keys) or 'none'}."
        )
    if not 2 <= len(names) <= MOST_GROUPS:
        raise InputError(
            f"--compare {key} needs 2 to {MOST_GROUPS} groups of cases, and finds {len(names)}: "
            f"{', '.join(names[:10])}. Give a metadata key whose values name the groups."
        )
    return {name: groups[name] for name in names}


def _tests(values: Mapping[str, pd.Series]) -> Iterator[Row]:
    from scipy.stats import kruskal, mannwhitneyu

    for (name_a, a), (name_b, b) in combinations(values.items(), 2):
        shift = hodges_lehmann(a.to_numpy(), b.to_numpy())
        yield {
            "test": "Mann-Whitney",
            "group_a": name_a,
            "group_b": name_b,
            "cases_a": len(a),
            "cases_b": len(b),
            "median_a": a.median(),
            "median_b": b.median(),
            "difference": shift.estimate,
            "difference_low": shift.low,
            "difference_high": shift.high,
            "rank_p_value": float(mannwhitneyu(a, b).pvalue) if len(a) and len(b) else np.nan,
        }
    if len(values) > 2:
        filled = [own for own in values.values() if len(own)]
        can_test = len(filled) > 1 and pd.concat(filled).nunique() > 1
        yield {
            "test": "Kruskal-Wallis",
            "rank_p_value": float(kruskal(*filled).pvalue) if can_test else np.nan,
        }


def hodges_lehmann(a: NDArray, b: NDArray) -> Shift:
    """The median of all the differences b − a, with the interval of the shifts that the rank test would not reject."""
    differences = np.sort(np.subtract.outer(b, a).ravel())
    if not len(differences):
        return Shift(np.nan, np.nan, np.nan)
    outside = _critical_count(len(a), len(b))
    low, high = (
        (differences[outside], differences[-1 - outside]) if outside >= 0 else (np.nan, np.nan)
    )
    return Shift(float(np.median(differences)), float(low), float(high))


def _critical_count(m: int, n: int) -> int:
    """The largest Mann-Whitney U with a chance of at most 2.5% for groups of these sizes, or -1 if there is none."""
    from scipy.special import ndtri

    if m * n > _MOST_PAIRS_FOR_EXACT:
        return max(
            int(np.floor(m * n / 2 - 0.5 + ndtri(_TAIL) * np.sqrt(m * n * (m + n + 1) / 12))), -1
        )
    m, n = sorted((m, n))
    lowest_sum = m * (m + 1) // 2
    ways = np.zeros(
        (m + 1, lowest_sum + m * n + 1)
    )  # to choose so many of the ranks, with such a sum
    ways[0, 0] = 1
    for rank in range(1, m + n + 1):
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    chances = np.cumsum(ways[m, lowest_sum:]) / ways[m].sum()
    return int(np.searchsorted(chances, _TAIL + 1e-12)) - 1


def holm(p_values: Sequence[float]) -> NDArray[np.float64]:
    """Holm's adjustment for the number of tests. A NaN is no test."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
