"""What strokes teach, and a training from them."""

import numpy as np
import pytest
import shapely

import qpmihc
from qpmihc.inputs.dataset import Dataset
from qpmihc.models.validity import unproven_compartments
from qpmihc.tasks.regions.held_out import Trial
from tests.regions.synthetic import regions_model, section
from tests.study.helpers import drawn, save_image


def areas(tmp_path, *annotations, classes=(), **options):
    save_image(tmp_path / "a.png", *annotations)
    (image,) = Dataset(tmp_path, 1.0, **options).strokes(classes)
    assert image.area.area == image.outlines.area.sum()
    return image.outlines.area.groupby(image.outlines["class"]).sum().to_dict()


def test_what_is_undrawn_is_other_only_in_a_region(tmp_path):
    strokes = (
        drawn("Tumor", (0, 0, 20, 10)),
        drawn("Stroma", (100, 0, 110, 10)),
        drawn(None, (150, 0, 160, 10)),
    )
    assert areas(tmp_path, *strokes) == {"Tumor": 200, "Stroma": 100}
    assert areas(tmp_path, *strokes, drawn("Region*", (10, 0, 50, 50))) == {
        "Tumor": 200,
        "Stroma": 100,
        "Other": 1900,
    }
    assert areas(tmp_path, *strokes, whole_image=True)["Other"] == 19_700
    assert areas(tmp_path, *strokes, classes=["tumor"]) == {"tumor": 200}


def test_the_smaller_annotation_wins_and_ignore_teaches_nothing(tmp_path):
    nested = (
        drawn("Stroma", (10, 10, 20, 20)),
        drawn("Tumor", (0, 0, 50, 50)),
        drawn("Ignore*", (40, 0, 60, 50)),
    )
    assert areas(tmp_path, *nested) == {"Stroma": 100, "Tumor": 1900}


def test_a_square_that_was_dotted_for_a_cell_model_is_not_other(tmp_path):
    dotted = drawn("Region*", (100, 0, 200, 100)), drawn("Positive", [(150, 50)])
    assert areas(tmp_path, drawn("Tumor", (0, 0, 20, 10)), *dotted) == {"Tumor": 200}


@pytest.mark.parametrize(
    ("annotations", "options", "message"),
    [
        ([drawn("Positive", [(5, 5)])], {}, "no area annotation with a class"),
        ([drawn("Tumor", (0, 0, 50, 50))], {}, "nothing to tell it from"),
        ([drawn("Tumor", (0, 0, 50, 50))], {"classes": "Tumor, Strom"}, "--classes Strom"),
        ([drawn("Tumor", (300, 0, 350, 50))], {}, "off the image"),
        (
            [drawn("Tumor", (0, 0, 9, 9)), drawn("Fat", (9, 9, 20, 20))],
            {"target": "Gland"},
            "Fat, Tumor",
        ),
    ],
)
def test_labels_that_cannot_teach_are_refused(tmp_path, annotations, options, message):
    save_image(tmp_path / "data/a.png", *annotations)
    with pytest.raises(qpmihc.InputError, match=message):
        qpmihc.train("regions", tmp_path / "data", tmp_path / "model", pixel_size_um=1, **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("cases", "tumour", "unproven"),
    [
        (3, (8000, 9000, 11_000), {}),
        (3, (6000, 9000, 11_000), {"Tumor": "Tumor (held-out Dice 0.60)"}),
        (3, (900, 900, 900), {"Tumor": "Tumor (too little to judge)"}),
        (
            2,
            (9000, 9000, 9000),
            {name: f"{name} (too little to judge)" for name in ("Stroma", "Tumor")},
        ),
    ],
)
def test_a_class_is_proven_only_by_enough_held_out_strokes(cases, tumour, unproven):
    card = regions_model().card
    card.training.cases = cases
    assert (
        unproven_compartments(Trial(card, np.array([[(9000, 9000, 9000), tumour]])).scored_card)
        == unproven
    )


def test_strokes_teach_the_undrawn_tissue(tmp_path):
    strokes = drawn("Tumor", (10, 20, 60, 130)), drawn("Stroma", (130, 20, 180, 130))
    for name in "abc":
        save_image(
            tmp_path / f"data/{name}.png", *strokes, pixels=section((190, 150), [(0, 0, 90, 150)])
        )
    result = qpmihc.train(
        "regions", tmp_path / "data", tmp_path / "model", pixel_size_um=1, steps=80
    )
    card = result.model.card
    assert (card.target, len(card.training.strokes), card.training.dots) == ("Tumor", 2, {})
    assert not unproven_compartments(card) and "1 held-out images" in result.summary

    other = save_image(tmp_path / "new.png", pixels=section((200, 200), [(0, 100, 200, 200)]))
    found = qpmihc.detect(qpmihc.open_slide(other, 1), result.model)
    tumour = found[found["class"] == "Tumor"].union_all()
    assert tumour.symmetric_difference(shapely.box(0, 100, 200, 200)).area < 0.2 * 20_000
