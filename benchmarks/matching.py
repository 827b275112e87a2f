"""One-to-one matching beside the CD138 paper's dense assignment, which needs memory for every pair of cells."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.common import print_table, time_call
from qpmihc.evaluation.matching import match_points

RADIUS_UM, UM2_A_CELL, MOST_DENSE = 3.75, 70, 5_000


def dense(first, second):
    distances = cdist(first, second)
    return np.count_nonzero(
        distances[linear_sum_assignment(np.where(distances <= RADIUS_UM, distances, 1e6))]
        <= RADIUS_UM
    )


def main():
    rng, rows = np.random.default_rng(0), []
    for count in (200, 2_000, 5_000, 100_000, 1_000_000):
        first = rng.random((count, 2)) * (count * UM2_A_CELL) ** 0.5
        second = first + rng.normal(0, 1.5, first.shape)
        ours = time_call(match_points, first, second, RADIUS_UM, repeat=3 if count < 1e5 else 1)
        rows.append([f"{count:,}", f"{ours.cpu_s * 1e3:.1f}", f"{ours.peak_mb:.0f}", "-", "-"])
        if count <= MOST_DENSE:
            peer = time_call(dense, first, second)
            assert peer.value == ours.value.shape[1]
            rows[-1][3:] = f"{peer.cpu_s * 1e3:.1f}", f"{peer.peak_mb:.0f}"
    print_table(
        "Matching cells to dots",
        ["Cells", "CPU ms", "Peak MB", "Dense assignment, CPU ms", "Its peak MB"],
        rows,
    )


if __name__ == "__main__":
    main()
