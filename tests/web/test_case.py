"""Counting, pooling and downloads, on cells placed by hand."""

import io

import numpy as np
import pandas as pd
import pytest
import shapely

from qpmihc.inputs.labels import read_labelled
from qpmihc.spatial.shares import between_field_interval
from tests.web.snapshots import encoded, marrow

LEFT = [[-50, -50], [200, -50], [200, 350], [-50, 350]]
TOP = [[0, 0], [400, 0], [400, 150], [0, 150]]


@pytest.fixture
def snapshot(found):
    """400 × 300 pixels of tissue at 0.5 µm, with a cell in each quarter. The top left one is positive."""
    cells = {
        "x": [100, 300, 100, 300],
        "y": [75, 75, 225, 225],
        "classes": ["Positive", *["Negative"] * 3],
    }
    return found["snapshot"] | {
        "cells": cells,
        "tissue": "POLYGON ((0 0, 400 0, 400 300, 0 300, 0 0))",
        "flags": [],
    }


@pytest.fixture
def member(found):
    def make(number, positive, negative, **changes):
        own = {
            "fingerprint": str(number),
            "likeness": np.random.default_rng(number).bytes(256).hex(),
            "flags": [],
        }
        own["centres"] = ""
        blocks = {
            "Positive": [positive // 2, positive - positive // 2],
            "Negative": [negative // 2] * 2,
        }
        return {
            "name": f"{number}.png",
            "tally": found["tally"] | own | {"blocks": blocks} | changes,
        }

    return make


@pytest.fixture
def summarise(client):
    return lambda members, **options: client.post(
        "/api/case", json={"snapshots": members, **options}
    ).json()


def verdicts(numbers):
    return [position["verdict"] for position in numbers["positions"]]


@pytest.mark.parametrize(
    ("regions", "exclusions", "positive", "negative", "quarters"),
    [
        ([], [], 1, 3, 4),
        ([LEFT], [], 1, 1, 2),
        ([LEFT, TOP, LEFT], [], 1, 2, 3),
        ([], [TOP], 0, 2, 2),
        ([LEFT], [TOP], 0, 1, 1),
        ([LEFT], [LEFT], 0, 0, 0),
        ([[[500, 0], [600, 0], [600, 90]]], [], 0, 0, 0),
        ([LEFT + LEFT], [], 1, 1, 2),
    ],
)
def test_cells_and_area_in_what_was_drawn(
    client, snapshot, regions, exclusions, positive, negative, quarters
):
    tally = client.post(
        "/api/count", json=snapshot | {"regions": regions, "exclusions": exclusions}
    ).json()
    assert (sum(tally["blocks"]["Positive"]), sum(tally["blocks"]["Negative"])) == (
        positive,
        negative,
    )
    assert tally["tissue_mm2"] == pytest.approx(quarters * 0.1 * 0.075)


def test_counting_an_unchanged_snapshot_again_changes_nothing(client, found):
    assert client.post("/api/count", json=found["snapshot"]).json() == found["tally"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cells": {"x": [1], "y": [1], "classes": ["positve"]}}, "'positve' is not among"),
        ({"cells": {"x": [1, 2], "y": [1], "classes": ["Positive"]}}, "2, 1 and 1 entries"),
        ({"exclusion": [TOP]}, "exclusion"),
        ({"tissue": "POLYGON ((0 0, 9 9, 9 0, 0 9, 0 0))"}, "not a valid polygon"),
        ({"tissue": "POLYGON ((("}, "not a valid polygon"),
        ({"regions": [TOP] * 2000}, "8,000 corners"),
        (
            {"regions": [np.random.default_rng(0).uniform(0, 300, (4000, 2)).tolist()]},
            "cross more than",
        ),
    ],
)
def test_a_malformed_snapshot_is_refused(client, snapshot, change, words):
    response = client.post("/api/count", json=snapshot | change)
    assert response.status_code == 422
    assert words in response.json()["detail"]


def test_a_case_pools_cells_and_not_shares(summarise, member):
    summary = summarise([member(0, 10, 10), member(1, 20, 160)])
    assert [row["positive_percent"] for row in summary["snapshots"]] == pytest.approx([50, 100 / 9])
    assert summary["case"]["positive_percent"] == 15
    assert summary["case"]["interval_percent"] == pytest.approx(
        np.multiply(100, between_field_interval([10, 20], [20, 180]))
    )


def test_a_verdict_needs_five_fields_with_cells(summarise, member):
    members = [member(number, 300 + 10 * number, 700) for number in range(5)]
    assert verdicts(summarise(members)["case"]) == ["above", "below"]
    assert verdicts(summarise(members, cutoffs_percent=[31])["case"]) == ["undecided"]
    for nearly_empty in (member(9, 0, 0), member(9, 1, 2)):
        assert verdicts(summarise([*members[:4], nearly_empty])["case"]) == ["too_few_fields"] * 2


def test_the_plasma_cell_cutoffs_judge_no_other_class(summarise, member):
    members = [member(number, 300 + 10 * number, 700) for number in range(5)]
    assert verdicts(summarise(members, positive="Negative")["case"]) == []
    assert verdicts(summarise(members, positive="Negative", cutoffs_percent=[60])["case"]) == [
        "above"
    ]


def test_a_copy_counts_once_even_if_insisted_on(summarise, member):
    summary = summarise([member(0, 10, 90), member(0, 10, 90) | {"included": True}])
    assert (summary["case"]["cells"], summary["case"]["fields"]) == (100, 1)
    assert "counts once" in summary["snapshots"][1]["notes"][0]


@pytest.mark.parametrize("code", ["other_stain", "other_scale", "blurred"])
def test_a_flag_withholds_a_snapshots_numbers_until_it_is_accepted(client, summarise, member, code):
    clean = member(0, 10, 90)
    doubtful = member(1, 50, 0, flags=[{"code": code, "message": "A doubt."}])
    for other in (doubtful, doubtful | {"accept": ["nuclear_stain"]}):
        summary = summarise([clean, other])
        row = summary["snapshots"][1]
        assert (row["positive_percent"], row["counts"]["Positive"], row["per_mm2"]["Positive"]) == (
            None,
        ) * 3
        assert (row["positions"], row["withheld_by"], summary["case"]["cells"]) == ([], [code], 100)
    alone = summarise([doubtful])["case"]
    assert (alone["counts"]["Positive"], alone["withheld_by"]) == (None, [code])

    for accepted in (doubtful | {"accept": [code]}, doubtful | {"included": True}):
        case = {"snapshots": [clean, accepted]}
        table = pd.read_csv(
            io.BytesIO(client.post("/api/table", json=case).content), keep_default_na=False
        )
        assert table["cells"].tolist() == [100, 50, 150]
        assert table["accepted_flags"].tolist() == ["", code, code]
        assert f"Flags that the user accepted: {code}." in client.post("/api/page", json=case).text


def test_a_doubt_about_the_tissue_itself_withholds_the_case_and_does_not_drop_the_field(
    summarise, member
):
    members = [
        member(0, 10, 90),
        member(1, 50, 50, flags=[{"code": "nuclear_stain", "message": "A doubt."}]),
    ]
    summary = summarise(members)
    assert [row["included"] for row in summary["snapshots"]] == [True, True]
    assert (summary["case"]["positive_percent"], summary["case"]["withheld_by"]) == (
        None,
        ["nuclear_stain"],
    )
    assert (
        summarise([members[0], members[1] | {"accept": ["nuclear_stain"]}])["case"][
            "positive_percent"
        ]
        == 30
    )
    assert "no such flag" in summarise([members[1] | {"accept": ["nuclear"]}])["detail"]


def test_a_harmless_flag_withholds_nothing_and_one_about_a_class_only_that_class(summarise, member):
    flags = [
        {"code": "few_stains", "message": ""},
        {"code": "unmeasured_class", "message": "", "classes": ["Negative"]},
    ]
    case = summarise([member(0, 10, 90, flags=flags) | {"included": True}])["case"]
    assert (case["counts"], case["acceptable"]) == ({"Negative": None, "Positive": 10}, [])


def test_unreadable_tissue_holds_no_cell_no_area_and_no_label(client, snapshot):
    inked = snapshot | {
        "unreadable": {"ink": "POLYGON ((0 0, 400 0, 400 150, 0 150, 0 0))"},
        "regions": [LEFT],
    }
    tally = client.post("/api/count", json=inked).json()
    assert (sum(tally["blocks"]["Positive"]), sum(tally["blocks"]["Negative"])) == (0, 1)
    assert [tally["tissue_mm2"], tally["unreadable_mm2"]] == pytest.approx([0.1 * 0.075] * 2)
    labelled = client.post("/api/geojson", json=inked).json()["features"][0]["geometry"]
    assert shapely.geometry.shape(labelled).bounds == (0, 150, 200, 300)


def test_a_negative_case_keeps_its_zero(summarise, member):
    case = summarise([member(number, 0, 800) for number in range(5)])["case"]
    assert (case["positive_percent"], case["counts"]["Positive"], verdicts(case)) == (
        0,
        0,
        ["below", "below"],
    )


def test_two_models_are_never_pooled(summarise, member):
    assert (
        "different models"
        in summarise([member(0, 1, 2), member(1, 1, 2, model_hash="older")])["detail"]
    )


def test_the_table_has_the_numbers_and_names_stay_text(client, member):
    members = [
        member(0, 10, 90) | {"name": '=HYPERLINK("x"),µ.png', "corrections": 3},
        member(1, 30, 70),
    ]
    response = client.post("/api/table", json={"name": "@case", "snapshots": members})
    table = pd.read_csv(io.BytesIO(response.content))
    assert table["level"].tolist() == ["snapshot", "snapshot", "case"]
    assert table["positive_percent"].tolist() == [10, 30, 20]
    assert table["count_Positive"].tolist() == [10, 30, 40]
    assert table["corrections"][0] == 3
    assert (table["snapshot"][0], table["case"][0]) == ('\'=HYPERLINK("x"),µ.png', "'@case")


def test_the_printable_page_has_the_numbers_and_names_stay_text(client, member):
    members = [member(0, 10, 90) | {"name": "<script>x</script>"}, member(1, 30, 70)]
    page = client.post("/api/page", json={"name": "<script>", "snapshots": members}).text
    assert '<span class="share">20.0%</span>' in page
    assert "<script>" not in page
    assert page.count("Research use only") == 1
    assert (
        client.post("/api/page", json={"snapshots": members, "pictures": ["x.png"]}).status_code
        == 422
    )


def test_training_reads_the_downloaded_dots(client, snapshot, tmp_path):
    (tmp_path / "field.png").write_bytes(encoded(marrow()))
    (tmp_path / "field.geojson").write_bytes(
        client.post("/api/geojson", json=snapshot | {"regions": [LEFT]}).content
    )
    (image,) = read_labelled(tmp_path, 0.5)
    assert image.area.bounds == (0, 0, 200, 300)
    dots = zip(image.dots["class"], image.dots.geometry.x, image.dots.geometry.y, strict=True)
    assert sorted(dots) == [("Negative", 100, 225), ("Positive", 100, 75)]
