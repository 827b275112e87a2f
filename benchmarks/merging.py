"""Merging synthetic areas that all touch, as a pixel classifier's tiles do, beside one union of them all."""

import numpy as np
import shapely

from benchmarks.common import print_table, time_call
from qpmihc.spatial.merging import merged

MOST_FOR_PEER = 100_000


def tiles(count):
    """Squares on seven tenths of a grid: one vast piece full of holes, and many small ones."""
    side = round((count / 0.7) ** 0.5)
    x, y = np.divmod(np.random.default_rng(0).permutation(side**2)[:count], side)
    return shapely.box(x, y, x + 1, y + 1)


def main(counts=(10_000, 100_000, 1_000_000)):
    rows = []
    for count in counts:
        ours = time_call(merged, shapes := tiles(count))
        assert shapely.area(ours.value).sum() == count
        peer = (
            f"{time_call(shapely.union_all, shapes).cpu_s:.1f}" if count <= MOST_FOR_PEER else "-"
        )
        rows.append(
            [
                f"{count:,}",
                f"{ours.cpu_s:.1f}",
                f"{ours.cpu_s / count * 1e6:.0f}",
                f"{ours.peak_mb:.0f}",
                peer,
            ]
        )
    print_table(
        "Merging touching areas",
        ["Areas", "CPU s", "µs an area", "Peak MB", "union_all, CPU s"],
        rows,
    )


if __name__ == "__main__":
    main()
