"""Faults that users of similar tools have met, and that only the whole flow can show."""

import json
import sys
from importlib.resources import files

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from qpmihc import read_objects
from qpmihc.models.folder import save_model
from qpmihc.results.corrections import find_entry
from qpmihc.results.store import read_info
from tests.inference.fakes import multiplex_model, paint_cell, white
from tests.slides.files import write_svs
from tests.study.helpers import (
    cells_in,
    core,
    drawn,
    painted,
    red_counts,
    save_image,
    save_project,
    table,
)


@pytest.mark.parametrize("tile_size", [64, 250, 2048])
def test_a_cell_in_the_far_corner_does_not_drift_with_the_tile_size(run, tmp_path, tile_size):
    pixels, place = white(9001, 333), (8950.3, 290.6)
    paint_cell(pixels, *place, radius=18)
    write_svs(tmp_path / "a.svs", pixels, 0.2527)
    save_image(tmp_path / "a.png", drawn("Tumor", (8200, 0, 9001, 333))).unlink()
    assert run(tmp_path / "a.svs", "--pixel-size", 0.2527, "--tile-size", tile_size) == 0
    assert cells_in(tmp_path / "out/images/a") == pytest.approx(np.array([place]), abs=0.5)


def test_what_lies_under_transparent_pixels_is_neither_object_nor_area(run, tmp_path):
    pixels = np.dstack([painted((60, 50), (150, 50)), np.full((100, 200), 255, np.uint8)])
    pixels[:, 100:, 3] = 0
    assert run(save_image(tmp_path / "a.png", pixels=pixels), "--whole-image") == 0
    assert cells_in(tmp_path / "out/images/a") == pytest.approx(np.array([[60, 50]]), abs=0.5)
    assert table(tmp_path / "out", "cases")["Tissue_tissue_area_mm2"].item() == pytest.approx(
        0.05**2, rel=0.05
    )


def test_names_that_differ_after_a_dot_or_in_their_suffix_keep_their_rows_on_a_rerun(run, tmp_path):
    for count, name in enumerate(["a.1.png", "a.2.bmp", "a.2.png"], 1):
        save_image(
            tmp_path / "in" / name, pixels=painted(*[(60, 50), (110, 50), (160, 50)][:count])
        )
    for _ in range(2):
        assert run(tmp_path / "in") == 0
        assert red_counts(tmp_path / "out") == [1, 2, 3]


def test_the_device_is_said_and_an_absent_gpu_stops_the_run_before_any_work(
    run, qpmihc, tmp_path, monkeypatch, processed
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    image = save_image(tmp_path / "a.png", pixels=painted((60, 50)))
    assert (run(image, "--device", "cuda"), processed) == (2, [])
    assert "cuda" in qpmihc.err
    assert run(image) == 0
    assert "model fake on cpu" in qpmihc.err.lower().replace("the cpu", "cpu")


def test_a_project_is_read_run_and_measured_without_java(run, qpmihc, tmp_path, monkeypatch):
    for module in ("jpype", "paquo"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run(files("qpmihc.sample_projects") / "demo", "--entry", 1) == 0
    assert qpmihc("spatial", tmp_path / "out", "--out", tmp_path / "again", "--shifts", 0) == 0


def test_a_colour_profile_changes_no_object_and_the_model_says_so(run, tmp_path):
    pixels, profile = (
        painted((60, 50)),
        ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes(),
    )
    Image.fromarray(pixels).save(
        save_image(tmp_path / "in/a.png", pixels=pixels).with_stem("b"), icc_profile=profile
    )
    assert run(tmp_path / "in") == 0
    plain, tagged = (
        read_objects(tmp_path / "out/images" / name / "detections.parquet") for name in "ab"
    )
    assert len(plain) == 2 and plain.equals(tagged)
    save_model(multiplex_model(), tmp_path / "model")
    assert json.loads((tmp_path / "model/model.json").read_bytes())["color_policy"] == "stored"


def test_a_case_names_the_failed_tma_that_holds_one_of_its_cores(run, tmp_path):
    for name, other in (("a", "P2"), ("b", "P3")):
        cores = (
            core("A-1", (0, 0, 90, 100), Patient="P1"),
            core("A-2", (110, 0, 200, 100), Patient=other),
        )
        save_image(tmp_path / f"in/{name}.png", *cores, pixels=painted((60, 50), (150, 50)))
    (tmp_path / "in/b.png").write_bytes(b"cut short")
    assert run(tmp_path / "in", "--case-key", "Patient") == 1
    cases = table(tmp_path / "out", "cases").fillna({"failed_images": ""})
    assert cases[["case", "failed_images"]].to_numpy().tolist() == [
        ["P1", "b.png"],
        ["P2", ""],
        ["P3", "b.png"],
    ]
    assert table(tmp_path / "out", "images")["case"].tolist() == ["P1; P2", "P1; P3"]


def test_a_project_made_anew_lends_no_other_images_corrections_and_a_lost_entry_is_said(
    run, qpmihc, tmp_path
):
    one, other = (save_image(tmp_path / f"{name}.png", pixels=painted((60, 50))) for name in "ab")
    run(save_project(tmp_path / "project", ("a", one, {})), "--whole-image")
    info = read_info(tmp_path / "out/images/a")
    save_project(tmp_path / "project", ("renamed", one, {}))
    assert find_entry(info).name == "renamed"
    save_project(tmp_path / "project", ("b", other, {}))
    assert find_entry(info) is None
    assert qpmihc("spatial", tmp_path / "out", "--out", tmp_path / "out") == 0
    assert "corrections made since are not counted" in qpmihc.err


def test_decimal_commas_in_a_points_tsv_are_never_thousands(tmp_path):
    (tmp_path / "a.tsv").write_text("x\ty\tclass\n12,5\t7\tA\n3\t1000,25\tA\n", "utf-8")
    assert read_objects(tmp_path / "a.tsv").geometry.to_wkt().tolist() == [
        "MULTIPOINT ((12.5 7), (3 1000.25))"
    ]
