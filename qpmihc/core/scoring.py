"""Grades from 0 to 3+ by a cell's DAB, and the classes `Negative` and `Positive` that follow from them."""

import math
import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, field_validator

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.objects import TEXT, Objects

NEGATIVE, POSITIVE = "Negative", "Positive"
NUCLEAR_SCORE, MEMBRANE_SCORE = "Nuclear DAB score", "Membrane DAB score"
GRADE = "DAB grade"
"""The measurement that holds a cell's grade."""

_DARKEST = 3.0
"""No 8-bit pixel has a greater optical density."""


class Scoring(BaseModel, frozen=True):
    measurement: str
    """What is graded: an optical density of DAB."""
    cutoffs: tuple[float, float, float]
    """The least density of 1+, of 2+ and of 3+."""
    caveat: str = ""
    """What must be said beside each score."""

    @field_validator("cutoffs")
    @classmethod
    def _rise(cls, cutoffs: tuple[float, ...]) -> tuple[float, ...]:
        if not 0 < cutoffs[0] <= cutoffs[1] <= cutoffs[2]:
            raise ValueError(f"the cutoffs {cutoffs} must be above 0, and rise")
        return cutoffs

    @property
    def description(self) -> str:
        cutoffs = "{:g}, {:g} and {:g}".format(*self.cutoffs)
        return f"Cells were graded 1+, 2+ and 3+ from a {self.measurement} of {cutoffs}."

    def grades(self, densities: NDArray) -> NDArray[np.intp]:
        """Each optical density's grade, from 0 to 3."""
        return np.searchsorted(self.cutoffs, densities, side="right")

    def with_cutoffs(self, given: Sequence[float]) -> Self:
        """With all three cutoffs changed, none, or the first alone, which lifts any other that it passes."""
        cutoffs = [*given, *self.cutoffs[len(given) :]]
        return self.model_copy(update={"cutoffs": tuple(np.maximum.accumulate(cutoffs).tolist())})


def read_cutoffs(given: str | float | Sequence[float] | None) -> tuple[float, ...]:
    """What was given to `--threshold`: one optical density, three that rise, or nothing."""
    if given is None:
        return ()
    text = given if isinstance(given, str) else ",".join(map(str, np.ravel(given)))
    pointed = re.sub(
        r"(?<![\d.])0,(?=\d)", "0.", text.strip()
    )  # no cutoff is 0, so that comma is a decimal one
    cutoffs = [_number(part) for part in re.split(r"\s*[,;]\s*|\s+", pointed)]
    if len(cutoffs) not in (1, 3) or any(map(math.isnan, cutoffs)):
        raise InputError(
            f"--threshold {text}: give one optical density, such as 0.2, or one each for 1+, 2+ and 3+, such as "
            "0.2,0.4,0.6. Write decimals with a point."
        )
    if not all(0 < cutoff < _DARKEST for cutoff in cutoffs):
        raise InputError(
            f"--threshold {text}: a cutoff is an optical density between 0 and {_DARKEST:g}, and not a percentage or "
            "a grey level. Faint DAB is about 0.2, and strong DAB 0.6."
        )
    if cutoffs != sorted(cutoffs):
        raise InputError(f"--threshold {text}: give the cutoffs of 1+, 2+ and 3+ in rising order.")
    return tuple(cutoffs)


def graded(objects: Objects, scoring: Scoring, classes: Sequence[ObjectClass]) -> Objects:
    """The cells with their grades. If `classes` are `Negative` and `Positive`, the grade decides the class too."""
    if objects.empty:
        return objects
    grades = scoring.grades(objects[scoring.measurement].to_numpy())
    objects = objects.assign(**{GRADE: grades.astype(float)})
    if not is_classed_by_grade(classes):
        return objects
    by_name = {one.name: one for one in classes}
    return with_classes(objects, [by_name[NEGATIVE], by_name[POSITIVE]], grades.clip(max=1))


def overruled(grades: ArrayLike, is_positive: ArrayLike) -> NDArray[np.intp]:
    """The grades after corrections: a positive cell is 1+ at least, and any other is 0."""
    return np.where(is_positive, np.fmax(grades, 1), 0).astype(np.intp)


def h_score(shares: NDArray[np.float64]) -> float:
    """From 0 to 300, given the share of the cells that has each grade from 0 to 3+."""
    return float(100 * shares @ np.arange(4))


def is_classed_by_grade(classes: Sequence[ObjectClass]) -> bool:
    return {one.name for one in classes if one.kind == "cells"} == {NEGATIVE, POSITIVE}


def with_classes(objects: Objects, classes: Sequence[ObjectClass], codes: np.ndarray) -> Objects:
    """The objects with the class and the colour of `classes[code]`, or with none for the code −1."""
    names = pd.array([one.name for one in classes], TEXT).take(codes, allow_fill=True)
    colors = pd.array([one.color for one in classes], TEXT).take(codes, allow_fill=True)
    return objects.assign(**{"class": names, "color": colors})


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
