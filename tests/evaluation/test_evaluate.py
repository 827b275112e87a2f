import json

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from qpmihc.sample_projects.tissue import SIX_STAINS, draw_tissue

from qpmihc.cli.evaluate import command
from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.evaluation.scorer import Scorer
from qpmihc.inputs.formats import write_objects
from qpmihc.inputs.labels import LabelledImage
from qpmihc.models.folder import load_model
from tests.inference.fakes import slide_of, white


def drawn(shapes, classes, object_type="annotation"):
    return make_objects(shapes, {"class": classes, "object_type": object_type})


def region(side=400):
    return drawn([shapely.box(0, 0, side, side)], "Region*")


def row_of_dots(positives, total, names=("Positive", "Negative"), shift=0):
    return drawn(
        shapely.points(np.arange(total) * 19.0 + 10 + shift, 50),
        [names[at >= positives] for at in range(total)],
    )


def write_image(folder, name, *objects, pixels=None):
    folder.mkdir(exist_ok=True)
    cv2.imwrite(
        str(folder / f"{name}.png"),
        np.full((400, 400, 3), 230, np.uint8) if pixels is None else pixels[..., ::-1],
    )
    if objects:
        write_objects(concat_objects(objects), folder / f"{name}.geojson")


@pytest.fixture
def evaluate(capsys):
    def run(*arguments, **options):
        command(*arguments, as_json=True, **options)
        report = json.loads(capsys.readouterr().out)
        tables = {name: pd.DataFrame(rows) for name, rows in report["tables"].items()}
        return {
            name: table.set_index(table.columns[0]) for name, table in tables.items() if len(table)
        } | {"notes": " ".join(report["notes"])}

    return run


@pytest.fixture
def readers(tmp_path):
    """Two images of 20 cells with 2 and 10 positives. The second reader calls one more positive in each."""
    for name, positives in ("$a_1$", 2), ("=b", 10):
        write_image(tmp_path / "first", name, region(), row_of_dots(positives, 20))
        write_objects(
            row_of_dots(positives + 1, 20, ("positive", "NEGATIVE"), 2),
            tmp_path / "second" / f"{name}.geojson",
        )
    return {"data": tmp_path / "first", "against": tmp_path / "second", "pixel_size": "0.5"}


def test_two_readers_worked_by_hand(evaluate, readers, tmp_path):
    report = evaluate(**readers, out=tmp_path / "out")
    assert report["classes"]["F1"].to_dict() == pytest.approx(
        {"Negative": 52 / 54, "Positive": 24 / 26}
    )
    assert report["confusion"].loc["Negative"].tolist() == [26, 2, 0]
    assert report["images"]["found_percent"].tolist() == [15, 55]
    assert report["share"]["value"]["mean error under 20%, points"] == 5
    assert report["share"]["value"]["ICC(A,1)"] == pytest.approx(1600 / 1625)
    assert report["misses"]["x"].tolist() == [48, 200]
    assert report["scores"]["low"].isna().all() and "need 5 cases" in report["notes"]
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {
        "agreement",
        "confusion",
        "misses",
    }
    assert "\n=b" not in (tmp_path / "out" / "images.csv").read_text(encoding="utf-8")


def test_only_what_both_readers_labelled_is_compared(evaluate, readers):
    write_objects(
        concat_objects([region(100), row_of_dots(2, 5)]), readers["against"] / "$a_1$.geojson"
    )
    (readers["against"] / "=b.geojson").unlink()
    report = evaluate(**readers)
    assert report["classes"][["dots", "F1"]].to_numpy().tolist() == [[3, 1], [2, 1]]
    assert "no second reading of their labelled area: =b.png" in report["notes"]


def test_another_programs_detections_are_scored_by_centroid_and_by_dice(evaluate, tmp_path):
    write_image(
        tmp_path / "a",
        "one",
        region(),
        drawn([shapely.box(10, 10, 30, 30), shapely.box(90, 10, 110, 30)], "CD3"),
    )
    write_objects(
        drawn([shapely.box(15, 10, 35, 30)], "CD3", "detection"), tmp_path / "theirs.geojson"
    )
    scores = evaluate(tmp_path / "a", against=tmp_path / "theirs.geojson", pixel_size="0.5")[
        "classes"
    ].loc["CD3"]
    assert scores[["F1", "disc F1", "Dice"]].tolist() == pytest.approx(
        [2 / 3, 2 / 3, 2 * 300 / 1200]
    )


