"""Compartments from a model set by hand, in `detect`, `run` and `evaluate`. Images have 0.5 µm pixels."""

import pytest
import shapely

import qpmihc
from qpmihc.inputs.strokes import stroke_keys
from qpmihc.slides.array import ArraySlide
from tests.inference.fakes import multiplex_model
from tests.regions.synthetic import COMPARTMENTS, regions_model, section
from tests.study.helpers import core, drawn, save_image

IN_TUMOUR, IN_STROMA = [(50, 50), (100, 150), (150, 50)], [(300, 100), (500, 100)]
PIXELS = section((600, 200), [(0, 0, 200, 200)], IN_TUMOUR + IN_STROMA)


@pytest.fixture
def run(tmp_path):
    def call(*annotations, pixels=PIXELS, model=None, **options):
        if not (image := tmp_path / "a.png").exists():
            save_image(image, *annotations, pixels=pixels)
        options = options if model else {"roi_model": regions_model()} | options
        return qpmihc.run(
            image, model or multiplex_model(), tmp_path / "out", pixel_size_um=0.5, **options
        )

    return call


def test_compartments_cross_chunks_and_take_in_lumens_and_specks_but_no_open_glass():
    tumours, glass = (
        [(1900, 0, 2200, 200), (1700, 90, 1716, 106)],
        [(2000, 60, 2090, 140), (2300, 0, 2400, 200)],
    )
    slide = ArraySlide(section((2400, 200), tumours, glass=glass), 1.0)
    found = qpmihc.detect(slide, regions_model(), shapely.box(1600, 0, 2400, 200))
    assert found["class"].tolist() == ["Stroma", "Stroma", "Tumor"]
    assert found.geometry.iloc[2].hausdorff_distance(shapely.box(*tumours[0])) < 4
    assert (
        found.union_all().area
        == pytest.approx(found.area.sum())
        == pytest.approx(700 * 200, rel=0.01)
    )
    assert found.count_coordinates().max() < 30


def test_alone_it_gives_each_compartments_area(run):
    result = run(drawn("Bed", (100, 0, 500, 200)), model=regions_model())
    case = result.cases.iloc[0]
    assert case["Bed_Tumor_area_share"] == pytest.approx(0.25, abs=0.01)
    assert case["Bed_Stroma_area_mm2"] + case["Bed_Tumor_area_mm2"] == pytest.approx(
        case["Bed_tissue_area_mm2"], 1e-3
    )
    assert not case["flags"] and "Bed_Tumor_area_share" in (
        result.folder / "summary.csv"
    ).read_text("utf-8")


def test_cells_are_counted_in_each_compartment_within_the_drawn_region(run):
    case = run(drawn("Bed", (80, 0, 400, 200))).cases.iloc[0]
    assert [case[f"{zone}Bed_Red_count"] for zone in ("", "Tumor in ", "Stroma in ")] == [3, 2, 1]
    assert case["Tumor in Bed_Red_density_per_mm2"] == pytest.approx(2 / (0.06 * 0.1), rel=0.06)
    assert case["Stroma in Bed_tissue_area_mm2"] == pytest.approx(0.1 * 0.1, rel=0.06)
    assert case["Bed_Red_to_Tumor_share_touching"] == pytest.approx(2 / 3)
    assert case["Bed_Red_Tumor_outside_10_to_20um_density_per_mm2"] == 0


def test_adding_it_reuses_the_cells_and_an_unproven_class_is_withheld_until_accepted(run, capsys):
    assert "Tumor in Tissue_Red_count" not in run(roi_model=None).cases
    unproven = regions_model({"Dice Stroma": 0.9})
    result = run(roi_model=unproven)
    case = result.cases.iloc[0]
    assert "1 of its 1 parts are already done" in capsys.readouterr().err
    doubted = [
        "Tumor in Tissue_Red_count",
        "Tissue_Tumor_area_mm2",
        "Tissue_Red_to_Tumor_median_um",
    ]
    assert case[doubted].isna().all() and "too little to judge" in case["withheld"]
    assert case[["Tissue_Red_count", "Stroma in Tissue_Red_count"]].tolist() == [5, 2]
    assert result.images["Tumor in Tissue_Red_count"].item() == 3
    assert (
        run(roi_model=unproven, accept="unchecked_compartments")
        .cases.iloc[0][doubted]
        .notna()
        .all()
    )


