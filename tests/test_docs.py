"""The manual builds, names every option, and its commands and Python examples run as written, on synthetic files."""

import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from fastapi.testclient import TestClient
from typer.main import get_command
from typer.testing import CliRunner

import qpmihc
from docs import make_reference
from qpmihc.cli import app
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.inputs.images import ImageInput
from qpmihc.web.app import create_app
from qpmihc.web.catalog import Catalog
from tests.alignment import sections, test_stitch
from tests.regions.synthetic import section
from tests.slides.files import write_svs
from tests.stain.pairs import draw_pair, write_pair
from tests.study.helpers import drawn, save_image, save_project
from tests.web.snapshots import marrow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DEMO = Path(str(files("qpmihc.sample_projects") / "demo"))
ONLY_PARSED = re.compile(
    r"^serve|^write-back|^install-scripts$|--workers|--scheduler|\.\./shared|dask_jobqueue"
)
"""They need a port, QuPath, its preferences, workers, a cluster or the real data. Their own tests run them."""


def blocks(page, language=r"\w*"):
    return re.findall(
        rf"^```(?:{language})\n(.*?)^```",
        page.read_text(encoding="utf-8"),
        re.MULTILINE | re.DOTALL,
    )


def commands(page):
    lines = (line for text in blocks(page) for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("qpmihc ")]


def invoke(*words):
    brief = ["--steps", "2"] if words[0] == "train" else []
    result = CliRunner().invoke(app, [*map(str, words), *brief], catch_exceptions=False)
    assert result.exit_code == 0, f"{words}: {result.output}"


def make_project():
    """The demo's project, less two sections, which would only take time."""
    shutil.copytree(DEMO, "my-project")
    path = Path("my-project/project.qpproj")
    listing = json.loads(path.read_bytes())
    listing["images"] = [
        e | {"metadata": e["metadata"] | {"Patient": "007"}} for e in listing["images"][1:3]
    ]
    listing["images"][1]["metadata"]["Patient"] = "S21-0042"
    path.write_text(json.dumps(listing), encoding="utf-8")


def make_result():
    invoke(
        "run", "my-project", "--model", "pdac-6plex", "--case-key", "Patient", "--out", "results"
    )
    Path("results/images/slide").mkdir()
    shutil.copy("results/images/synthetic-1b/detections.parquet", "results/images/slide")
    Path("clinical.csv").write_text("case,age\n007,61\nS21-0042,70\n", encoding="utf-8")


def make_imports():
    xy = np.random.default_rng(0).uniform(0, 600, (200, 2))
    cells = make_objects(
        shapely.points(xy), {"class": ["Tumor", "CD8"] * 100, "object_type": "detection"}
    )
    qpmihc.write_objects(
        concat_objects([cells, drawn("Stroma", (0, 0, 600, 600))]), "cells.geojson"
    )
    table = pd.DataFrame(xy, columns=["Cell X Position", "Cell Y Position"])
    table = table.assign(**{"Phenotype": ["CK+", "CD8+"] * 100, "Slide ID": "007"})
    table.to_csv("Merge_cell_seg_data.txt", sep="\t", index=False)


def make_intensities():
    columns = ["Centroid X µm", "Centroid Y µm", "CD3: Cell: Mean", "CD8: Cell: Mean"]
    pd.DataFrame(
        np.random.default_rng(0).uniform(0, [200, 200, 20, 20], (50, 4)), columns=columns
    ).to_csv("intensities.csv", index=False)


def make_sections():
    pixels = sections.brightfield(sections.nuclei(500, 400))
    paths = [
        write_svs(Path("ihc.svs").absolute(), pixels),
        write_svs(Path("he.svs").absolute(), pixels[::-1]),
    ]
    save_project(Path("my-project").absolute(), *((path.name, path, {}) for path in paths))


def make_fields():
    Path("fields").mkdir()
    for number, (true, stated) in enumerate(zip(test_stitch.TRUE, test_stitch.STATED, strict=True)):
        test_stitch.write_field(f"fields/{number}.tif", true, stated=stated)


def make_pairs():
    for seed in range(3):
        write_pair(
            Path("pairs" if seed else "other-pairs"), f"kidney-{'abc'[seed]}", *draw_pair(seed)[:2]
        )
    write_svs("slide.svs", draw_pair(3)[0], 0.5)


