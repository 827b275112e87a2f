import pytest
import shapely

from qpmihc.core.flags import is_withheld
from qpmihc.models.card import Training
from qpmihc.models.validity import model_flags
from tests.inference.fakes import multiplex_model, slide_of, white

CARD = multiplex_model().card
CELLS = next(each.name for each in CARD.classes if each.kind == "cells")


def withheld(validation=None, **training):
    card = CARD.model_copy(
        update={"training": Training(**training), "validation": validation or {}}
    )
    flags = model_flags(card, slide_of(white(64, 64)), shapely.box(0, 0, 64, 64))
    return [name for name in card.class_names if is_withheld(flags, "counts", [name])]


def test_a_model_from_colours_alone_vouches_for_no_class():
    assert withheld(dots_are_guessed=True) == CARD.class_names


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dots": {CELLS: 9}}, [CELLS]),
        ({"dots": {CELLS: 10}}, []),
        ({"dots": {CELLS: 0}, "started_from": "pdac-6plex 0123"}, []),
        ({"validation": {f"F1 {CELLS}": 0.49}}, [CELLS]),
        ({"validation": {f"F1 {CELLS}": 0.5}}, []),
    ],
)
def test_only_a_class_that_was_not_learned_is_withheld(changes, expected):
    assert withheld(**changes) == expected
