"""Objects that were found before go through the same runner as a model's, from Python as from the command."""

import json

import pandas as pd
import pytest
import shapely

import qpmihc
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.study import measuring
from tests.study.helpers import core, drawn, painted, save_image, statuses, table, tables


def save_cells(path, *xs):
    cells = make_objects(shapely.points([(x, 50) for x in xs]), {"class": "CD8"})
    qpmihc.write_objects(concat_objects([cells, drawn("Tumor", (0, 0, 200, 100))]), path)


@pytest.fixture
def measure(tmp_path):
    save_cells(tmp_path / "in/a.geojson", 10, 40)
    save_cells(tmp_path / "in/b.geojson", 10, 40, 90)
    return lambda out="out", **more: qpmihc.measure(
        tmp_path / "in", tmp_path / out, pixel_size_um=1, shifts=0, **more
    )


def reused(result):
    return [
        image["reused"] for image in json.loads((result.folder / "run.json").read_bytes())["images"]
    ]


def test_only_changed_objects_are_measured_again(measure, tmp_path):
    assert list(measure().cases["Tumor_CD8_to_CD8_median_um"]) == [30, 30]
    save_cells(tmp_path / "in/a.geojson", 10, 30)
    again = measure()
    assert (reused(again), list(again.cases["Tumor_CD8_to_CD8_median_um"])) == (
        [False, True],
        [20, 30],
    )
    assert reused(measure(radii_um=[25])) == [False, False]


def test_an_unforeseen_error_fails_one_image(measure, tmp_path, monkeypatch):
    place = measuring.place
    monkeypatch.setattr(
        measuring, "place", lambda image, *rest: 1 / 0 if image.name == "a" else place(image, *rest)
    )
    result = measure()
    assert list(result.failed) == ["a"] and statuses(result.folder) == {"a": "failed", "b": "done"}


def test_if_no_image_can_be_measured_the_folder_keeps_what_it_had(measure, tmp_path, monkeypatch):
    before = tables(measure().folder)
    monkeypatch.setattr(measuring, "place", lambda *_: 1 / 0)
    with pytest.raises(qpmihc.InputError, match="No image"):
        measure(radii_um=[25])
    assert (tables(tmp_path / "out"), statuses(tmp_path / "out")) == (
        before,
        {"a": "done", "b": "done"},
    )


def test_workers_give_the_same_tables(measure):
    assert tables(measure("spread", workers=1).folder) == tables(measure().folder)


def test_run_returns_what_it_wrote(model, tmp_path):
    path = save_image(tmp_path / "=1+1.png", pixels=painted((60, 50), (150, 50)))
    result = qpmihc.run(path, model, tmp_path / "out", pixel_size_um=0.5)
    assert result.cases[["case", "Tissue_Red_count"]].to_numpy().tolist() == [["=1+1.png", 2]]
    numbers = table(result.folder, "cases").filter(like="Tissue_")
    pd.testing.assert_frame_equal(
        result.cases[numbers.columns].astype(float), numbers.astype(float), rtol=1e-6
    )
    assert list(result.objects("=1+1.png")["class"]) == ["Red", "Red", "Blue"]


def test_a_core_with_no_detections_withholds_nothing_from_the_others(tmp_path):
    cells = make_objects(
        shapely.points([(x, y) for x in range(5, 100, 10) for y in range(5, 100, 10)]),
        {"class": "T"},
    )
    cores = (
        core("A-1", (0, 0, 100, 100), **{"Case ID": "P1"}),
        core("A-2", (200, 0, 300, 100), **{"Case ID": "P2"}),
    )
    qpmihc.write_objects(concat_objects([cells, *cores]), tmp_path / "tma.parquet")
    cases = qpmihc.measure(
        tmp_path / "tma.parquet", tmp_path / "out", pixel_size_um=1, shifts=0
    ).cases
    assert list(cases["TMA core_T_density_per_mm2"].fillna(-1)) == [10_000, -1]
