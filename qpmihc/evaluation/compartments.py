"""A regions model against drawn compartments: their overlap, and the error in the numbers that depend on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure
from numpy.typing import NDArray
from shapely.affinity import translate

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, cell_centres, scale, union_of
from qpmihc.core.objects import Objects
from qpmihc.core.progress import progress
from qpmihc.core.regions import IGNORE
from qpmihc.evaluation.agreement import icc
from qpmihc.evaluation.overlap import by_class, dice, judged_area, overlaps
from qpmihc.evaluation.plots import Overlay, compartments_plot
from qpmihc.evaluation.result import (
    Evaluation,
    flag_notes,
    interval_note,
    mean_of_known,
    with_intervals,
)
from qpmihc.inference.engine import Detector
from qpmihc.inference.pieces import Findings
from qpmihc.inputs.labels import LabelledImage
from qpmihc.inputs.strokes import OTHER
from qpmihc.models.card import ModelCard
from qpmihc.qupath.edits import as_model_classes
from qpmihc.slides.slide import Window

_WORST = 6
_VIEW_SIDE = 600
_NUMBER = ["compartment", "number"]


def score_compartments(
    images: Sequence[LabelledImage],
    detector: Detector,
    cell_detector: Detector | None = None,
    seed: int = 0,
) -> Evaluation:
    """The cells are those that `cell_detector` finds or, with none, the images' dots."""
    card = detector.model.card
    images, notes = _in_models_classes(images, card)
    areas, numbers, flags, outlines = [], [], [], []
    with progress("Scoring", len(images), "images") as advance:
        for image in images:
            findings = detector.find(image.slide, image.area)
            areas.append(overlaps(image, findings, card.class_names))
            cells = _cells(image, cell_detector)
            numbers.append(
                _numbers(image, findings, cells, card).assign(image=image.name, case=image.case)
            )
            flags.append((image.name, detector.flags(image.slide, findings)))
            outlines.append(findings.objects)
            advance(1)
    evaluation = _overlap_scores(images, np.array(areas), card, seed)
    rows = pd.concat(numbers, ignore_index=True)[["image", "case", *_NUMBER, "drawn", "predicted"]]
    evaluation.add("numbers", rows)
    evaluation.add(
        "errors",
        _errors(rows),
        "Each image's numbers in the predicted compartments, against the drawn",
    )
    worst = np.argsort(evaluation.tables["images"]["mean Dice"].to_numpy())[:_WORST]
    evaluation.pictures["worst"] = partial(
        _worst_plot, [(images[at], outlines[at]) for at in worst], card
    )
    origin = f"{cell_detector.model.name} found" if cell_detector else "were dotted"
    evaluation.notes += [
        f"Only what is drawn is scored, and the undrawn tissue of a Region* as {OTHER}. Strokes alone avoid the hard "
        "edges, and so give too high a Dice.",
        f"The same cells, those that {origin}, are counted in the drawn and the predicted compartments.",
        interval_note([image.case for image in images]),
        *notes,
        *flag_notes(flags),
        "Scores on images that the model was trained on are too high.",
    ]
    return evaluation


def _in_models_classes(
    images: Sequence[LabelledImage], card: ModelCard
) -> tuple[list[LabelledImage], list[str]]:
    """What is drawn as a class that the model lacks is not scored."""
    renamed, unknown = [], set()
    for image in images:
        outlines = as_model_classes(image.outlines, card.classes)
        unknown |= set(image.outlines["class"][outlines["class"].isna()])
        outlines = outlines[outlines["class"].notna()]
        if len(outlines):
            renamed.append(
                replace(image, outlines=outlines, area=union_of(outlines.geometry.to_numpy()))
            )
    listed = ", ".join(sorted(unknown))
    if not any((image.outlines["class"] != OTHER).any() for image in renamed):
        raise InputError(
            f"The annotations' classes ({listed}) are not those of {card.name} ({', '.join(card.class_names)}). "
            "Give them the model's class names in QuPath, or choose another model."
        )
    return renamed, [
        f"Not scored, because the model has no such class: {listed}."
    ] if unknown else []


def _overlap_scores(
    images: Sequence[LabelledImage], areas: NDArray, card: ModelCard, seed: int
) -> Evaluation:
    names, each = card.class_names, dice(areas)

    def score(rows: NDArray) -> list[float]:
        return [*dice(areas[rows].sum(axis=0)), *map(mean_of_known, each[rows].T)]

    titles = [f"Dice {name}{how}" for how in ("", ", mean of the images") for name in names]
    evaluation = Evaluation()
    scores = with_intervals(titles, score, [image.case for image in images], seed)
    evaluation.add("scores", scores, f"{card.name} on {len(images)} images")
    by_image = pd.DataFrame(each, columns=titles[: len(names)])
    about = pd.DataFrame(
        {"image": [image.name for image in images], "mean Dice": by_image.mean(axis=1)}
    )
    evaluation.add("images", about.join(by_image))
    return evaluation


