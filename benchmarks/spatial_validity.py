"""Whether the statistics say what they claim, on simulated tissue: the test's error rate, and the share's interval."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from benchmarks.common import print_table
from benchmarks.patterns import (
    blobs,
    c_shape,
    clustered,
    image_result,
    spaced_blobs,
    uniform,
    within,
)
from qpmihc.core.geometry import Geometry, union_of
from qpmihc.results.arrangement import Arrangement
from qpmihc.results.association import association_tally, shift_sums
from qpmihc.results.distances import Distances
from qpmihc.spatial.blocks import tissue_blocks
from qpmihc.spatial.outline import as_points
from qpmihc.spatial.settings import SpatialSettings
from qpmihc.spatial.shares import between_field_interval, field_interval
from qpmihc.spatial.shifts import judge

Rng = np.random.Generator
RUNS = 200


def shift_p_values(
    classes: dict[str, NDArray], tissue: Geometry, seed: int, shifts: int = 99
) -> dict[str, float]:
    """The p-value in each zone for the first class against the second."""
    source, target = classes
    arranged = Arrangement(image_result(classes, tissue), SpatialSettings(shifts=shifts, seed=seed))
    tally = association_tally(arranged, arranged.pools[0], Distances(arranged).signed)
    zones = [key[3] for key in tally if key[:3] == ("shift_observed", source, target)]
    return {zone: judge(shift_sums(tally, source, target, zone)).p_value for zone in zones}


def shuffled_p_value(cells: NDArray, others: NDArray, rng: Rng) -> float:
    """The usual test, which shuffles the labels."""
    pairs = KDTree(np.vstack([cells, others])).query_pairs(30, output_type="ndarray")
    labels = np.arange(len(cells) + len(others)) < len(cells)
    mixed = np.array(
        [
            np.diff(one[pairs]).sum()
            for one in [labels, *(rng.permutation(labels) for _ in range(99))]
        ]
    )
    return float(np.mean(np.abs(mixed - mixed.mean()) >= abs(mixed[0] - mixed.mean())))


def windows(rng: Rng) -> dict[str, Geometry]:
    square = shapely.box(0, 0, 1000, 1000)
    return {
        "C with a hole": c_shape(1200),
        "Full of holes": square - union_of(spaced_blobs(1000, 200, 16, 1.6, rng)),
        "Three parts": union_of(
            shapely.buffer(shapely.points([(350, 350), (1300, 400), (800, 1300)]), 330)
        ),
    }


def rejection_rates(tissue: Geometry, rng: Rng, runs: int) -> list[float]:
    """How often p is 0.05 or less: under independence, four ways, and then with a real attraction."""
    found = []
    for seed in range(runs):
        cells, tumour = clustered(tissue, 30, 12, 20, rng), clustered(tissue, 20, 30, 30, rng)
        centres = uniform(tissue.envelope.buffer(100), 25, rng)
        nests = shapely.get_parts(
            union_of(blobs(centres, rng.uniform(30, 70, len(centres)), 40, 0.15, rng))
        )
        drawn_in = np.vstack(
            [cells, within(tissue, rng.normal(rng.choice(tumour, len(cells) // 2), 15))]
        )
        to_nests = shift_p_values({"CD8": cells, "K17": nests}, tissue, seed)
        to_cells = [
            shift_p_values({"CD8": one, "CK": tumour}, tissue, seed)["near"]
            for one in (cells, drawn_in)
        ]
        found.append(
            [to_cells[0], *to_nests.values(), shuffled_p_value(cells, tumour, rng), to_cells[1]]
        )
    return (100 * (np.array(found) <= 0.05).mean(axis=0)).tolist()


def patchy_marrow(size_um: tuple[int, int], patch_um: float, rng: Rng) -> tuple[NDArray, NDArray]:
    """Cells, and which are positive. The odds are log-normal, in patches about this wide."""
    sigma, margin = patch_um / 4 / 20, int(patch_um / 20) + 1
    field = (
        gaussian_filter(rng.normal(size=np.add(size_um, 20) // 20 + 2 * margin), sigma)
        * 2
        * np.pi**0.5
        * sigma
    )
    xy = rng.uniform(0, size_um, (size_um[0] * size_um[1] // 200, 2))
    return xy, rng.random(len(xy)) < chance_of(field[tuple((xy // 20).astype(int).T + margin)])


def chance_of(field: NDArray) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(2.6 - 1.2 * field))


def true_share() -> float:
    places, weights = np.polynomial.hermite_e.hermegauss(40)
    return float(np.average(chance_of(places), weights=weights))


def coverage(size_um: tuple[int, int], patch_um: float, rng: Rng, runs: int) -> list[float]:
    """How often the interval from blocks, and the binomial one, holds the true share; and the former's width."""
    found = []
    for _ in range(runs):
        xy, positive = patchy_marrow(size_um, patch_um, rng)
        blocks = tissue_blocks(as_points(xy), size_um[0] * size_um[1])
        ours = between_field_interval(np.bincount(blocks, positive), np.bincount(blocks))
        binomial = field_interval(positive.sum(), len(positive))
        found.append(
            [*(low <= true_share() <= high for low, high in (ours, binomial)), ours[1] - ours[0]]
        )
    return (100 * np.mean(found, axis=0)).tolist()


def main(runs: int = RUNS) -> None:
    rng = np.random.default_rng(0)
    print_table(
        f"The test at p ≤ 0.05 on clustered patterns: % of {runs} runs that reject (5 is right under chance)",
        [
            "Tissue",
            "Near cells",
            "Inside nests",
            "Near nests",
            "Near cells, by label shuffling",
            "A real attraction",
        ],
        ([name, *rejection_rates(tissue, rng, runs)] for name, tissue in windows(rng).items()),
    )
    sizes = {"0.5 × 0.4": (500, 400), "2 × 2": (2000, 2000), "10 × 1.2": (10_000, 1200)}
    print_table(
        f"The positive share's 95% interval on patchy marrow ({true_share():.1%} positive): % of {2 * runs} that cover",
        ["Tissue (mm)", "Patches (µm)", "From blocks", "Binomial", "Width (points)"],
        (
            [name, patch, *coverage(size, patch, rng, 2 * runs)]
            for name, size in sizes.items()
            for patch in (100, 300, 600)
        ),
    )


if __name__ == "__main__":
    main()
