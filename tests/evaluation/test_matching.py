import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from qpmihc.core.objects import make_objects
from qpmihc.evaluation.matching import confusion, disc_counts, match_points
from tests.common import f1_scores


def dots(*rows):
    return make_objects(
        [shapely.Point(x, y) for x, y, _ in rows], {"class": [name for *_, name in rows]}
    )


def squares(*rows):
    return make_objects(
        [shapely.box(x, y, x + side, y + side) for x, y, side, _ in rows],
        {"class": [row[3] for row in rows]},
    )


def test_confusion_worked_by_hand():
    truth = dots((0, 0, "A"), (20, 0, "A"), (40, 0, "B"), (60, 0, "B"))
    found = dots((1, 0, "A"), (2, 0, "A"), (20, 1, "B"), (40, 3, "B"), (60, 3.1, "B"))
    matrix = confusion(found, truth, ["A", "B"], 1, 3)
    assert matrix.tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]
    assert f1_scores(matrix) == pytest.approx([2 / 4, 2 / 5])


def test_assignment_finds_the_pair_that_taking_the_nearest_first_would_lose():
    assert (
        confusion(dots((1, 0, "A"), (-2.5, 0, "A")), dots((0, 0, "A"), (3.5, 0, "A")), ["A"], 1, 3)[
            0, 0
        ]
        == 2
    )


def test_the_radius_is_in_micrometres_along_each_axis():
    truth, found = dots((0, 0, "A"), (100, 100, "A")), dots((10, 0, "A"), (100, 110, "A"))
    assert confusion(found, truth, ["A"], (0.25, 0.5), 3.75).tolist() == [[1, 1], [1, 0]]


def test_an_undecided_dot_is_neither_hit_nor_miss_and_excuses_one_cell():
    truth = dots((0, 0, "Ignore*"), (20, 0, "Ignore*"), (40, 0, "A"))
    found = dots((0, 0, "A"), (1, 0, "A"), (40, 0, "Ignore*"))
    assert confusion(found, truth, ["A"], 1, 3).tolist() == [[0, 0], [1, 0]]


def test_nothing_against_nothing_has_no_score():
    assert np.isnan(f1_scores(confusion(make_objects(), make_objects(), ["A"], 1, 3))).all()


@given(st.integers(2, 60), st.integers(0, 10**6))
@example(2500, 0)
@example(60, 524289)
def test_matching_equals_a_dense_assignment(most, seed):
    rng = np.random.default_rng(seed)
    first, second = (
        rng.random((rng.integers(most // 2, most), 2)).round(2) * (most * 12) ** 0.5
        for _ in range(2)
    )
    distances = cdist(first, second).round(9)  # a pair exactly at the radius counts
    best = distances[linear_sum_assignment(np.where(distances <= 3, distances, 1e6))]
    one, other = match_points(first, second, 3)
    assert len(set(one)) == len(set(other)) == len(one) == (best <= 3).sum()
    assert distances[one, other].sum() == pytest.approx(best[best <= 3].sum(), abs=1e-2)


def test_discs_worked_by_hand():
    truth = dots((0, 0, "A"), (50, 0, "A"), (100, 0, "B"), (150, 0, "Ignore*"))
    found = squares(
        (5, -1, 2, "A"),
        (7, -1, 2, "A"),
        (-3, -1, 2, "A"),
        (55.5, -1, 2, "A"),
        (99, -1, 2, "A"),
        (149, -1, 2, "B"),
    )
    assert disc_counts(found, truth, ["A", "B"], 1).tolist() == [[2, 2, 1], [0, 0, 1]]


def test_one_giant_blob_satisfies_the_discs_but_not_one_to_one():
    truth, blob = dots(*((x, 5, "A") for x in range(0, 100, 10))), squares((-10, -10, 130, "A"))
    assert disc_counts(blob, truth, ["A"], 1).tolist() == [[1, 0, 0]]
    assert f1_scores(confusion(blob, truth, ["A"], 1, 5))[0] == 0
