"""The tables hold each image of the input once, and `run.json` says truly how they were made."""

import errno
import json
from pathlib import Path

import pytest

from qpmihc.core import files
from qpmihc.inference import device
from qpmihc.inference.engine import Detector
from qpmihc.models.folder import save_model
from tests.inference.fakes import cells_model
from tests.study.helpers import (
    long_slide,
    painted,
    red_counts,
    save_image,
    save_project,
    statuses,
    table,
    tables,
)

ONE_CASE = "--whole-image", "--case-key", "Case"


@pytest.fixture
def slides(tmp_path):
    """Images with one, two and three cells."""
    cells = [(60, 50), (100, 50), (150, 50)]
    return [
        save_image(tmp_path / f"in/{name}.png", pixels=painted(*cells[:n]))
        for n, name in enumerate("abc", 1)
    ]


def project_of(folder, numbered, case="P1"):
    """A project with these images under these entry numbers."""
    path = save_project(
        folder, *((image.name, image, {"Case": case}) for image in numbered.values())
    )
    listing = json.loads(path.read_bytes())
    listing["images"] = [
        entry | {"entryID": number}
        for entry, number in zip(listing["images"], numbered, strict=True)
    ]
    path.write_text(json.dumps(listing), encoding="utf-8")
    return path


def recorded(out):
    return json.loads((out / "run.json").read_bytes())


def test_a_slide_removed_and_added_again_counts_once(run, slides, tmp_path):
    run(project_of(tmp_path / "project", {1: slides[0], 2: slides[1]}), *ONE_CASE)
    assert (
        run(project_of(tmp_path / "project", {1: slides[0], 3: slides[1]}), *ONE_CASE, "--entry", 3)
        == 0
    )
    assert red_counts(tmp_path / "out") == [1 + 2]


def test_a_project_made_anew_inherits_no_row(run, slides, tmp_path):
    run(project_of(tmp_path / "project", {1: slides[0], 2: slides[1]}), *ONE_CASE)
    other = save_image(tmp_path / "other/a.png", pixels=painted((60, 50), (150, 50)))
    assert (
        run(project_of(tmp_path / "project", {1: other, 2: slides[2]}), *ONE_CASE, "--entry", 2)
        == 0
    )
    assert red_counts(tmp_path / "out") == [3]


def test_an_image_that_is_not_run_again_still_follows_its_case(run, slides, tmp_path):
    run(project_of(tmp_path / "project", {1: slides[0], 2: slides[1]}), *ONE_CASE)
    run(
        project_of(tmp_path / "project", {1: slides[0], 2: slides[1]}, case="P2"),
        *ONE_CASE,
        "--entry",
        2,
    )
    assert (list(table(tmp_path / "out", "cases")["case"]), red_counts(tmp_path / "out")) == (
        ["P2"],
        [3],
    )


def test_a_renamed_file_counts_once(run, slides, tmp_path):
    run(slides[1])
    run(slides[1].rename(tmp_path / "in/d.png"))
    assert list(table(tmp_path / "out", "cases")["case"]) == ["d.png"]


def test_a_slide_that_is_in_a_case_twice_fails_once(run, qpmihc, slides, tmp_path):
    project = project_of(tmp_path / "project", {1: slides[1], 2: slides[1]})
    assert run(project, *ONE_CASE, "--accept", "failed_image") == 1
    assert "count twice" in qpmihc.err and red_counts(tmp_path / "out") == [2]


@pytest.mark.parametrize("name", ["detections.parquet", "regions.parquet", "detections.geojson"])
def test_a_lost_file_is_made_again(run, slides, tmp_path, name):
    run(slides[1])
    lost, before = tmp_path / "out/images/b" / name, tables(tmp_path / "out")
    lost.unlink()
    assert run(slides[1]) == 0
    assert lost.exists() and tables(tmp_path / "out") == before


def test_a_table_that_is_open_leaves_the_old_record_beside_it(
    run, qpmihc, slides, tmp_path, monkeypatch
):
    out, unlink = tmp_path / "out", Path.unlink
    run(slides[1])
    before = recorded(out), tables(out)

    def held_open(path, **options):
        if path.name == "cases.csv":
            raise PermissionError(errno.EACCES, "In use", str(path))
        unlink(path, **options)

    save_model(cells_model(), tmp_path / "other")
    monkeypatch.setattr(Path, "unlink", held_open)
    monkeypatch.setattr(files, "_WAITS_S", ())
    assert run(slides[1], "--model", tmp_path / "other") == 2 and "Excel" in qpmihc.err
    assert (recorded(out), tables(out)) == before


def test_two_precisions_never_share_a_table(run, slides, tmp_path, monkeypatch, processed):
    out = tmp_path / "out"
    spare = slides[2].rename(tmp_path / "spare.png")
    run(tmp_path / "in")
    first = recorded(out)["precision"]
    assert first in ("int8", "bfloat16", "float16", "float32")

    monkeypatch.setattr(device, "precision_of", lambda *_: "float64")
    run(tmp_path / "in")
    assert (len(processed), recorded(out)["precision"]) == (2, first)

    spare.rename(slides[2])
    run(tmp_path / "in")
    assert (len(processed), recorded(out)["precision"]) == (5, "float64")


def test_a_worker_of_another_precision_is_refused(run, qpmihc, tmp_path, monkeypatch):
    process = Detector.process

    def then_another_worker(*given):
        monkeypatch.setattr(device, "precision_of", lambda *_: "float64")
        return process(*given)

    monkeypatch.setattr(Detector, "process", then_another_worker)
    monkeypatch.setattr("qpmihc.study.pools.usable_cores", lambda: 1)
    assert run(long_slide(tmp_path / "in/a.png", 2)) == 1
    assert "workers of one kind" in qpmihc.err and statuses(tmp_path / "out") == {"a.png": "failed"}