def _cells(image: LabelledImage, detector: Detector | None) -> dict[str, NDArray]:
    """The places of the cells of each class."""
    if detector is None:
        cells = image.dots[image.dots["class"] != IGNORE]
        names = sorted(set(cells["class"]))
    else:
        cells = detector.find(image.slide, image.area).objects
        names = [one.name for one in detector.model.card.classes if one.kind == "cells"]
    xy = cell_centres(cells.geometry, cells["nucleus"])
    return {name: xy[(cells["class"] == name).to_numpy(bool)] for name in names}


def _numbers(
    image: LabelledImage, findings: Findings, cells: dict[str, NDArray], card: ModelCard
) -> pd.DataFrame:
    """A row for each compartment and number, with its `drawn` and its `predicted` value."""
    area, pixel_size = judged_area(image, findings), image.slide.require_pixel_size()
    tissue = union_of(findings.tissue & area)
    values = {}
    for side, objects in (("drawn", image.outlines), ("predicted", findings.objects)):
        shapes = [union_of(shape & area) for shape in by_class(objects, card.class_names)]
        values[side] = {
            (name, number): value
            for name, shape in zip(card.class_names, shapes, strict=True)
            for number, value in _in_compartment(
                shape, tissue, cells, float(np.prod(pixel_size)) / 1e6
            )
        }
        if card.target:
            tumour = scale(shapes[card.class_names.index(card.target)], pixel_size)
            for name, xy in cells.items():
                values[side][card.target, f"{name} median µm to it"] = _median_distance(
                    xy * pixel_size, tumour
                )
    return pd.DataFrame(values).rename_axis(_NUMBER).reset_index()


def _in_compartment(
    shape: Geometry, tissue: Geometry, cells: dict[str, NDArray], pixel_mm2: float
) -> Iterator[tuple[str, float]]:
    own = (shape & tissue).area
    yield "% of the tissue", 100 * own / (tissue.area or np.nan)
    shapely.prepare(shape)
    counts = {name: int(shapely.intersects_xy(shape, xy).sum()) for name, xy in cells.items()}
    for name, count in counts.items():
        yield f"{name} a mm²", count / (own * pixel_mm2 or np.nan)
        if len(counts) > 1:
            yield f"{name} %", 100 * count / (sum(counts.values()) or np.nan)


def _median_distance(xy: NDArray, shape: Geometry) -> float:
    if shape.is_empty or not len(xy):
        return np.nan
    tree = shapely.STRtree(shapely.get_parts(shape))
    return float(
        np.median(
            tree.query_nearest(shapely.points(xy), return_distance=True, all_matches=False)[1]
        )
    )


def _errors(rows: pd.DataFrame) -> pd.DataFrame:
    """An image counts where it has both values. `lost` are those with a drawn value and no predicted one."""
    summaries = []
    for (compartment, number), own in rows.groupby(_NUMBER, sort=False):
        both = own.dropna(subset=["drawn", "predicted"])
        error = both["predicted"] - both["drawn"]
        counts = {"images": len(both), "lost": own["drawn"].count() - len(both)}
        errors = {
            "mean drawn": both["drawn"].mean(),
            "mean error": error.mean(),
            "absolute": error.abs().mean(),
        }
        agreement = {"ICC(A,1)": icc(both["drawn"], both["predicted"])}
        summaries.append(
            {"compartment": compartment, "number": number} | counts | errors | agreement
        )
    return pd.DataFrame(summaries)


def _worst_plot(shown: Sequence[tuple[LabelledImage, Objects]], card: ModelCard) -> Figure:
    """The outlines are those of the tumour, or else of the first class."""
    name, overlays = card.target or card.class_names[0], []
    for image, found in shown:
        corners = np.reshape(image.area.bounds, (2, 2))
        factor = max(1.0, float(np.ptp(corners, axis=0).max()) / _VIEW_SIDE)
        corner, size = (
            (corners[0] / factor).astype(int),
            np.ceil(np.ptp(corners, axis=0) / factor).astype(int),
        )
        pixels = image.slide.read_scaled(
            Window(*corner.tolist(), *size.tolist()), (factor, factor)
        ).pixels
        shapes = np.concatenate([by_class(objects, [name]) for objects in (image.outlines, found)])
        drawn, predicted = (
            translate(shape, *-corner) for shape in scale(shapes, (1 / factor, 1 / factor))
        )
        overlays.append(Overlay(image.name, pixels, drawn, predicted))
    return compartments_plot(overlays, name)
