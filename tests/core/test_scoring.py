import numpy as np
import pytest
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.objects import make_objects
from qpmihc.core.scoring import GRADE, Scoring, graded, read_cutoffs

SCORING = Scoring(measurement="DAB", cutoffs=(0.2, 0.4, 0.6))
CELLS = make_objects(
    shapely.points(np.zeros((5, 2))), {"class": "Stroma", "DAB": [0.199, 0.2, 0.399, 0.4, 0.6]}
)


def named(*names):
    return [ObjectClass(name=name, color="#000000") for name in names]


def test_a_cutoff_belongs_to_the_grade_above_it():
    cells = graded(CELLS, SCORING, named("Positive", "Negative"))
    assert cells[GRADE].tolist() == [0, 1, 1, 2, 3]
    assert cells["class"].tolist() == ["Negative", *["Positive"] * 4]


def test_other_classes_stay_as_they_are():
    assert set(graded(CELLS, SCORING, named("Stroma", "Epithelium"))["class"]) == {"Stroma"}


@pytest.mark.parametrize(
    ("given", "cutoffs"),
    [
        (None, (0.2, 0.4, 0.6)),
        (0.1, (0.1, 0.4, 0.6)),
        ("0,15", (0.15, 0.4, 0.6)),
        (".5", (0.5, 0.5, 0.6)),
        ("0.1, 0.3, 1", (0.1, 0.3, 1)),
        ("0,1;0,3;0,5", (0.1, 0.3, 0.5)),
        ([0.1, 0.2, 0.3], (0.1, 0.2, 0.3)),
    ],
)
def test_one_cutoff_or_three_are_read(given, cutoffs):
    assert SCORING.with_cutoffs(read_cutoffs(given)).cutoffs == cutoffs


@pytest.mark.parametrize(
    "given", ["", "high", "0.2,0.4", "20", "20%", "0", "-0.1", "nan", "inf", "0.6,0.4,0.2", "1,5"]
)
def test_other_cutoffs_are_refused(given):
    with pytest.raises(InputError, match="--threshold"):
        read_cutoffs(given)
