"""What version 0.1.0 stored from synthetic images. These files are never written again: users hold others like them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import qpmihc
from qpmihc.alignment.result import load_registration
from qpmihc.core.geometry import centroids
from qpmihc.results.export import export
from qpmihc.results.pictures import read_pictures
from qpmihc.results.record import read_record
from tests.inference.fakes import paint_cell, slide_of, white

STORED = Path(__file__).with_name("format-1")


@pytest.mark.parametrize(
    ("name", "digest"), [("cells", "eaa113a9aa982dda"), ("multiplex", "0a3714696ff4c011")]
)
def test_a_model_keeps_its_hash_and_finds_its_cell(name, digest):
    model, pixels = qpmihc.load_model(STORED / f"{name}-model"), white(100, 100)
    paint_cell(pixels, 41, 61)
    found = qpmihc.detect(slide_of(pixels), model)
    assert (model.hash, found["class"].tolist()) == (digest, ["Red"])
    assert_allclose(centroids(found.geometry), [(41, 61)], atol=0.2)


@pytest.mark.parametrize("measured_anew", [False, True])
def test_a_result_with_a_correction_gives_the_table_that_it_gave(tmp_path, measured_anew):
    result = shutil.copytree(STORED / "result", tmp_path / "result")
    if measured_anew:
        (result / "images/tissue/tallies.parquet").unlink()
    export(result)
    then, now = (pd.read_csv(folder / "cases.csv") for folder in (STORED / "result", result))
    # Two names that misled have changed, and the numbers under them have not.
    then = then.drop(columns="denominator").rename(
        columns=lambda name: name.replace("_CD3_", "_CD3_only_")
    )
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-4)
    assert [row.status for row in read_record(result).images] == ["done"]
    assert {picture.kind for picture in read_pictures(result / "images/tissue")} == {
        "overview",
        "crop",
    }


def test_a_transform_undoes_its_shift():
    assert_allclose(
        load_registration(STORED / "transform").transform_points([(212, 193)]),
        [(200, 200)],
        atol=0.1,
    )
