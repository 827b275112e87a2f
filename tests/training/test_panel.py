import pytest

from qpmihc import InputError
from qpmihc.tasks.multiplex.panel import Panel, read_panel

CLEAN = "class,color,kind\nK17,#97523e,tumour\nCD8,#763e97,cells\nHaematoxylin,#3e6897,\n"


def panel_of(tmp_path, text):
    (tmp_path / "panel.csv").write_text(text, encoding="utf-8")
    return read_panel(tmp_path / "panel.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        'Our panel\n\nMarker;Colour;Type\nK17;151, 82, 62;Tumor\n;;\nCD8;"rgb(118,62,151)";Cell\nhematoxylin;3E6897;\n',
        "kind\tclass\tRGB\tnotes\nTUMOUR\tK17\t151 82 62\tDAB\ncells\tCD8\t118/62/151\t\n\tCounterstain\t#3E6897\t\n",
    ],
)
def test_a_panel_as_people_type_it(tmp_path, text):
    colors, kinds = {"K17": "#97523e", "CD8": "#763e97"}, {"K17": "areas", "CD8": "cells"}
    assert panel_of(tmp_path, text) == Panel(["K17", "CD8"], colors, kinds, "K17", "#3e6897")


@pytest.mark.parametrize(
    ("before", "after", "complaint"),
    [
        ("#763e97", "purple", "line 3.*purple"),
        ("#763e97", "300 0 0", "line 3.*no colour"),
        ("#763e97", "118062", "no colour"),
        ("cells", "blobs", "line 3.*blobs"),
        ("cells", "tumor", "second tumour"),
        ("CD8", "k17", "stands twice"),
        ("color,kind", "shade,sort", "neither"),
    ],
)
def test_a_wrong_panel_names_the_line(tmp_path, before, after, complaint):
    with pytest.raises(InputError, match=complaint):
        panel_of(tmp_path, CLEAN.replace(before, after))


def test_names_follow_the_dots(tmp_path):
    panel = panel_of(tmp_path, CLEAN)
    assert panel.spelled_as(["cd8", "k17", "CD3"]).target == "k17"
    with pytest.raises(InputError, match="K17"):
        panel.spelled_as(["CD8"])
