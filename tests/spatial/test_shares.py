import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from qpmihc.spatial.shares import (
    MIN_FIELDS,
    NO_SNAPSHOT,
    between_field_interval,
    field_interval,
    pooled_share,
    verdict,
)

fields = st.lists(st.tuples(st.integers(0, 500), st.integers(1, 500)), min_size=2, max_size=12)


@pytest.mark.parametrize(("positive", "total"), [(0, 10), (3, 17), (250, 2000), (9, 9)])
def test_a_field_has_the_exact_binomial_interval(positive, total):
    assert field_interval(positive, total) == pytest.approx(
        tuple(binomtest(positive, total).proportion_ci())
    )


def test_three_fields_worked_by_hand():
    # Without each field the share is 0.25, 0.20, 0.15: a jackknife variance of 1/300, plus (10/300)² = 1/225.
    # 0.2 × 0.8 × 225 = 36 independent cells, and (1.96 / 4.303)² of them at two degrees of freedom.
    effective = 36 * (1.959964 / 4.302653) ** 2
    expected = field_interval(0.2 * effective, effective)
    assert between_field_interval([10, 20, 30], [100, 100, 100]) == pytest.approx(
        expected, rel=1e-5
    )


def test_fields_without_cells_are_no_evidence():
    assert np.isnan(between_field_interval([5, 0, 0], [50, 0, 0])).all()
    assert between_field_interval([5, 9, 0], [50, 40, 0]) == between_field_interval(
        [5, 9], [50, 40]
    )


@pytest.mark.parametrize(
    ("snapshots", "positives", "totals"),
    [
        (NO_SNAPSHOT, [1, 2, 3, 14, 0], [10, 20, 30, 40, 0]),
        ([0, 0, 3, 3, 4], [3, 17], [30, 70]),
        ([0, 0, 0, 0, 1], [1, 2, 3, 14], [10, 20, 30, 40]),
        ([NO_SNAPSHOT, NO_SNAPSHOT, 0, 0, 0], [1, 2, 17], [10, 20, 70]),
    ],
    ids=["slides", "snapshots", "one snapshot with cells", "a slide and a snapshot"],
)
def test_snapshots_are_compared_whole_and_slides_by_their_blocks(snapshots, positives, totals):
    share = pooled_share([1, 2, 3, 14, 0], [10, 20, 30, 40, 0], snapshots)
    assert share == pytest.approx((0.2, *between_field_interval(positives, totals)))


def test_no_cells_have_no_share():
    assert np.isnan([pooled_share([], []), pooled_share([0, 0], [0, 0], [0, 1])]).all()


@given(fields)
def test_the_pooled_interval_is_never_narrower_than_counting_error(counts):
    positive, negative = np.array(counts).T
    low, high = between_field_interval(positive, positive + negative)
    counting_low, counting_high = field_interval(positive.sum(), (positive + negative).sum())
    assert 0 <= low <= counting_low <= counting_high <= high <= 1


@pytest.mark.parametrize("count", [MIN_FIELDS, 12])
def test_the_pooled_interval_covers_a_patchy_synthetic_slide_where_the_binomial_does_not(count):
    random = np.random.default_rng(0)
    total = random.poisson(800, (500, count))
    positive = random.binomial(total, random.beta(1.5, 8.5, total.shape))
    between = np.array(
        [between_field_interval(*case) for case in zip(positive, total, strict=True)]
    )
    binomial = np.array(
        [field_interval(*case) for case in zip(positive.sum(1), total.sum(1), strict=True)]
    )
    assert ((between[:, 0] <= 0.15) & (between[:, 1] >= 0.15)).mean() >= 0.93
    assert ((binomial[:, 0] <= 0.15) & (binomial[:, 1] >= 0.15)).mean() < 0.5


@pytest.mark.parametrize(
    ("low", "high", "count", "expected"),
    [
        (0.02, 0.099, 5, "below"),
        (0.02, 0.1, 5, "undecided"),
        (0.1, 0.2, 5, "above"),
        (0.5, 0.6, 4, "too_few_fields"),
        (0.5, 0.6, None, "above"),
    ],
)
def test_verdicts_on_ten_percent(low, high, count, expected):
    assert verdict(low, high, 0.1, count) == expected
