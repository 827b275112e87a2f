import json

import numpy as np
import shapely
from qpmihc.sample_projects.tissue import draw_tissue

from qpmihc import open_project, read_objects
from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import centroids
from qpmihc.evaluation.matching import confusion
from qpmihc.inputs.labels import read_labelled
from tests.common import f1_scores
from tests.study.helpers import table


def test_the_demo_finds_the_drawn_cells_and_tells_its_cases_apart(qpmihc, tmp_path):
    out = tmp_path / "A B, µ & (x)"
    assert qpmihc("demo", "--out", out) == 0
    assert str(out / "report.html") in qpmihc.err and "synthetic" in qpmihc.err
    assert all(entry.path.is_relative_to(out) for entry in open_project(out / "project").images)

    labels = read_labelled(out / "project", case_key="Case")[0]
    found, classes = (
        read_objects(out / "images/synthetic-1a/detections.parquet"),
        ["CD3", "CD4", "CD8", "CD16", "CD20"],
    )
    found = found[
        found["class"].isin(classes)
        & shapely.contains_xy(labels.area, *centroids(found.geometry).T)
    ]
    matrix = confusion(
        found, labels.dots[labels.dots["class"].isin(classes)], classes, (0.4, 0.4), 5.0
    )
    assert f1_scores(matrix)[:5].min() > 0.8

    cases = table(out, "cases").set_index("case")
    assert (
        cases.loc["Case 1", "Tumor_CD8_density_per_mm2"]
        > 3 * cases.loc["Case 3", "Tumor_CD8_density_per_mm2"]
    )
    assert qpmihc("demo", "--out", out) == 0
    assert all(image["reused"] for image in json.loads((out / "run.json").read_bytes())["images"])


def test_drawn_tissue_is_seeded_and_its_outlines_hold_their_stains():
    stains = [
        ObjectClass(name="Red", color="#d02020"),
        ObjectClass(name="Green", kind="areas", color="#20a020"),
    ]
    drawing, again, other = (draw_tissue(stains, (500, 400), seed=seed) for seed in (1, 1, 2))
    assert (drawing.pixels == again.pixels).all() and (drawing.pixels != other.pixels).any()
    y, x = np.indices((400, 500)) + 0.5
    red, green = drawing.pixels.astype(int).transpose(2, 0, 1)[:2]
    for name, looks_so in ("Red", red - green > 70), ("Green", green - red > 50):
        inside = shapely.contains_xy(
            drawing.outlines.geometry[drawing.outlines["class"] == name].union_all(), x, y
        )
        assert 2 * (inside & looks_so).sum() / (inside.sum() + looks_so.sum()) > 0.85
