"""What a model or a second reader found, scored against the dots and outlines of labelled images."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpmihc.core.errors import InputError
from qpmihc.evaluation.matching import DISC_DIAMETER_UM, Outcomes, class_counts
from qpmihc.evaluation.plots import View, agreement_plot, confusion_plot, misses_plot
from qpmihc.evaluation.result import Evaluation, agreement_scores, interval_note
from qpmihc.evaluation.scorer import ImageCounts, Scorer
from qpmihc.inputs.labels import LabelledImage
from qpmihc.slides.slide import Window

LOW_SHARE = 20
"""Per cent. Below this, the 10% cutoff for plasma cells is decided."""
_WORST_IMAGES, _VIEW_UM, _VIEW_PIXELS = 6, 0.35, 600


def score_cells(
    scorer: Scorer,
    images: Sequence[LabelledImage],
    counted: Sequence[ImageCounts],
    finder: str,
    positive: str | None,
    seed: int,
) -> Evaluation:
    """Every table and picture for one finder. `positive` is the class whose share of the cells is compared."""
    cases, labels = [image.case for image in images], [*scorer.cell_names, "Background"]
    matrices = scorer.matrices(counted)
    hits, extra, missed = class_counts(matrices).sum(1).T
    each_image = pd.DataFrame({"image": [image.name for image in images], "case": cases})
    each_image = each_image.assign(dots=hits + missed, found=hits + extra, agreed=hits)
    confusion = pd.DataFrame(matrices.sum(0), columns=[f"found {label}" for label in labels])
    confusion.insert(0, "dotted", labels)

    evaluation = Evaluation(notes=[*_method_notes(scorer), interval_note(cases)])
    evaluation.add(
        "scores",
        scorer.means(counted, cases, seed),
        f"{finder} against the dots of {len(images)} images",
    )
    evaluation.add("classes", scorer.by_class(counted), "Each class")
    evaluation.add("confusion", confusion, "Confusion matrix")
    evaluation.add("images", each_image)
    evaluation.add("misses", _misses(images, counted, labels))
    evaluation.pictures["confusion"] = partial(
        confusion_plot, matrices.sum(0), scorer.cell_names, ("Dots", finder)
    )
    evaluation.pictures["misses"] = partial(_worst_images, images, counted, len(scorer.cell_names))
    if positive:
        _add_shares(evaluation, matrices, scorer.cell_names.index(positive), positive, finder, seed)
    return evaluation


def _method_notes(scorer: Scorer) -> list[str]:
    return [
        f"F1 pairs centres one to one within {scorer.radius_um:g} µm. Means are over the classes that have dots.",
        f"Disc scores are the multiplex paper's: masks touching {DISC_DIAMETER_UM:g} µm discs. A blob can score well.",
    ]


def positive_class(scorer: Scorer, named: str | None, usual: str | None = None) -> str | None:
    """The class that was named, or else the `usual` one, or else `Positive`, if there is such a class of cells."""
    found = {name.casefold(): name for name in scorer.cell_names}.get(
        (named or usual or "Positive").casefold()
    )
    if named and not found:
        raise InputError(
            f"--positive-class {named!r} is not one of the classes of cells: {', '.join(scorer.cell_names)}."
        )
    return found


def _add_shares(
    evaluation: Evaluation, matrices: NDArray, code: int, positive: str, finder: str, seed: int
) -> None:
    """Compare each image's percentage of the `positive` class, which has this code in the confusion matrices."""
    each_image = evaluation.tables["images"]
    dotted, found = _percent(matrices.sum(axis=2), code), _percent(matrices.sum(axis=1), code)
    known, error = np.isfinite(dotted + found), found - dotted
    low_error = np.where(dotted < LOW_SHARE, error, np.nan)
    errors = {"error": error, "absolute error": abs(error)}
    errors |= {
        f"error under {LOW_SHARE}%": low_error,
        f"absolute error under {LOW_SHARE}%": abs(low_error),
    }
    table = agreement_scores(dotted, found, errors, list(each_image["case"]), seed)
    title = f"Share of {positive} cells in {known.sum()} images, {np.isfinite(low_error).sum()} under {LOW_SHARE}%"
    evaluation.add("share", table, title)
    evaluation.add("images", each_image.assign(dotted_percent=dotted, found_percent=found))
    evaluation.pictures["agreement"] = partial(
        agreement_plot, dotted[known], found[known], ("Dots", finder)
    )
    if not known.all():
        bare = each_image["image"][~known]
        evaluation.notes.append(
            f"No share is compared where one side has no cells: {', '.join(bare)}."
        )


def _percent(counts: NDArray, code: int) -> NDArray:
    """From (images, classes and then background). NaN for an image with no cells."""
    with np.errstate(invalid="ignore"):
        return 100 * counts[:, code] / counts[:, :-1].sum(axis=1)


def _misses(
    images: Sequence[LabelledImage], counted: Sequence[ImageCounts], labels: list[str]
) -> pd.DataFrame:
    xy, truth, found = (
        np.concatenate(part) for part in zip(*(each.outcomes for each in counted), strict=True)
    )
    names = np.repeat([image.name for image in images], [len(each.outcomes.xy) for each in counted])
    columns = {"image": names, "x": xy[:, 0].round(1), "y": xy[:, 1].round(1)}
    return pd.DataFrame(
        columns | {"dotted": np.take(labels, truth), "found": np.take(labels, found)}
    )[truth != found]


def _worst_images(
    images: Sequence[LabelledImage], counted: Sequence[ImageCounts], class_count: int
) -> Figure:
    mistakes = [np.count_nonzero(each.outcomes.truth != each.outcomes.found) for each in counted]
    worst = np.argsort(np.negative(mistakes), kind="stable")[:_WORST_IMAGES]
    return misses_plot([_view(images[at], counted[at].outcomes) for at in worst], class_count)


def _view(image: LabelledImage, result: Outcomes) -> View:
    """The labelled area or, if cells would be too small to see, its part that has the most mistakes."""
    downsample = image.slide.downsample(_VIEW_UM)
    xy = result.xy / downsample
    wrong = xy[result.truth != result.found]
    low, high = np.reshape(image.area.bounds, (2, 2)) / downsample
    size = np.minimum(high - low, _VIEW_PIXELS)
    crowding = KDTree(wrong).query_ball_point(wrong, _VIEW_PIXELS / 2, p=np.inf, return_length=True)
    corner = np.clip(wrong[crowding.argmax()] - size / 2 if len(wrong) else low, low, high - size)
    window = Window(*corner.astype(int).tolist(), *np.ceil(size).astype(int).tolist())
    title = f"{image.name}: {len(wrong)} disagreements in {len(xy)} cells"
    return View(
        title,
        image.slide.read_scaled(window, downsample).pixels,
        result._replace(xy=xy - window[:2]),
    )
