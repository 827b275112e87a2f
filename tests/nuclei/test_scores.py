"""Grades, H-scores and hot spots in the tables, from cells that are given by hand."""

import numpy as np
import pandas as pd
import pytest
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.flags import Flag
from qpmihc.core.objects import make_objects
from qpmihc.core.scoring import GRADE, NUCLEAR_SCORE, Scoring, graded
from qpmihc.results import cutoff
from qpmihc.results.export import export
from qpmihc.results.measure import measure
from qpmihc.results.store import ImageInfo, ImageResult, with_tissue, write_image
from qpmihc.slides.array import ArraySlide
from qpmihc.spatial.settings import SpatialSettings
from tests.study.helpers import drawn

SCORING = Scoring(measurement=NUCLEAR_SCORE, cutoffs=(0.2, 0.4, 0.6), caveat="Mind the caveat.")
BY_GRADE = ("Negative", "Positive")


def classes(names):
    return [ObjectClass(name=name, color="#000000") for name in names]


def row_of(densities, names=BY_GRADE, own=None):
    """Cells 10 µm apart."""
    nuclei = shapely.buffer(shapely.points([(10 + 10 * at, 50) for at in range(len(densities))]), 3)
    cells = make_objects(
        nuclei, {"nucleus": nuclei, "class": own, NUCLEAR_SCORE: np.array(densities, float)}
    )
    return graded(cells, SCORING, classes(names))


def measured(cells, name="a", names=BY_GRADE, **about):
    place = {"name": name, "case": "one", "size": (400, 100), "pixel_size_um": (1, 1)}
    info = ImageInfo(**place, task="nuclei", classes=classes(names), scoring=SCORING, **about)
    regions = with_tissue(
        drawn("Tumor", (0, 0, 400, 100), id="region"), shapely.box(0, 0, 400, 100)
    )
    return measure(
        ImageResult(info, cells, regions, shapely.Polygon()), SpatialSettings(hot_spot_cells=3)
    )


def case_of(folder, *results):
    for result in results:
        write_image(folder / "images" / result.info.name, result)
    return export(folder)["cases"].rename(columns=lambda name: name.removeprefix("Tumor_")).iloc[0]


def test_a_case_is_scored_from_its_pooled_cells(tmp_path):
    first, second = row_of([0, 0.3, 0, 0, 0.5, 0, 0]), row_of([0, 0.7, 2.5])
    case = case_of(tmp_path, measured(first), measured(second, "b"))
    expected = {
        "share": 0.4,
        "share_1plus": 0.1,
        "share_2plus": 0.1,
        "share_3plus": 0.2,
        "h_score": 90,
    }
    assert {name: case[f"Positive_{name}"] for name in expected} == pytest.approx(expected)
    assert (case["Positive_hot_spot_share"], case["Positive_hot_spot_image"]) == (
        pytest.approx(2 / 3),
        "b",
    )
    assert "Negative_h_score" not in case
    assert list(pd.read_csv(tmp_path / "regions.csv")["Positive_h_score"]) == pytest.approx(
        [300 / 7, 200], abs=0.01
    )
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Mind the caveat." in report and "1+ from 0.2, 2+ from 0.4 and 3+ from 0.6" in report


def test_too_few_cells_have_no_hot_spot_and_none_have_no_score(tmp_path):
    few = case_of(tmp_path / "few", measured(row_of([0.3, 0])))
    assert few["Positive_h_score"] == 50 and np.isnan(few["Positive_hot_spot_share"])
    assert np.isnan(case_of(tmp_path / "none", measured(make_objects()))["Positive_h_score"])
    negative = case_of(tmp_path / "negative", measured(row_of([0, 0, 0])))
    assert negative["Positive_h_score"] == negative["Positive_hot_spot_share"] == 0


def test_a_corrected_class_overrules_the_grade(tmp_path):
    cells = row_of([0.7, 0, 0.5, 0]).assign(
        **{"class": ["Negative", "Positive", "Positive", "Positive"]}
    )
    cells.loc[3, [NUCLEAR_SCORE, GRADE]] = np.nan  # as one that was added
    case = case_of(tmp_path, measured(cells))
    assert (case["Positive_share"], case["Positive_share_1plus"], case["Positive_h_score"]) == (
        0.75,
        0.5,
        100,
    )


def test_other_classes_each_have_their_own_scores(tmp_path):
    names = ("Epithelium", "Stroma")
    cells = row_of([0.7, 0, 0.7, 0.3, 0.5], names, [*names, *names, "Epithelium"])
    case = case_of(tmp_path, measured(cells, names=names))
    assert (case["Epithelium_h_score"], case["Stroma_h_score"]) == pytest.approx((800 / 3, 50))
    assert case["Epithelium_hot_spot_share"] == 1


def test_scores_are_withheld_with_the_shares(tmp_path):
    case = case_of(
        tmp_path, measured(row_of([0.7] * 4), flags=[Flag(code="many_ungated", message="")])
    )
    assert case.filter(regex="score|plus|hot_spot").isna().all()


def test_the_gallery_shows_each_side_of_the_cutoff_in_order():
    densities = [0.3, 0.199, 0.2, 0.05, 1.2]
    pixels = np.full((100, 400, 3), 255, np.uint8)
    pixels[47:53, 47:53] = 0
    shown = cutoff.gallery(
        measured(row_of(densities)).arranged, np.arange(5), ArraySlide(pixels, 1), SCORING
    )
    assert [text for text, _ in shown.labels] == ["0.05", "0.19", "0.20", "0.30", "1.20"]
    middles = shapely.get_coordinates(shapely.centroid(shown.outlines)).astype(int)
    assert list(shown.pixels[middles[:, 1], middles[:, 0], 0]) == [255, 255, 255, 255, 0]
    assert list(middles[:, 1] > len(shown.pixels) / 2) == [False, False, True, True, True]
