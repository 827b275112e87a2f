"""The DAB models on real slides: `python -m benchmarks.accuracy.ihc [PART ...]`. Nothing is trained."""

from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

import qpmihc
from benchmarks.accuracy.common import run_parts
from benchmarks.common import print_table, shared
from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.objects import Objects
from qpmihc.core.scoring import MEMBRANE_SCORE, NUCLEAR_SCORE, POSITIVE
from qpmihc.evaluation.agreement import icc
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Slide

LAMPS = {
    "as taken": (1, 1, 1),
    "dim and warm": (0.75, 0.66, 0.5),
    "dim and blue": (0.55, 0.62, 0.72),
}
"""The share of red, green and blue that is left. The last two are synthetic, and darken the corners by a sixth."""


def index(slide: Slide, area: shapely.Geometry | None = None) -> float:
    """In per cent."""
    return _percent_positive(qpmihc.detect(slide, qpmihc.load_model("dab-nuclear"), area))


def ki67() -> None:
    """The defaults were chosen on these fields."""
    counted, found = [], {lamp: [] for lamp in LAMPS}
    for path in sorted((shared() / "data/ki67").glob("*.jpg")):
        labels = qpmihc.read_objects(path.with_suffix(".geojson"))
        tumour = union_of(labels.geometry[labels["class"] == "Tumor"].to_numpy())
        dots = labels[labels["class"].isin(["Negative", POSITIVE])].explode()
        counted.append(
            _percent_positive(dots[shapely.intersects_xy(tumour, *centroids(dots.geometry).T)])
        )
        for lamp, light in LAMPS.items():
            found[lamp].append(index(ArraySlide(_lit(path, light), 0.5), tumour))
    rows = []
    for lamp, indices in found.items():
        errors = np.subtract(indices, counted)
        rows.append([lamp, icc(indices, counted), np.abs(errors).mean(), errors.mean()])
    print_table(
        "The index inside `Tumor`, 15 fields (tuned)",
        ["Light", "ICC", "Mean error, points", "Bias"],
        rows,
    )


def scanners() -> None:
    first, second = (
        index(qpmihc.open_slide(path)) for path in sorted((shared() / "data/slides").glob("OS-2-*"))
    )
    print_table(
        "One tissue on two scanners",
        ["NDPI, %", "VSI, %", "Points apart"],
        [[first, second, abs(first - second)]],
    )


def cd138() -> None:
    """The defaults were chosen on `cd138/train`."""
    evaluation = qpmihc.evaluate(
        shared() / "data/cd138/test", "dab-membrane", pixel_size_um=0.25, radius_um=3.75
    )
    print(evaluation)


def no_dab() -> None:
    """Each H&E image's share of cells that either model would call positive."""
    data, model, rows = shared() / "data", qpmihc.load_model("dab-nuclear"), []
    for pattern, pixel_size_um in (
        ("slides/cmu-1*.svs", None),
        ("brca-m2c/test/*.jpg", 0.5),
        ("glands/test/*.jpg", 1.24),
    ):
        slides = (qpmihc.open_slide(path, pixel_size_um) for path in sorted(data.glob(pattern)))
        scores = [
            qpmihc.detect(slide, model)[[NUCLEAR_SCORE, MEMBRANE_SCORE]].to_numpy()
            for slide in slides
        ]
        cutoffs = [
            qpmihc.load_model(name).card.scoring.cutoffs[0]
            for name in ("dab-nuclear", "dab-membrane")
        ]
        highest = np.max([100 * (each >= cutoffs).mean(axis=0) for each in scores], axis=0)
        rows.append(
            [
                f"`{pattern}`",
                len(scores),
                *100 * (np.concatenate(scores) >= cutoffs).mean(axis=0),
                *highest,
            ]
        )
    header = [
        "H&E",
        "Images",
        "`dab-nuclear`, %",
        "`dab-membrane`, %",
        "Highest image, nuclear",
        "Highest, membrane",
    ]
    print_table("Slides with no DAB", header, rows)


def _percent_positive(cells: Objects) -> float:
    return 100 * float((cells["class"] == POSITIVE).mean())


def _lit(path: Path, light: tuple[float, float, float]) -> NDArray[np.uint8]:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    if max(light) == 1:
        return pixels
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in pixels.shape[:2]), indexing="ij")
    return (pixels * np.array(light) * (1 - (x**2 + y**2) / 12)[..., None]).round().astype(np.uint8)


if __name__ == "__main__":
    run_parts(ki67, scanners, cd138, no_dab)
