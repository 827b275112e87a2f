import numpy as np
import pytest
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.gates import gate_classes, gated, read_gates
from qpmihc.core.objects import make_objects

MARKERS = ["CD3 = CD3: Cell: Mean > 10", "CD8 = CD8: Cell: Mean >= 5"]


def cells_with(columns):
    count = len(next(iter(columns.values())))
    return make_objects(shapely.points(np.zeros((count, 2))), {"class": "Tumor", **columns})


def classes_of(columns, *texts):
    return gated(cells_with(columns), read_gates(texts), "a.tif")["class"].fillna("none").tolist()


def test_a_class_names_every_gate_that_the_cell_passes():
    columns = {"CD3: Cell: Mean": [10, 11, 0, 11, np.nan], "CD8: Cell: Mean": [4.9, 0, 5, 9, 9]}
    assert classes_of(columns, *MARKERS) == ["Negative", "CD3", "CD8", "CD3: CD8", "none"]


def test_a_double_positive_can_be_one_gate():
    columns = {"Area and rim": [1, 1, 0], "CD8": [0, 1, 1]}
    assert classes_of(columns, "CD3+CD8+ = Area and rim > 0.5 and CD8 > 0.5") == [
        "Negative",
        "CD3+CD8+",
        "Negative",
    ]


def test_only_classes_that_can_occur_are_listed():
    def names(*texts):
        return [one.name for one in gate_classes(read_gates(texts))]

    assert names(*MARKERS) == ["Negative", "CD3", "CD8", "CD3: CD8"]
    assert names("Weak = x > 1 and x <= 2", "Strong = x > 2") == ["Negative", "Weak", "Strong"]
    assert names("Any = x > 1", "Strong = x > 2") == ["Negative", "Any", "Any: Strong"]
    assert names("Low = x < 1", "High = x > 1") == ["Negative", "Low", "High"]
    assert names("Low = x < 1", "High = x >= 1") == ["Low", "High"]


@pytest.mark.parametrize(
    "typed",
    [
        "Big=nucleus:area um2>=20.5",
        " Big = Nucleus: Area μm² ≥ 20,5 ",
        "“Big = Nucleus:\u00a0Area µm^2 >= 2.05e1”",
        "Big = Nucleus: Area µm^2 >= 20.5 AND Nucleus: Area µm^2 > −1 & Nucleus: Area µm^2 < 99",
    ],
)
def test_a_gate_is_read_as_people_type_it(typed):
    assert classes_of({"Nucleus: Area µm^2": [20.4, 20.5]}, typed) == ["Negative", "Big"]


def test_a_32_bit_value_equals_the_number_that_it_shows():
    assert classes_of({"x": np.float32([0.2, 0.21])}, "A = x > 0.2") == ["Negative", "A"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["x > 1"], "is not a gate"),
        (["x >= 1"], "is not a gate"),
        (["A = x"], "is not a gate"),
        (["A = x > 1 or y > 1"], "is not a gate"),
        (["A = x > 1 and"], "is not a gate"),
        (["A = 1 < x < 2"], "is not a gate"),
        (["A = x > 20 µm"], "is not a gate"),
        (["A = x > 1,200"], "write 1,200 as a plain number"),
        (["A = x > nan"], "plain number"),
        (["A = x > 5%"], "plain number"),
        (["negative = x < 1"], "another name"),
        (["A: B = x < 1"], "another name"),
        (["A = x > 1", "a = y > 1"], "Two gates are named"),
        (["A = x > 2 and x < 1"], "no cell can meet"),
        ([f"M{n} = x{n} > 1" for n in range(6)], "too many"),
        (["A = " + " and ".join(f"x{n} > 1" for n in range(40))], "too many"),
    ],
)
def test_what_is_no_gate_is_refused(texts, message):
    with pytest.raises(InputError, match=message):
        read_gates(texts)


def test_an_unknown_measurement_gets_the_nearest_names():
    with pytest.raises(
        InputError, match=r"a\.tif .* 'CD8 mean'\. The nearest are: CD8: Cell: Mean; Area\.$"
    ):
        classes_of({"Area": [1], "CD8: Cell: Mean": [1], "Note": ["text"]}, "A = CD8 mean > 1")
