"""`nearest_distances` beside `geopandas.sjoin_nearest` and rtree, on synthetic shapes."""

import geopandas as gpd
import numpy as np
import rtree
import shapely
from numpy.typing import NDArray

from benchmarks.common import print_table, time_call
from benchmarks.patterns import blobs, cell_outlines, giant_nest, spaced_blobs
from qpmihc import nearest_distances
from qpmihc.core.geometry import Shapes

SIDE_UM, CELLS = 3000, 27_000


def by_sjoin(sources: Shapes, targets: Shapes) -> NDArray[np.float64]:
    joined = gpd.sjoin_nearest(
        gpd.GeoDataFrame(geometry=sources), gpd.GeoDataFrame(geometry=targets), distance_col="d"
    )
    return joined["d"].groupby(level=0).first().to_numpy()


def boxes_by_rtree(sources: Shapes, targets: Shapes) -> None:
    """Only the first step of a search with rtree: each source's nearest box among the targets' edges."""
    xy, ring = shapely.get_coordinates(shapely.get_rings(targets), return_index=True)
    edges = np.stack([xy[:-1], xy[1:]])[:, ring[:-1] == ring[1:]]
    index = rtree.Index((np.arange(edges.shape[1]), edges.min(axis=0), edges.max(axis=0)))
    index.nearest_v(*np.hsplit(shapely.bounds(sources), 2), num_results=1, strict=True)


def main() -> None:
    rng = np.random.default_rng(0)
    cells = cell_outlines(rng.uniform(0, SIDE_UM, (CELLS, 2)), rng)
    mixed = [
        blobs(rng.uniform(0, SIDE_UM, (count, 2)), np.full(count, size / 20), size, 0.2, rng)
        for count, size in ((200, 300), (40, 1000), (6, 3000))
    ]
    cases = {
        "246 nests of 300 to 3,000 vertices": (np.concatenate(mixed), CELLS // 4),
        "1,800 nests of 120 vertices": (spaced_blobs(SIDE_UM, 1800, 120, 1, rng), CELLS // 4),
        "One nest of 50,000 vertices": (
            np.array([giant_nest(SIDE_UM, 50_000, 0, rng)]),
            CELLS // 20,
        ),
        "5,400 other cells": (
            cell_outlines(rng.uniform(0, SIDE_UM, (CELLS // 5, 2)), rng),
            CELLS // 4,
        ),
    }
    rows = []
    for name, (targets, sample) in cases.items():
        ours = time_call(nearest_distances, cells, targets, repeat=2)
        peer, boxes = (
            time_call(by_sjoin, cells[:sample], targets),
            time_call(boxes_by_rtree, cells, targets),
        )
        each, peers = ours.cpu_s / CELLS * 1e6, peer.cpu_s / sample * 1e6
        error = float(np.abs(ours.value[:sample] - peer.value).max())
        rows.append([name, each, peers, f"{peers / each:.1f}×", error, boxes.cpu_s / CELLS * 1e6])
    header = [
        "Targets",
        "qpmihc",
        "sjoin_nearest",
        "Speed-up",
        "Largest difference (µm)",
        "rtree, boxes alone",
    ]
    print_table(
        f"Outline-to-outline nearest distance from {CELLS:,} cells: core-µs a cell", header, rows
    )


if __name__ == "__main__":
    main()