def test_out_replaces_an_evaluation_and_nothing_else(evaluate, readers, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "evaluation.json").write_text('{"tables": {"methods": []}, "pictures": []}')
    (tmp_path / "out" / "methods.csv").touch()
    evaluate(**readers, out=tmp_path / "out")
    assert not (tmp_path / "out" / "methods.csv").exists()
    (tmp_path / "out" / "mine.csv").touch()
    with pytest.raises(InputError, match="new folder"):
        evaluate(**readers, out=tmp_path / "out")


def test_mistaken_requests_name_their_cause(evaluate, readers, tmp_path):
    write_objects(row_of_dots(1, 3, ("Tumor", "Stroma")), tmp_path / "renamed" / "=b.geojson")
    for change, cause in [
        ({"model": "cd138"}, "either --model"),
        ({"against": tmp_path / "absent"}, "does not exist"),
        ({"against": tmp_path}, "NAME.geojson"),
        ({"against": tmp_path / "renamed"}, "Stroma, Tumor"),
        ({"positive_class": "Plasma"}, "Negative, Positive"),
        ({"against": None, "model": "pdac-6plex"}, "model's class names"),
        ({"against": None, "model": "cd138", "single_stain": "Positive"}, "multiplex model"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluate(**readers | change)


def test_a_region_of_a_cell_class_is_no_outlined_cell():
    cell, tumour = shapely.box(20, 20, 30, 30), shapely.box(100, -50, 250, 150)
    image = LabelledImage(
        "a",
        "a",
        slide_of(white(200, 200)),
        shapely.box(0, 0, 200, 200),
        make_objects(),
        drawn([cell, tumour], "Tumor"),
    )
    scorer = Scorer([ObjectClass(name="Tumor", color="#ff0000")], radius_um=5)
    scores = scorer.by_class([scorer.count(image, drawn([cell], "Tumor", "detection"))])
    assert scores[["dots", "F1", "Dice"]].to_numpy().tolist() == [[1, 1, 1]]


def test_a_cell_is_scored_by_its_nucleus():
    nucleus, cell = shapely.box(20, 20, 30, 30), shapely.box(20, 20, 90, 30)
    image = LabelledImage(
        "a",
        "a",
        slide_of(white(200, 200)),
        shapely.box(0, 0, 200, 200),
        make_objects(),
        drawn([nucleus], "Tumor"),
    )
    scorer = Scorer([ObjectClass(name="Tumor", color="#ff0000")], radius_um=5)
    found = make_objects([cell], {"class": "Tumor", "nucleus": [nucleus]})
    assert scorer.by_class([scorer.count(image, found)])[["F1", "Dice"]].to_numpy().tolist() == [
        [1, 1]
    ]


def test_one_command_scores_every_method(evaluate, tmp_path):
    drawing = draw_tissue(size=(400, 400), seed=1)
    labels = (each.assign(object_type="annotation") for each in (drawing.dots, drawing.outlines))
    write_image(tmp_path, "a", region(), *labels, pixels=drawing.pixels)
    report = evaluate(tmp_path, "pdac-6plex", pixel_size="0.5")
    for table in (
        "methods-f1",
        "methods-disc-f1",
        "methods-disc-recall",
        "methods-disc-precision",
        "methods-dice",
    ):
        assert list(report[table].index) == load_model("pdac-6plex").card.methods
    assert report["methods-f1"]["K17"].isna().all()
    assert report["methods-f1"].loc["default", "mean"] == pytest.approx(
        report["scores"]["value"]["macro F1"]
    )
    assert report["methods-disc-f1"].loc["default", "mean"] > 0.5


def test_a_single_stain_agrees_with_its_own_deconvolution_and_not_anothers(evaluate, tmp_path):
    only = [each for each in SIX_STAINS if each.name == "CD8"]
    write_image(
        tmp_path, "a", pixels=draw_tissue(only, size=(400, 400), per_mm2={"CD8": 1500}).pixels
    )
    right, wrong = (
        evaluate(tmp_path / "a.png", "pdac-6plex", pixel_size="0.5", single_stain=name)[
            "scores"
        ].iloc[0]
        for name in ("cd8", "CD20")
    )
    assert right["Dice"] > 0.5 > wrong["Dice"]
    assert right["SSIM"] > wrong["SSIM"]


def test_the_second_pathologist_scores_as_published(evaluate, shared):
    folder = shared / "data" / "cd138"
    report = evaluate(
        folder / "test", against=folder / "test-second-reader", pixel_size="0.25", case_key="^(.*)_"
    )
    value, low, high = report["scores"].loc["macro F1"]
    assert round(value, 3) == 0.874 and 0.8 < low < value < high < 0.92
    assert round(report["share"]["value"]["ICC(A,1)"], 3) == 0.994
    assert "the 10 cases" in report["notes"]
