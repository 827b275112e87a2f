"""The `regions` task beside a random forest on the same labels: `python -m benchmarks.accuracy.regions [PART ...]`.

The forest stands in for QuPath's pixel classifier. Both are scored on every pixel of the fields, at the model's scale.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

import qpmihc
from benchmarks.accuracy.common import run_parts, trained
from benchmarks.common import print_table, shared
from benchmarks.mosaics import mosaic
from qpmihc.core.geometry import Geometry, cell_centres, union_of
from qpmihc.core.objects import make_objects
from qpmihc.evaluation.agreement import icc
from qpmihc.evaluation.overlap import by_class
from qpmihc.inputs.dataset import Dataset
from qpmihc.inputs.labels import LabelledImage
from qpmihc.inputs.strokes import OTHER
from qpmihc.models.folder import Model
from qpmihc.slides.slide import Slide
from qpmihc.tasks.regions.train import PIXEL_SIZE_UM

Mask = NDArray[np.bool_]
Divider = Callable[[Slide], Mask]

_FOLDS = 3
_STROKED_IMAGES, _STROKED_SHARE = 10, 0.05
_BRUSH_UM, _STEP_UM, _STEPS = 10.0, 8.0, 10
_FOREST_SAMPLES, _FOREST_SMOOTHING_UM = 20_000, 6.0


@cache
def labelled(folder: str, pixel_size_um: float) -> list[LabelledImage]:
    return Dataset(shared() / "data" / folder, pixel_size_um).strokes()


def stroked(image: LabelledImage, name: str, rng: np.random.Generator) -> LabelledImage:
    """Wandering strokes of either class in turn, each cut off where its class ends."""
    truth, pixel_um = by_class(image.outlines, [name, OTHER]), image.slide.require_pixel_size()[0]
    painted = np.array([shapely.Polygon()] * 2)
    while (areas := shapely.area(painted)).sum() < _STROKED_SHARE * image.area.area:
        code, start = areas.argmin(), rng.uniform(0, image.slide.size)
        if shapely.contains_xy(truth[code], *start):
            headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, _STEPS).cumsum()
            path = (
                start
                + np.column_stack([np.cos(headings), np.sin(headings)]).cumsum(axis=0)
                * _STEP_UM
                / pixel_um
            )
            stroke = shapely.LineString(path).buffer(_BRUSH_UM / 2 / pixel_um)
            painted[code] = union_of([painted[code], union_of(stroke & truth[code])])
    return replace(
        image, area=union_of(painted), outlines=make_objects(painted, {"class": [name, OTHER]})
    )


def _mask(shape: Geometry, slide: Slide) -> Mask:
    x, y = slide.downsample(PIXEL_SIZE_UM)
    window = slide.grid((x, y))
    rows, columns = np.ogrid[: window.height, : window.width]
    shapely.prepare(shape)
    return shapely.contains_xy(shape, (columns + 0.5) * x, (rows + 0.5) * y)


def _truth(image: LabelledImage, name: str) -> Mask:
    return _mask(by_class(image.outlines, [name])[0], image.slide)


def _features(slide: Slide) -> NDArray:
    pixels = slide.read(slide.grid(slide.downsample(PIXEL_SIZE_UM)), PIXEL_SIZE_UM).pixels
    return multiscale_basic_features(pixels, sigma_min=1, sigma_max=16, channel_axis=-1, workers=1)


def forest(images: Sequence[LabelledImage], name: str) -> Divider:
    """Its chances are smoothed as the network's are."""
    rng, samples, labels = np.random.default_rng(0), [], []
    for image in images:
        known = np.flatnonzero(_mask(image.area, image.slide))
        chosen = rng.permutation(known)[: _FOREST_SAMPLES // len(images)]
        samples.append(_features(image.slide).reshape(-1, 60)[chosen])
        labels.append(_truth(image, name).ravel()[chosen])
    trees = RandomForestClassifier(50, max_depth=12, random_state=0).fit(
        np.vstack(samples), np.concatenate(labels)
    )

    def divide(slide: Slide) -> Mask:
        features = _features(slide)
        chance = trees.predict_proba(features.reshape(-1, 60))[:, 1].reshape(features.shape[:2])
        return cv2.GaussianBlur(chance, (0, 0), _FOREST_SMOOTHING_UM / PIXEL_SIZE_UM) > 0.5

    return divide


def network(images: Sequence[LabelledImage], name: str) -> Divider:
    started = time.process_time()
    model = trained("regions", images)
    print(
        f"Trained on {len(images)} images in {time.process_time() - started:.0f} CPU s.", flush=True
    )
    return lambda slide: _mask(by_class(qpmihc.detect(slide, model), [name])[0], slide)


def _dice(masks: Sequence[Mask], images: Sequence[LabelledImage], name: str) -> list[float]:
    """Of all pixels together, and the mean of the images'."""
    pairs = [(mask, _truth(image, name)) for mask, image in zip(masks, images, strict=True)]
    twice_shared, both = np.array([(2 * (a & b).sum(), a.sum() + b.sum()) for a, b in pairs]).T
    return [float(twice_shared.sum() / both.sum()), float((twice_shared / both).mean())]


def _on_test(title: str, images: Sequence[LabelledImage]) -> None:
    test, rows = labelled("glands/test", 1.24), []
    for learn in (network, forest):
        divide = learn(images, "Gland")
        rows.append(
            [learn.__name__, *_dice([divide(image.slide) for image in test], test, "Gland")]
        )
    print_table(title, ["", "Dice", "Mean of the images"], rows)


def outlines() -> None:
    _on_test("glands/test, from full outlines", labelled("glands/train", 1.24))


def strokes() -> None:
    rng, images = np.random.default_rng(0), labelled("glands/train", 1.24)
    chosen = rng.permutation(len(images))[:_STROKED_IMAGES]
    _on_test("glands/test, from strokes", [stroked(images[at], "Gland", rng) for at in chosen])


def ki67() -> None:
    images = labelled("ki67", 0.5)
    masks = {"drawn": [_truth(image, "Tumor") for image in images]}
    for learn in (network, forest):
        dividers = [
            learn([image for at, image in enumerate(images) if at % _FOLDS != fold], "Tumor")
            for fold in range(_FOLDS)
        ]
        masks[learn.__name__] = [
            dividers[at % _FOLDS](image.slide) for at, image in enumerate(images)
        ]
    masks["none: the whole field"] = [np.ones_like(mask) for mask in masks["drawn"]]
    cells = [qpmihc.detect(image.slide, qpmihc.load_model("dab-nuclear")) for image in images]
    dotted = np.array([100 * (image.dots["class"] == "Positive").mean() for image in images])
    rows = []
    for name, own in masks.items():
        index = np.array([_index(*each) for each in zip(cells, own, strict=True)])
        rows.append(
            [
                name,
                *_dice(own, images, "Tumor"),
                icc(dotted, index),
                float(np.abs(index - dotted).mean()),
            ]
        )
    header = [
        "Tumour",
        "Dice",
        "Mean of the images",
        "ICC of the index with the dots'",
        "Absolute error, points",
    ]
    print_table(f"ki67, in {_FOLDS} folds", header, rows)


def _index(cells, tumour: Mask) -> float:
    x, y = (cell_centres(cells.geometry, cells["nucleus"]) * 0.5 / PIXEL_SIZE_UM).astype(int).T
    inside = tumour[y.clip(max=tumour.shape[0] - 1), x.clip(max=tumour.shape[1] - 1)]
    return 100 * (cells["class"][inside] == "Positive").mean()


def speed() -> None:
    images, slide = labelled("ki67", 0.5), mosaic("cd138", 2, 2)
    divider, divide = trained("regions", images), forest(images[:3], "Tumor")
    started = time.process_time()
    field_mm2 = divide(images[3].slide).size * PIXEL_SIZE_UM**2 / 1e6
    of_forest = (time.process_time() - started) / field_mm2
    _run_seconds(
        next((shared() / "data/ki67").glob("*.jpg")), "cd138", divider, 0.5
    )  # loads all that any run needs
    rows = []
    for model in ("dab-nuclear", "cd138"):
        alone, both = (
            _run_seconds(slide.path, model, each) / slide.area_mm2 for each in (None, divider)
        )
        rows.append(
            [model, alone, both, f"{both / alone - 1:.0%}", of_forest, of_forest / (both - alone)]
        )
    header = [
        "Cell model",
        "Alone",
        "With --roi-model",
        "More",
        "The forest",
        "Times faster than it",
    ]
    print_table(f"CPU seconds a mm², on a mosaic of {slide.area_mm2:.1f} mm²", header, rows)


def _run_seconds(
    path, model: str, divider: Model | None, pixel_size_um: float | None = None
) -> float:
    started = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        qpmihc.run(
            path, model, out, roi_model=divider, whole_image=True, pixel_size_um=pixel_size_um
        )
    return time.process_time() - started


if __name__ == "__main__":
    run_parts(outlines, strokes, ki67, speed)