def test_spatial_keeps_the_compartments(run, tmp_path):
    measured = qpmihc.measure(run().folder, tmp_path / "again", shifts=9)
    assert measured.cases["Tumor in Tissue_Red_count"].item() == 3


def test_alone_an_untested_model_gives_no_area(run):
    assert (
        run(model=regions_model({})).cases.filter(regex="(Tumor|Stroma)_area").isna().all(axis=None)
    )


def test_the_strokes_that_taught_it_are_no_regions(run):
    stroke = drawn("Tumor", (40, 40, 60, 60))
    case = run(stroke, roi_model=regions_model(strokes=stroke_keys(stroke))).cases.iloc[0]
    assert case["Tumor in Tissue_Red_count"] == 3


def test_each_core_has_only_its_own_compartments(run):
    cores = (
        core("A-1", (0, 0, 240, 200), **{"Case ID": "P"}),
        core("A-2", (250, 0, 600, 200), **{"Case ID": "Q"}),
    )
    cases = run(*cores).cases.set_index("case")
    assert cases["Stroma in TMA core_Red_count"].to_dict() == {"P": 0, "Q": 2}
    assert cases.loc["P", "Tumor in TMA core_Red_count"] == 3
    assert (
        cases.loc["Q", ["Tumor in TMA core_Red_count", "TMA core_Red_to_Tumor_median_um"]]
        .isna()
        .all()
    )


def test_a_compartment_is_named_apart_from_a_class_of_cells(run):
    classes = [COMPARTMENTS[0], COMPARTMENTS[1].model_copy(update={"name": "Red"})]
    case = run(roi_model=regions_model({"Dice Stroma": 1, "Dice Red": 1}, classes)).cases.iloc[0]
    assert case[["Tissue_Red_count", "Red area in Tissue_Red_count"]].tolist() == [5, 3]


def test_the_models_must_suit_their_options(run):
    for options, message in (
        ({"roi_model": multiplex_model()}, "is a multiplex model"),
        ({"model": regions_model(), "roi_model": regions_model()}, "finds cells"),
        ({"roi_model": None, "margin_um": 100}, "--margin needs a --roi-model"),
    ):
        with pytest.raises(qpmihc.InputError, match=message):
            run(**options)


def test_evaluate_gives_dice_and_the_error_in_the_cells_numbers(tmp_path):
    dots = (
        drawn("Positive", [(50, 50), (250, 50), (280, 50)]),
        drawn("Negative", [(100, 50), (500, 50)]),
    )
    labels = (
        drawn("Region*", (0, 0, 600, 200)),
        drawn("Tumor", (0, 0, 300, 200)),
        drawn("Stroma", (300, 0, 600, 200)),
    )
    image = save_image(tmp_path / "a.png", *labels, *dots, pixels=PIXELS)
    evaluation = qpmihc.evaluate(image, regions_model(), pixel_size_um=0.5, out=tmp_path / "scores")
    assert evaluation.scores["value"][:2].tolist() == pytest.approx(
        [2 * 300 / 700, 2 * 200 / 500], abs=0.01
    )
    numbers = evaluation.tables["numbers"].set_index(["compartment", "number"])[
        ["drawn", "predicted"]
    ]
    assert numbers.loc["Tumor", "Positive %"].tolist() == [75, 50]
    assert numbers.loc["Tumor", "Positive median µm to it"].tolist() == pytest.approx(
        [0, 25], abs=2
    )
    assert (tmp_path / "scores/worst.png").exists()

    found = qpmihc.evaluate(image, multiplex_model(), roi_model=regions_model(), pixel_size_um=0.5)
    errors = found.tables["errors"].set_index(["compartment", "number"])
    assert errors.loc["Tumor", "% of the tissue"]["mean error"] == pytest.approx(-100 / 6, abs=1)
    assert ("Tumor", "Red a mm²") in errors.index
