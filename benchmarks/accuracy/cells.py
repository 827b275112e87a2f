"""The bundled cd138, and `train cells` with default settings: python -m benchmarks.accuracy.cells [PART ...]"""

import io
from collections.abc import Callable, Sequence
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from benchmarks.accuracy.common import run_parts, tallies, trained
from benchmarks.accuracy.multiplex import real_fields
from benchmarks.common import print_table, shared, time_call
from qpmihc.evaluation.scorer import Scorer
from qpmihc.inference import device
from qpmihc.inference.engine import Detector
from qpmihc.inputs.labels import LabelledImage, read_labelled
from qpmihc.models.folder import Model, load_model
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.slide import Slide

SUBJECT = r"138-(\d+)"


def cd138(folder: str) -> list[LabelledImage]:
    return read_labelled(shared() / "data" / "cd138" / folder, 0.25, case_key=SUBJECT)


def macro_f1(model: Model, images: Sequence[LabelledImage]) -> float:
    scorer = Scorer(model.card.classes, radius_um=3.75)
    return scorer.by_class(tallies(scorer, model, images))["F1"].mean()


def _jpeg(pixels: np.ndarray) -> Slide:
    Image.fromarray(pixels).save(stored := io.BytesIO(), "JPEG", quality=70)
    return ArraySlide(np.asarray(Image.open(stored)), 0.25)


def _tinted(*gains: float) -> Callable[[np.ndarray], Slide]:
    return lambda pixels: ArraySlide(
        np.clip(pixels * np.array(gains), 0, 255).round().astype(np.uint8), 0.25
    )


def robustness() -> None:
    """The model is not told of the change of scale."""
    changes = {
        "JPEG quality 70": _jpeg,
        "Cells 15% larger": lambda pixels: ArraySlide(pixels, 0.25 * 1.15),
        "Cells 15% smaller": lambda pixels: ArraySlide(pixels, 0.25 * 0.85),
        "Warm light (red +8%, blue −8%)": _tinted(1.08, 1, 0.92),
        "Cool light (red −8%, blue +8%)": _tinted(0.92, 1, 1.08),
    }
    images, detector = cd138("test"), Detector(load_model("cd138"))

    def percentages(change: Callable[[np.ndarray], Slide]) -> np.ndarray:
        """Of each tile, and last of all together."""
        slides = (change(image.slide.read_scaled(image.slide.grid()).pixels) for image in images)
        flags = [
            detector.find(slide, image.area).objects["class"] == "Positive"
            for slide, image in zip(slides, images, strict=True)
        ]
        return 100 * np.array([each.mean() for each in [*flags, np.concatenate(flags)]])

    plain = percentages(lambda pixels: ArraySlide(pixels, 0.25))
    shifts = {name: percentages(change) - plain for name, change in changes.items()}
    rows = [
        [name, shift[-1], np.abs(shift[:-1]).mean(), np.abs(shift[:-1]).max()]
        for name, shift in shifts.items()
    ]
    print_table(
        "Change of the positive share on cd138/test, in points",
        ["", "Pooled", "Mean tile", "Worst tile"],
        rows,
    )


def precision() -> None:
    """The bundled models on their training images, in float32 and in the form that this machine uses."""
    rows = []
    for name, images in (("cd138", cd138("train")), ("pdac-6plex", real_fields())):
        model = load_model(name)
        scorer = Scorer(model.card.classes, model.card.traits.match_radius_um)
        fast = scorer.by_class(tallies(scorer, model, images))
        # Under another name, the model is prepared anew.
        twin = Model(model.card.model_copy(update={"name": "float32"}), model.weights)
        with patch.multiple(device, has_int8=lambda: False, fast_dtype=lambda _: torch.float32):
            exact = scorer.by_class(tallies(scorer, twin, images, device="cpu"))
        rows.append(
            [
                name,
                *(f"{each['F1'].mean():.4f}" for each in (exact, fast)),
                *(int(each["found"].sum()) for each in (exact, fast)),
            ]
        )
    print_table(
        "Precision",
        ["Model", "F1, float32", "F1, default", "Cells, float32", "Cells, default"],
        rows,
    )


def endonuke() -> None:
    taught, unseen = (
        read_labelled(shared() / "data" / "endonuke" / folder, 0.5) for folder in ("train", "test")
    )
    run = time_call(trained, "cells", taught)
    rows = [[run.cpu_s, macro_f1(run.value, unseen)]]
    print_table("endonuke, scored on its test folder", ["CPU seconds", "Macro F1"], rows)


def _on_tiles(*counts: int) -> None:
    images, unseen, rows = cd138("train"), cd138("test"), []
    for count in counts:
        tiles = [
            images[index] for index in np.random.default_rng(0).permutation(len(images))[:count]
        ]
        run = time_call(trained, "cells", tiles)
        rows.append(
            [count, *run.value.card.training.dots.values(), run.cpu_s, macro_f1(run.value, unseen)]
        )
    header = ["Tiles", "Negative", "Positive", "CPU seconds", "Macro F1"]
    print_table("F1 on cd138/test by the number of dots", header, rows)


def few_tiles() -> None:
    _on_tiles(3, 10)


def many_tiles() -> None:
    _on_tiles(30, 101)


if __name__ == "__main__":
    run_parts(robustness, precision, endonuke, few_tiles, many_tiles)
