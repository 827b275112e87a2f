import numpy as np
import pytest
from scipy.spatial.distance import cdist

from qpmihc.spatial.hot_spot import hot_spot


def test_by_hand():
    xy = np.column_stack([[0, 1, 2, 10, 11, 13, 30], np.zeros(7)])
    wanted = np.array([[1, 0, 0, 1, 0, 1, 1], [1, 1, 1, 0, 0, 0, 0]], bool)
    scattered, together = (hot_spot(xy, each, 3) for each in wanted)
    assert scattered.share == pytest.approx(2 / 3) and scattered.x >= 10
    assert together == (1, 0, 0, 2)


@pytest.mark.parametrize("seed", range(3))
def test_it_is_a_real_circle_and_within_a_point_of_the_best_one(seed):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 700, (4000, 2))
    positive = rng.random(4000) < 0.1 + 0.4 * np.exp(-((xy - (200, 450)) ** 2).sum(axis=1) / 100**2)
    best = positive[np.argpartition(cdist(xy, xy), 499)[:, :500]].mean(axis=1).max()
    spot = hot_spot(xy, positive, 500)
    inside = np.hypot(*(xy - (spot.x, spot.y)).T) <= spot.radius + 1e-9
    assert inside.sum() == 500 and positive[inside].mean() == spot.share
    assert best - 0.01 <= spot.share <= best