def make_snapshots():
    for seed in range(2):
        dots = (
            drawn("Positive", [(50, 50)]),
            drawn("Negative", [(90, 90)]),
            drawn("Region*", (0, 0, 200, 200)),
        )
        save_image(Path(f"corrected-snapshots/{seed}.png"), *dots, pixels=marrow(seed=seed))
        save_image(Path(f"snapshots/{seed}.jpg"), pixels=marrow(seed=seed))


def make_strokes():
    strokes = [drawn("Region*", (0, 0, 300, 200)), drawn("Tumor", (0, 0, 100, 200))]
    for folder in map(Path, ("my-project", "checked-project")):
        folder.mkdir()
        write_svs(folder / "Case 1.svs", section((300, 200), [(0, 0, 100, 200)]), 0.5)
        qpmihc.write_objects(concat_objects(strokes), folder / "Case 1.geojson")


FILES = {
    "columns.md": [make_project, make_result],
    "compartments.md": [make_strokes],
    "gates.md": [make_project, make_intensities],
    "register.md": [make_sections],
    "snapshots.md": [make_snapshots],
    "spatial.md": [make_project, make_result, make_imports],
    "stitch.md": [make_fields],
    "virtual-stain.md": [make_project, make_pairs],
}
LANDMARKS = {
    "ihc.svs": [(50, 50), (450, 50), (450, 350), (50, 350)],
    "he.svs": [(50, 350), (450, 350), (450, 50), (50, 50)],
}


@pytest.fixture
def desk(page, tmp_path, monkeypatch):
    """A working folder with the files that the page speaks of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    for make in FILES.get(page.name, [make_project]):
        make()
    for table in blocks(page, "csv"):  # with no dots, every stain needs its colour
        Path("panel.csv").write_text(table.replace(",,", ",#a02050,"), encoding="utf-8")
    if page.name == "register.md":  # only QuPath can write annotations into a project
        monkeypatch.setattr(
            ImageInput, "annotations", lambda image: drawn("Landmark", LANDMARKS[image.name])
        )
    if page.name == "snapshots.md":
        monkeypatch.setattr(
            "httpx2.Client", lambda base_url, timeout: TestClient(create_app(Catalog()), base_url)
        )


@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if commands(each) or blocks(each, "python")],
    ids=lambda page: page.name,
)
def test_what_a_page_shows_runs(page, desk):
    for words in commands(page):
        if ONLY_PARSED.search(" ".join(words)):
            command = get_command(app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("qpmihc", words)
            continue
        if "--out" in words:  # a page's examples are often alternatives
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        invoke(*words)
    names = {}
    for code in blocks(page, "python"):
        if not ONLY_PARSED.search(code):
            exec(code, names)
    match page.name:
        case "index.md":
            assert list(pd.read_csv("results/cases.csv")["case"]) == ["Case 1", "Case 2"]
            assert qpmihc.load_model("my-model").card.target == "K17"
        case "columns.md":
            assert names["joined"].set_index("case")["age"].to_dict() == {"007": 61, "S21-0042": 70}
        case "python.md":
            assert list(names["result"].cases["case"]) == ["Case 1", "Case 2"]
            assert (
                len(names["distances_um"])
                == (qpmihc.read_objects("cells.geojson")["class"] == "CD8").sum()
                > 0
            )
        case "register.md":
            assert np.allclose(names["xy"], (300, 200), atol=1) and names["error_um"] < 1


def test_the_manual_names_every_option():
    manual, waiting = (
        " ".join(page.read_text(encoding="utf-8") for page in PAGES),
        [get_command(app)],
    )
    for command in waiting:
        waiting += getattr(command, "commands", {}).values()
        for spellings in (
            each.opts + each.secondary_opts
            for each in command.params
            if each.opts[0].startswith("--")
        ):
            assert any(re.search(rf"{name}(?![-\w])", manual) for name in spellings), spellings


def test_the_python_reference_is_current_and_gives_every_parameter():
    assert make_reference.PAGE.read_text(encoding="utf-8") == make_reference.reference(), (
        "Run docs/make_reference.py"
    )
    for function in filter(inspect.isfunction, (getattr(qpmihc, name) for name in qpmihc.__all__)):
        _, sections = make_reference.sections(function)
        named = {
            name.strip("* ")
            for head, _ in sections["Parameters"]
            for name in head.split(" : ")[0].split(",")
        }
        assert named == set(inspect.signature(function).parameters), function


def test_the_manual_builds_with_no_broken_link(tmp_path):
    build = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "-d", tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert build.returncode == 0, build.stderr
