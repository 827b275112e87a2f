"""Uploads: the same cells as the command, and a clear message for a bad file."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image
from typer.testing import CliRunner

from qpmihc.cli import app as command
from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import centroids
from qpmihc.inputs.formats import read_objects
from qpmihc.models.folder import Model, load_model, save_model
from qpmihc.spatial.shares import between_field_interval
from qpmihc.web.app import create_app
from qpmihc.web.catalog import Catalog
from tests.web.servers import serving
from tests.web.snapshots import encoded, graded_nuclei, marrow, multiplex, through_eyepiece, turned


def test_the_app_and_the_command_give_the_same_cells_and_numbers(detect, client, tmp_path):
    data = turned(through_eyepiece(marrow(size=(640, 480)))[0], 6, "JPEG")
    (tmp_path / "field.jpg").write_bytes(data)
    arguments = [
        "run",
        tmp_path / "field.jpg",
        "--model",
        "cd138",
        "--pixel-size",
        0.5,
        "--out",
        tmp_path / "out",
    ]
    assert CliRunner().invoke(command, list(map(str, arguments))).exit_code == 0
    objects = read_objects(next(tmp_path.glob("out/images/*/detections.parquet")))
    row = pd.read_csv(tmp_path / "out/cases.csv").iloc[0]

    answer = detect(data).json()
    cells = answer["snapshot"]["cells"]
    numbers = client.post("/api/case", json={"snapshots": [{"tally": answer["tally"]}]}).json()[
        "snapshots"
    ][0]
    assert cells["classes"] == objects["class"].tolist()
    assert np.column_stack([cells["x"], cells["y"]]) == pytest.approx(
        centroids(objects.geometry), abs=0.01
    )
    assert numbers["tissue_mm2"] == pytest.approx(row["Tissue_tissue_area_mm2"], rel=1e-5)
    shares = [100 * row[f"Tissue_Positive_share{end}"] for end in ("", "_low", "_high")]
    assert [numbers["positive_percent"], *numbers["interval_percent"]] == pytest.approx(
        shares, rel=1e-5
    )


def test_the_app_and_the_command_give_five_fields_the_same_interval(detect, client, tmp_path):
    files = [
        encoded(marrow(seed, positive=share))
        for seed, share in enumerate([0.02, 0.03, 0.05, 0.08, 0.3])
    ]
    for number, data in enumerate(files):
        (tmp_path / f"A_{number}.png").write_bytes(data)
    options = [
        "--model",
        "cd138",
        "--pixel-size",
        "0.5",
        "--case-key",
        "^(A)_",
        "--accept",
        "nuclear_stain",
    ]
    assert (
        CliRunner()
        .invoke(command, ["run", str(tmp_path), *options, "--out", str(tmp_path / "out")])
        .exit_code
        == 0
    )
    row = pd.read_csv(tmp_path / "out/cases.csv").iloc[0]

    members = [
        {"tally": detect(data).json()["tally"], "accept": ["nuclear_stain"]} for data in files
    ]
    summary = client.post("/api/case", json={"snapshots": members}).json()
    ours = [summary["case"]["positive_percent"], *summary["case"]["interval_percent"]]
    assert ours == pytest.approx(
        [100 * row[f"Tissue_Positive_share{end}"] for end in ("", "_low", "_high")], rel=1e-5
    )
    positives, totals = np.transpose(
        [(each["counts"]["Positive"], each["cells"]) for each in summary["snapshots"]]
    )
    assert ours[1:] == pytest.approx(np.multiply(100, between_field_interval(positives, totals)))


def test_the_app_and_the_command_grade_alike(client, tmp_path):
    files = [encoded(graded_nuclei(seed)) for seed in range(2)]
    for number, data in enumerate(files):
        (tmp_path / f"A_{number}.png").write_bytes(data)
    options = [
        "--model",
        "dab-nuclear",
        "--pixel-size",
        "0.5",
        "--case-key",
        "^(A)_",
        "--threshold",
        "0.15,0.4,0.7",
    ]
    assert (
        CliRunner()
        .invoke(command, ["run", str(tmp_path), *options, "--out", str(tmp_path / "out")])
        .exit_code
        == 0
    )
    row = pd.read_csv(tmp_path / "out/cases.csv").iloc[0]

    query = {"model": "dab-nuclear", "pixel_size_um": 0.5, "threshold": "0.15,0.4,0.7"}
    members = [
        {"tally": client.post("/api/detect", params=query, content=data).json()["tally"]}
        for data in files
    ]
    case = client.post("/api/case", json={"snapshots": members}).json()["case"]
    assert min(case["percent_by_grade"]) > 5
    assert case["h_score"] == pytest.approx(row["Tissue_Positive_h_score"], rel=1e-5)
    shares = [
        100 * row[f"Tissue_Positive_share{end}"]
        for end in ("", "_low", "_high", "_1plus", "_2plus", "_3plus")
    ]
    ours = [case["positive_percent"], *case["interval_percent"], *case["percent_by_grade"]]
    assert ours == pytest.approx(shares, rel=1e-5)
    members[0]["tally"]["thresholds"][0] = 0.2
    assert (
        "different thresholds"
        in client.post("/api/case", json={"snapshots": members}).json()["detail"]
    )


def test_a_cell_made_positive_by_hand_is_weak_and_one_made_negative_has_no_grade(client, detect):
    snapshot = detect(encoded(graded_nuclei()), "dab-nuclear").json()["snapshot"]
    classes = ["Positive", "Positive", "Negative", "Positive", "Positive"]
    cells = {
        "x": [9, 50, 90, 130, 170],
        "y": [9] * 5,
        "classes": classes,
        "dab": [None, 0.0, 0.9, 0.4, 0.9],
    }
    tally = client.post(
        "/api/count", json=snapshot | {"cells": cells, "unreadable": {}, "flags": []}
    ).json()
    assert tally["grades"] == [1, 2, 1, 1]
    assert client.post("/api/case", json={"snapshots": [{"tally": tally}]}).json()["case"][
        "h_score"
    ] == pytest.approx(140)


def test_the_left_over_t_cells_are_not_called_cd3(client, detect):
    case = {
        "snapshots": [{"tally": detect(encoded(multiplex()), "pdac-6plex").json()["tally"]}],
        "positive": "CD3",
    }
    table = pd.read_csv(io.BytesIO(client.post("/api/table", json=case).content))
    assert [name for name in table if "CD3" in name] == ["count_CD3_only", "per_mm2_CD3_only"]
    assert table.loc[1, ["positive_class", "denominator"]].tolist() == [
        "CD3_only",
        "stained cells only",
    ]
    page = client.post("/api/page", json=case).text
    assert page.count("CD3") == page.count("CD3_only") == 2


@pytest.mark.parametrize("file_format", ["TIFF", "BMP"])
def test_lossless_formats_give_one_answer(detect, found, file_format):
    assert detect(encoded(marrow(), file_format)).json() == found


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
def test_the_picture_keeps_the_stored_frame_and_says_how_to_turn_it(client, file_format):
    response = client.post("/api/picture", content=turned(marrow(), 6, file_format))
    picture = Image.open(io.BytesIO(response.content))
    assert response.headers["X-Orientation"] == "6"
    assert not picture.getexif()
    assert np.abs(np.asarray(picture).astype(int) - marrow()).mean() < 5


def test_a_multiplex_model_gives_outlines_and_areas(detect):
    answer = detect(encoded(multiplex()), "pdac-6plex").json()
    cells = answer["snapshot"]["cells"]
    assert len(cells["x"]) > 10
    assert "K17" not in cells["classes"]
    xy = centroids(shapely.from_wkt(answer["outlines"]))
    assert xy == pytest.approx(np.column_stack([cells["x"], cells["y"]]), abs=0.2)
    assert (
        answer["tally"]["areas_mm2"]["K17"]
        == shapely.from_wkt(answer["snapshot"]["areas"]["K17"]).area * 0.25e-6
        > 0
    )


@pytest.mark.parametrize("model", ["cd138", "dab-nuclear"])
def test_a_blank_snapshot_has_no_share(detect, client, model):
    tally = detect(encoded(np.full((200, 200, 3), 235, np.uint8)), model).json()["tally"]
    case = client.post("/api/case", json={"snapshots": [{"tally": tally}]}).json()["case"]
    assert (case["cells"], case["fields"], case["positive_percent"], case["positions"]) == (
        0,
        0,
        None,
        [],
    )


@pytest.mark.parametrize(("scale", "is_flagged"), [(0.125, True), (0.25, False), (0.5, True)])
def test_a_scale_that_does_not_fit_real_cells_is_flagged(detect, shared, scale, is_flagged):
    tiles = [
        np.asarray(Image.open(shared / f"data/cd138/train/CD138-004B_{n}.png").convert("RGB"))
        for n in range(9)
    ]
    field = np.vstack([np.hstack(tiles[start : start + 3]) for start in (0, 3, 6)])
    assert bool(detect(encoded(field, "BMP"), scale=scale).json()["tally"]["flags"]) == is_flagged


def claiming(width, height):
    """A small PNG whose header gives another size."""
    png = encoded(marrow())
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def with_negative_width():
    file = io.BytesIO()
    tifffile.imwrite(file, marrow())
    return file.getvalue().replace(
        struct.pack("<HHIi", 256, 4, 1, 400), struct.pack("<HHIi", 256, 9, 1, -400), 1
    )


BAD_FILES = {
    "a negative width": (with_negative_width, "size is negative"),
    "empty": (lambda: b"", "empty"),
    "text": (lambda: b"name,count\n", "not PNG, JPEG, BMP or TIFF"),
    "truncated JPEG": (lambda: encoded(marrow(), "JPEG")[:5000], "truncated"),
    "truncated PNG": (lambda: encoded(marrow())[:5000], "truncated"),
    "truncated TIFF": (lambda: encoded(marrow(), "TIFF")[:5000], "ends before its pixels"),
    "truncated BMP": (lambda: encoded(marrow(), "BMP")[:5000], "truncated"),
    "many pixels": (lambda: claiming(8000, 8000), "50 megapixels"),
    "a bomb": (lambda: claiming(100_000, 100_000), "50 megapixels"),
    "a strip": (lambda: encoded(np.zeros((2, 20_000, 3), np.uint8)), "20,000 pixels"),
    "grey": (lambda: encoded(marrow()[..., 0]), "8-bit RGB"),
    "CMYK": (lambda: encoded(Image.fromarray(marrow()).convert("CMYK"), "JPEG"), "CMYK"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_gets_a_clear_message(detect, client, kind):
    make, words = BAD_FILES[kind]
    for response in (detect(make()), client.post("/api/picture", content=make())):
        assert response.status_code == 422
        assert words in response.json()["detail"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"model": "cd138"}, "pixel_size_um"),
        ({"model": "cd138", "pixel_size_um": "nan"}, "not a scale"),
        ({"model": "cd138", "pixel_size_um": "250"}, "limit is 25 mm²"),
        ({"model": "cd138", "pixel_size_um": "2"}, "too coarse"),
        ({"model": "../cd138", "pixel_size_um": "0.5"}, "Choose one of: cd138, "),
    ],
)
def test_neither_scale_nor_model_is_guessed(client, query, words):
    response = client.post(
        "/api/detect", params=query, content=encoded(marrow(), dpi=(50800, 50800))
    )
    assert response.status_code == 422
    assert words in response.json()["detail"]


def test_a_form_is_told_how_to_send_the_file(client):
    response = client.post("/api/picture", files={"file": encoded(marrow())})
    assert "--data-binary" in response.json()["detail"]


def test_twenty_users_at_once_each_get_their_own_answer(catalog, detect):
    files = [encoded(marrow(seed, (160, 128))) for seed in range(20)]
    alone = [detect(data).json() for data in files]
    assert len({str(answer["snapshot"]["cells"]) for answer in alone}) == 20
    with (
        serving(create_app(catalog)) as address,
        httpx2.Client(timeout=120, trust_env=False) as client,
    ):
        url = f"{address}/api/detect?model=cd138&pixel_size_um=0.5"
        with ThreadPoolExecutor(20) as users:
            assert (
                list(users.map(lambda data: client.post(url, content=data).json(), files)) == alone
            )


def test_a_labs_own_model_comes_first_and_hides_no_bundled_one(tmp_path):
    bundled = load_model("cd138")
    own = Model(bundled.card.model_copy(update={"description": "Ours"}), bundled.weights)
    save_model(own, tmp_path / "own")
    catalog = Catalog([str(tmp_path / "own")])
    assert list(catalog.models.values())[:2] == [own, bundled]
    assert catalog.models["cd138"] == bundled


def test_a_virtual_stain_model_is_refused(tmp_path):
    bundled = load_model("cd138")
    channels = [ObjectClass(name=name, color="#ffffff") for name in ("DAPI", "CD3", "CD20")]
    save_model(
        Model(
            bundled.card.model_copy(
                update={"task": "stain", "classes": channels, "thresholds": {}}
            ),
            bundled.weights,
        ),
        tmp_path,
    )
    with pytest.raises(InputError, match="finds no cells"):
        Catalog([str(tmp_path)])
