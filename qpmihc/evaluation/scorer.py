"""Count what was found in one labelled image, and turn the counts of many into scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.evaluation.matching import (
    Outcomes,
    class_counts,
    confusion_matrix,
    disc_counts,
    dots_counted,
    f1_of,
    outcomes,
    precision_recall_f1,
)
from qpmihc.evaluation.result import mean_of_known, with_intervals
from qpmihc.inputs.labels import LabelledImage

_CELL_UM2 = 5000
"""No cell is larger, not even a megakaryocyte."""


class ImageCounts(NamedTuple):
    """One image's counts. They add over images."""

    outcomes: Outcomes
    discs: NDArray
    """(classes, 3), as `disc_counts` gives them."""
    overlap: NDArray
    """(classes, 2): twice the µm² that found and drawn outlines share, and the sum of their areas."""


@dataclass(frozen=True)
class Scorer:
    classes: Sequence[ObjectClass]
    radius_um: float

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    @property
    def cell_names(self) -> list[str]:
        return [each.name for each in self.classes if each.kind == "cells"]

    def respelled(self, objects: Objects) -> Objects:
        """With the scored classes' own spelling, where only the letter case differs."""
        spelling = {name.casefold(): name for name in self.names} | {
            name: name for name in self.names
        }
        renamed = {
            name: spelling.get(name, spelling.get(name.casefold(), name))
            for name in objects["class"].dropna().unique()
        }
        return objects.assign(**{"class": objects["class"].map(renamed)})

    def count(self, image: LabelledImage, found: Objects) -> ImageCounts:
        size, found = image.slide.require_pixel_size(), self.respelled(as_nuclei(found))
        dots, outlines = self.respelled(image.dots), self.respelled(image.outlines)
        # A region of the class Tumor is no outline of a Tumor cell.
        outlines = outlines[
            ~outlines["class"].isin(self.cell_names) | (outlines.area * np.prod(size) < _CELL_UM2)
        ]
        dots = concat_objects(
            [dots, _dots_for(outlines[outlines["class"].isin(self.cell_names)], dots, image)]
        )
        discs = disc_counts(found, dots, self.names, size)
        # An area that is outlined and not dotted has no discs to touch.
        discs[
            pd.Index(self.names).isin(outlines["class"]) & ~pd.Index(self.names).isin(dots["class"])
        ] = 0
        overlap = np.array(
            [_overlap(found, outlines, name, image) for name in self.names]
        ) * np.prod(size)
        return ImageCounts(
            outcomes(found, dots, self.cell_names, size, self.radius_um), discs, overlap
        )

    def matrices(self, counted: Sequence[ImageCounts]) -> NDArray:
        return np.array([confusion_matrix(each.outcomes, len(self.cell_names)) for each in counted])

    def by_class(self, counted: Sequence[ImageCounts]) -> pd.DataFrame:
        """One-to-one scores, which an area class does not have, then the paper's, then Dice."""
        scores = ["precision", "recall", "F1"]
        counts, discs = (
            class_counts(self.matrices(counted).sum(0)),
            np.sum([each.discs for each in counted], 0),
        )
        table = pd.DataFrame(precision_recall_f1(counts), self.cell_names, scores)
        hits, extra, missed = counts.T
        table.insert(0, "dots", hits + missed)
        table.insert(1, "found", hits + extra)
        table = table.astype({"dots": object, "found": object}).reindex(self.names)
        table[[f"disc {score}" for score in scores]] = precision_recall_f1(discs)
        shared, total = np.sum([each.overlap for each in counted], axis=0).T
        if total.any():
            table["Dice"] = shared / np.where(total > 0, total, np.nan)
        return table.rename_axis("class").reset_index()

    def means(
        self, counted: Sequence[ImageCounts], cases: Sequence[str], seed: int
    ) -> pd.DataFrame:
        """Each dotted class's F1 and their mean, and the mean of the paper's F1, with intervals."""
        counts, discs = (
            class_counts(self.matrices(counted)),
            np.array([each.discs for each in counted]),
        )
        dotted, has_discs = (dots_counted(each.sum(axis=0)) > 0 for each in (counts, discs))

        def score(rows: NDArray) -> list[float]:
            matched, touched = (f1_of(each[rows].sum(axis=0)) for each in (counts, discs))
            return [
                mean_of_known(matched[dotted]),
                mean_of_known(touched[has_discs]),
                *matched[dotted],
            ]

        names = [
            "macro F1",
            "mean disc F1",
            *(f"F1 {name}" for name in np.array(self.cell_names)[dotted]),
        ]
        return with_intervals(names, score, cases, seed)


def as_nuclei(found: Objects) -> Objects:
    """A cell is dotted and outlined at its nucleus, where it has one, and not at the cytoplasm grown round that."""
    nuclei = found["nucleus"].to_numpy()
    return found.assign(
        geometry=np.where(shapely.is_geometry(nuclei), nuclei, found.geometry.to_numpy())
    )


def _dots_for(outlines: Objects, dots: Objects, image: LabelledImage) -> Objects:
    """A dot at the centre of each outlined cell that has none."""
    shapes = outlines.geometry.to_numpy()
    bare = np.delete(
        np.arange(len(shapes)),
        shapely.STRtree(dots.geometry.to_numpy()).query(shapes, "intersects")[0],
    )
    bare = bare[shapely.intersects_xy(image.area, *centroids(shapes[bare]).T)]
    return outlines.iloc[bare].assign(geometry=shapely.centroid(shapes[bare]))


def _overlap(
    found: Objects, outlines: Objects, name: str, image: LabelledImage
) -> tuple[float, float]:
    """Nothing, unless this class is outlined in this image and the finder gives outlines at all."""
    if not (outlines["class"] == name).any() or (len(found) and not found.area.any()):
        return 0.0, 0.0
    one, other = (
        union_of(each.geometry[each["class"] == name].to_numpy()) & image.area
        for each in (found, outlines)
    )
    return 2 * (one & other).area, one.area + other.area
