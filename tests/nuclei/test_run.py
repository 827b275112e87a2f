"""The bundled DAB models from end to end. The nuclei are given by hand, so that no answer depends on the weights."""

import json

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

import qpmihc
from qpmihc.core.objects import measurement_names
from qpmihc.core.scoring import GRADE
from qpmihc.inference.chunks import CHUNK
from qpmihc.qupath.project import Entry
from qpmihc.qupath.stains import Stains
from qpmihc.slides.array import ArraySlide
from qpmihc.tasks.nuclei import find, measurements
from qpmihc.tasks.nuclei.stars import RAYS, Nuclei
from tests.slides.test_staining import DIM_AND_WARM, stained
from tests.study.helpers import save_image, save_project

PLACES = np.array([(40.0 + 24 * at, 50) for at in range(5)])
DAB = [0, 0, 0.3, 0.5, 0.8]


@pytest.fixture
def looked(monkeypatch):
    """The chunks that were searched. Each finds a nucleus of radius 8 at those of `looked.places` in its view."""

    def nuclei_in(view):
        chunks.append(view.chunk)
        centres = chunks.places - view.window[:2]
        centres = centres[((centres > 0) & (centres < view.window[2:])).all(axis=1)]
        count = len(centres)
        return Nuclei(
            centres, np.full((count, RAYS), 8.0), np.ones(count), view.owns(centres, 1)
        ), np.zeros(count, int)

    chunks = type("Chunks", (list,), {"places": PLACES})()
    monkeypatch.setattr(find, "nuclei_in", nuclei_in)
    return chunks


def field(places=PLACES, width=200):
    y, x = np.indices((100, width)) + 0.5
    discs = np.hypot(x - places[:, 0, None, None], y - places[:, 1, None, None]) < 8
    return stained(0.3 * discs.any(axis=0), np.tensordot(DAB, discs, 1), DIM_AND_WARM)


def scores(result):
    return tuple(
        result.cases.filter(regex=f"_Positive_{name}$").iloc[0, 0] for name in ("share", "h_score")
    )


def test_the_three_models_share_their_weights():
    nuclei, *others = map(qpmihc.load_model, ["nuclei", "dab-nuclear", "dab-membrane"])
    assert all(
        model.weights == nuclei.weights and model.card.networks == nuclei.card.networks
        for model in others
    )


def test_cutoffs_change_the_scores_and_keep_the_cells(looked, tmp_path):
    def run(**more):
        return qpmihc.run(path, "dab-nuclear", tmp_path / "out", pixel_size_um=0.5, **more)

    path = save_image(tmp_path / "a.png", pixels=field())
    result = run()
    cells = result.objects("a.png")
    assert scores(result) == pytest.approx((0.6, 120)) and set(cells["object_type"]) == {"cell"}
    assert_allclose(cells["Nucleus: DAB OD mean"], DAB, atol=0.03)
    assert measurement_names(cells) == [*measurements.names(), GRADE]
    assert (
        "all nuclei" in result.cases["denominator"][0]
        and "brown_background" in result.cases["flags"][0]
    )
    assert json.loads((result.folder / "images/a/image.json").read_bytes())["staining"][
        "background"
    ] == [*DIM_AND_WARM]

    assert scores(run(threshold="0.35,0.7,0.9")) == pytest.approx((0.4, 60))
    result = run(threshold=0.55)
    assert scores(result) == pytest.approx((0.2, 60))
    assert list(result.objects("a.png")["id"]) == list(cells["id"])
    assert scores(qpmihc.measure(result.folder, tmp_path / "again", shifts=0)) == pytest.approx(
        (0.2, 60)
    )
    with pytest.raises(qpmihc.InputError, match="The nearest are: Nucleus: DAB OD mean"):
        run(gates="Dark = Nucleus: DAB mean > 0.4")
    assert (
        run(gates="Dark = Nucleus: DAB OD mean > 0.4").cases.filter(regex="Dark_h_score").iloc[0, 0]
        == 250
    )
    assert len(looked) == 1


def test_a_background_that_is_set_in_qupath_is_used(looked, tmp_path, monkeypatch):
    def run():
        return qpmihc.run(
            project, "dab-nuclear", tmp_path / "out", pixel_size_um=0.5, whole_image=True
        )

    project = save_project(
        tmp_path / "project", ("a", save_image(tmp_path / "a.png", pixels=field()), {})
    )
    assert scores(run())[0] == 0.6
    monkeypatch.setattr(Entry, "stains", lambda _: Stains({}, (250, 250, 250)))
    assert scores(run())[0] == 1


def test_cells_across_a_seam_are_those_found_away_from_it(looked):
    def cells(shift):
        looked.places = PLACES + np.array([shift, 0])
        area = shapely.box(shift, 0, shift + 200, 100)
        return qpmihc.detect(
            ArraySlide(field(looked.places, shift + 200), 0.5),
            qpmihc.load_model("dab-nuclear"),
            area,
        )

    away, across = cells(0), cells(CHUNK - 88)
    assert len(looked) == 3 and len(away) == 5
    for column in ("geometry", "nucleus"):
        assert away[column].translate(CHUNK - 88).geom_equals_exact(across[column], 1e-4).all()
    assert_allclose(across[measurement_names(across)], away[measurement_names(away)], atol=0.005)


def test_a_region_holds_the_cells_whose_nuclei_it_holds(looked):
    # The first cell is free to its left, so its centroid lies left of its nucleus's.
    cells = qpmihc.detect(
        ArraySlide(field(), 0.5), qpmihc.load_model("nuclei"), shapely.box(39.5, 0, 70, 100)
    )
    assert_allclose(cells["nucleus"].centroid.x, [40, 64])


def test_pale_nuclei_in_a_stained_sheet_count_once_and_gaps_do_not(looked):
    y, x = np.indices((100, CHUNK + 100)) + 0.5
    seen, unseen, on_seam, gap, notch = (
        np.hypot(x - across, y - down) < 6
        for across, down in [(40, 50), (80, 50), (CHUNK, 50), (120, 50), (160, 23)]
    )
    nuclei, sheet = seen | unseen | on_seam | notch, abs(y - 50) < 30
    pixels = stained(0.3 * nuclei, 0.9 * (sheet & ~nuclei & ~gap), (240, 240, 240))
    looked.places, slide = np.array([(40.0, 50)]), ArraySlide(pixels, 0.5)
    slide.is_pyramid = True
    cells = qpmihc.detect(slide, qpmihc.load_model("dab-membrane"), shapely.box(0, 0, *slide.size))
    cells = cells.iloc[np.argsort(cells["nucleus"].centroid.x)]
    assert_allclose(cells["nucleus"].centroid.x, [40, 80, CHUNK], atol=1)
    assert_allclose(cells["Nucleus: Max diameter µm"][1:], 6, atol=1.2)
    assert list(cells["Confidence"]) == [1, 0, 0] and set(cells["class"]) == {"Positive"}
