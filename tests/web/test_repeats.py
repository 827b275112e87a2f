"""No cell counts twice, however a field was taken again."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.web.snapshots import encoded, marrow, through_eyepiece

WIDE = Image.fromarray(marrow(size=(1000, 420)))
FIELD = WIDE.crop((0, 0, 500, 400))


@pytest.fixture(scope="module")
def analyse(detect):
    """The server's answer for a picture, less the flags that synthetic tissue may earn."""

    def answer(image, scale=0.5):
        found = detect(encoded(image, "JPEG", quality=90), scale=scale).json()
        return {key: found[key] | {"flags": []} for key in ("snapshot", "tally")}

    return answer


@pytest.fixture(scope="module")
def first(analyse):
    return {"tally": analyse(FIELD)["tally"]}


@pytest.fixture
def rows(client):
    return lambda *members: client.post("/api/case", json={"snapshots": members}).json()[
        "snapshots"
    ]


def included(rows):
    return [row["included"] for row in rows]


@pytest.mark.parametrize(
    ("again", "scale"),
    [
        (WIDE.crop((4, 4, 504, 404)), 0.5),
        (WIDE.crop((70, 15, 570, 415)), 0.5),
        (FIELD.rotate(90, expand=True), 0.5),
        (FIELD.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 0.5),
        (FIELD.crop((150, 100, 400, 300)).resize((500, 400), Image.Resampling.LANCZOS), 0.255),
    ],
    ids=["shifted by 4 px", "shifted by 70 px", "turned", "mirrored", "a part at twice the power"],
)
def test_a_field_taken_again_counts_once(analyse, rows, first, again, scale):
    both = rows(first, {"tally": analyse(again, scale)["tally"]})
    assert sorted(included(both)) == [False, True]


def test_neighbouring_fields_and_others_in_the_same_eyepiece_all_count(analyse, rows, first):
    others = [
        WIDE.crop((500, 0, 1000, 400)),
        *(through_eyepiece(marrow(seed))[0] for seed in range(1, 5)),
    ]
    assert all(included(rows(first, *({"tally": analyse(image)["tally"]} for image in others))))


def test_a_field_with_a_wrong_scale_is_known_by_its_thumbnail(analyse, rows, first):
    assert included(rows(first, {"tally": analyse(FIELD.resize((505, 404)), 0.7)["tally"]})) == [
        True,
        False,
    ]


def test_the_sharper_take_counts_in_either_order_unless_it_is_unticked(analyse, rows, first):
    soft = {
        "tally": analyse(WIDE.crop((9, 9, 509, 409)).filter(ImageFilter.GaussianBlur(1)))["tally"]
    }
    assert included(rows(soft, first)) == [False, True]
    assert included(rows(first, soft)) == [True, False]
    assert included(rows(soft, first | {"included": False})) == [True, False]


def test_a_take_that_is_half_unreadable_gives_way_to_a_whole_one(rows, first):
    half = first["tally"] | {"fingerprint": "other", "unreadable_mm2": first["tally"]["tissue_mm2"]}
    assert included(rows({"tally": half}, first)) == [False, True]


def test_accepting_a_flag_does_not_accept_a_repeat(rows, first):
    flagged = first["tally"] | {"flags": [{"code": "other_scale", "message": "A doubt."}]}
    members = [
        {"tally": flagged | {"fingerprint": name}, "accept": ["other_scale"]} for name in "ab"
    ]
    assert included(rows(*members)) == [True, False]


def test_overlapping_fields_less_their_shared_part_hold_each_cell_once(
    client, analyse, rows, first
):
    second = analyse(WIDE.crop((300, 0, 800, 400)))
    repeat = rows(first, {"tally": second["tally"]})[1]["repeat"]
    assert np.max(repeat["outline"], axis=0)[0] == pytest.approx(200, abs=12)
    trimmed = client.post(
        "/api/count", json=second["snapshot"] | {"exclusions": [repeat["outline"]]}
    ).json()
    both = rows(first, {"tally": trimmed})
    assert included(both) == [True, True]
    together = len(analyse(WIDE.crop((0, 0, 800, 400)))["snapshot"]["cells"]["x"])
    assert both[0]["cells"] + both[1]["cells"] == pytest.approx(together, rel=0.02)
