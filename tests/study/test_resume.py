"""Going on after a stop, and doing again only what changed."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from qpmihc.inference.engine import Detector
from qpmihc.inputs.formats import write_objects
from qpmihc.models.folder import save_model
from tests.inference.fakes import cells_model
from tests.study.helpers import (
    drawn,
    long_slide,
    painted,
    red_counts,
    save_image,
    save_project,
    statuses,
    table,
    tables,
)


@pytest.fixture
def study(tmp_path):
    for name in "ab":
        save_image(
            tmp_path / "in" / f"P1_{name}.png",
            drawn("Tumor", (0, 0, 200, 100)),
            pixels=painted((60, 50), (150, 50)),
        )
    return tmp_path / "in"


def test_only_what_changed_is_done_again(run, study, tmp_path, processed):
    def redone(*arguments):
        processed.clear()
        assert run(study, *arguments) == 0
        return sorted(processed), red_counts(tmp_path / "out")

    assert redone() == (["P1_a.png", "P1_b.png"], [2, 2])
    assert redone("--case-key", "^(..)", "--tile-size", 64, "--device", "cpu") == ([], [4])

    save_image(tmp_path / "spare.png", drawn("Tumor", (0, 0, 100, 100))).with_suffix(
        ".geojson"
    ).replace(study / "P1_a.geojson")
    assert redone() == (["P1_a.png"], [1, 2])

    save_image(study / "P1_b.png", pixels=painted((60, 50), (100, 50), (150, 50)))
    assert redone() == (["P1_b.png"], [1, 3])
    assert redone("--pixel-size", 0.51)[0] == ["P1_a.png", "P1_b.png"]
    assert redone("--pixel-size", 0.51, "--method", "nearest-color")[0] == ["P1_a.png", "P1_b.png"]


def test_an_edited_region_redoes_only_its_part_of_the_slide(run, tmp_path, processed):
    slide = long_slide(tmp_path / "in/a.png")
    run(slide)
    write_objects(drawn("Ignore*", (5000, 0, 6100, 100)), slide.with_suffix(".geojson"))
    run(slide)
    assert (len(processed), len(list(tmp_path.rglob("*.arrow"))), red_counts(tmp_path / "out")) == (
        4,
        3,
        [19],
    )
    run(slide, "--out", tmp_path / "fresh")
    assert tables(tmp_path / "out") == tables(tmp_path / "fresh")


def test_a_project_moved_with_its_slides_and_results_is_not_done_again(run, tmp_path, processed):
    image = save_image(tmp_path / "old/slides/a.png", pixels=painted((60, 50)))
    run(save_project(tmp_path / "old/project", ("a", image, {})), "--whole-image")
    (tmp_path / "old").rename(tmp_path / "new")
    assert run(tmp_path / "new/project", "--whole-image") == 0
    assert len(processed) == 1
    assert "old" not in (tmp_path / "out/images/a/image.json").read_text().replace(
        tmp_path.name, ""
    )


def test_stale_results_stay_out_of_the_tables_and_come_back_unchanged(
    run, study, tmp_path, processed
):
    run(study)
    kept = tmp_path / "out/images/P1_a/notes.txt"
    kept.write_text("mine")
    (study / "P1_a.png").rename(tmp_path / "away.png")
    assert run(study) == 0
    assert (red_counts(tmp_path / "out"), statuses(tmp_path / "out")["P1_a.png"]) == (
        [2],
        "outdated",
    )
    (study / "P1_a.png").write_bytes(b"cut short")
    assert run(study) == 1
    assert red_counts(tmp_path / "out") == [-1, 2]
    (tmp_path / "away.png").replace(study / "P1_a.png")
    assert run(study) == 0
    assert (red_counts(tmp_path / "out"), len(processed), kept.read_text()) == ([2, 2], 2, "mine")


def test_single_images_add_up_but_two_models_never_mix(run, study, tmp_path):
    run(study / "P1_a.png"), run(study / "P1_b.png")
    assert red_counts(tmp_path / "out") == [2, 2]
    save_model(cells_model(), tmp_path / "other")
    assert run(study / "P1_b.png", "--model", tmp_path / "other") == 0
    assert list(table(tmp_path / "out", "cases")["case"]) == ["P1_b.png"]


def test_killed_at_any_moment_the_same_command_gives_the_same_tables(
    run, tmp_path, monkeypatch, processed
):
    """A file only ever appears by a rename, so the folder before each rename is every state that a kill can leave."""
    slide, out, moments, replace = (
        long_slide(tmp_path / "in/a.png", 2),
        tmp_path / "out",
        [],
        Path.replace,
    )

    def copy_first(path, target):
        moments.append(tmp_path / f"moment-{len(moments)}")
        with suppress(shutil.Error):  # another thread's scratch file went meanwhile
            shutil.copytree(out, moments[-1])
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr("qpmihc.study.pools.usable_cores", lambda: 1)
        patch.setattr(Path, "replace", copy_first)
        assert run(slide) == 0
    expected, redone = tables(out), []
    for moment in [*moments[:4], *moments[4::3]]:
        processed.clear()
        assert run(slide, "--out", moment) == 0
        assert tables(moment) == expected
        redone.append(len(processed))
    assert redone[:4] == [2, 2, 1, 0] and not any(redone[4:])


def test_a_full_disk_stops_the_run_and_leaves_no_old_table(
    run, qpmihc, tmp_path, monkeypatch, processed
):
    slide, out, fsync = long_slide(tmp_path / "in/a.png"), tmp_path / "out", os.fsync
    run(slide, "--out", tmp_path / "whole")
    run(slide, "--method", "nearest-color")

    def fill_up(descriptor):
        if list(out.glob("work/images/a/staged-*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        assert run(slide) == 2
    assert "disk space" in qpmihc.err
    assert (tables(out), statuses(out)) == ({}, {"a.png": "pending"})
    processed.clear()
    assert run(slide) == 0
    assert (tables(out), processed) == (tables(tmp_path / "whole"), [])


def test_chunks_of_another_method_or_damaged_ones_are_never_used(
    run, tmp_path, monkeypatch, processed
):
    slide = long_slide(tmp_path / "in/a.png", 2)

    def stop_before_joining(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Detector, "join", lambda *_: 1 / 0)
            run(slide, *arguments)

    stop_before_joining("--method", "nearest-color")
    others = set(tmp_path.rglob("*.arrow"))
    stop_before_joining()
    assert len(processed) == 4
    (set(tmp_path.rglob("*.arrow")) - others).pop().write_bytes(b"damaged")
    assert run(slide) == 1
    assert (run(slide), len(processed), red_counts(tmp_path / "out")) == (0, 5, [15])


def test_two_images_of_one_size_and_date_that_swap_names_are_done_again(run, tmp_path):
    one = save_image(tmp_path / "in/a.bmp", pixels=painted((60, 50)))
    two = save_image(tmp_path / "in/b.bmp", pixels=painted((60, 50), (150, 50)))
    shutil.copystat(one, two)
    run(tmp_path / "in")
    spare = one.rename(tmp_path / "spare")
    two.rename(one), spare.rename(two)
    run(tmp_path / "in")
    assert red_counts(tmp_path / "out") == [2, 1]


def test_a_drive_that_lists_names_decomposed_loses_no_result(run, tmp_path, monkeypatch):
    """As a Mac's older drives and its network shares do."""
    image, glob = save_image(tmp_path / "in/Müller.png", pixels=painted((60, 50))), Path.glob
    run(image.parent)
    folder, listed = (tmp_path / "out/images" / name for name in ("M\xfcller", "Mu\u0308ller"))
    with monkeypatch.context() as patch:
        patch.setattr(
            Path,
            "glob",
            lambda path, pattern: [listed] if pattern == "images/*" else glob(path, pattern),
        )
        patch.setattr(
            "qpmihc.results.folder.set_aside", lambda path: pytest.fail(f"{path} was set aside")
        )
        assert run(image.parent) == 0
    assert (folder / "image.json").exists()
