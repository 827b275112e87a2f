"""What the accuracy benchmarks share."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qpmihc.evaluation.scorer import ImageCounts, Scorer
from qpmihc.inference.engine import Detector
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.folder import Model
from qpmihc.study.training import train


def trained(task: str, data: Any, **options: Any) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        return train(task, data, Path(folder) / "model", **options).model


def tallies(
    scorer: Scorer,
    model: Model,
    images: Sequence[LabelledImage],
    method: str | None = None,
    device: str = "auto",
) -> list[ImageCounts]:
    detector = Detector(model, device, method=method)
    return [scorer.count(image, detector.find(image.slide, image.area).objects) for image in images]


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the parts that the command line names, or all."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
