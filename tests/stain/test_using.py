import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from qpmihc.sample_projects.tissue import draw_tissue

import qpmihc
from qpmihc.cli import evaluate, virtual_stain
from qpmihc.core.errors import InputError
from qpmihc.core.objects import make_objects
from qpmihc.evaluation.matching import confusion
from qpmihc.inference.engine import Detector, detect
from qpmihc.inference.virtual_stain import VirtualStain
from qpmihc.inputs.formats import write_objects
from qpmihc.models.folder import Model, load_model
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.open import open_slide
from qpmihc.slides.slide import Window
from tests.common import f1_scores
from tests.stain.pairs import draw_pair, write_pair


def test_a_virtual_stain_has_no_seams(stain_model):
    slide, model = ArraySlide(draw_pair(9, (333, 301))[0], 0.5), load_model(stain_model)
    stain = VirtualStain(slide, Detector(model, "cpu"))
    whole = stain.read_scaled(stain.grid()).pixels.astype(int)
    tiled = VirtualStain(slide, Detector(model, "cpu", tile_size=64))
    pieces = tiled.assemble(tiled.grid(), tiled.grid().blocks(101), tiled.read_scaled).pixels
    assert whole.max() > 200
    assert np.abs(whole - pieces).max() <= 2


def test_the_file_is_marked_as_predicted_and_holds_only_the_regions(stain_model, tmp_path):
    pixels, values, _ = draw_pair(9)
    cv2.imwrite(str(tmp_path / "a.png"), cv2.resize(pixels, None, fx=2, fy=2)[..., ::-1])
    write_objects(
        make_objects(
            [shapely.box(0, 0, 400, 512)], {"object_type": "annotation", "class": "Tumor"}
        ),
        tmp_path / "a.geojson",
    )
    out = tmp_path / "stain.ome.tif"
    virtual_stain.command(tmp_path / "a.png", str(stain_model), out, pixel_size="0.25")
    written = open_slide(out)
    assert (written.size, written.pixel_size_um) == ((320, 256), (0.5, 0.5))
    assert [channel.name for channel in written.channels] == load_model(
        stain_model
    ).card.class_names
    assert b"No channel was imaged" in out.read_bytes()
    channels, imaged = written.read_scaled(Window(0, 0, 320, 256))
    assert imaged[:, :200].all() and not imaged[:, 200:].any() and not channels[:, 200:].any()
    assert np.corrcoef(channels[:, :200, 0].ravel(), values[:, :200, 0].ravel())[0, 1] > 0.85
    with pytest.raises(InputError, match="exists already"):
        virtual_stain.command(tmp_path / "a.png", str(stain_model), out, pixel_size="0.25")
    with pytest.raises(InputError, match="train stain"):
        virtual_stain.command(
            tmp_path / "a.png", "cd138", tmp_path / "b.ome.tif", pixel_size="0.25"
        )


def test_channels_become_cells_and_tumour_areas_across_chunks(stain_model):
    pixels, _, nuclei = draw_pair(9, (2200, 200))
    found = detect(ArraySlide(pixels, 0.5), load_model(stain_model))
    names = ["DAPI (predicted)", "CD3 (predicted)"]
    truth = make_objects(
        shapely.points(nuclei[:, :2]), {"class": np.take(names, nuclei[:, 2].astype(int))}
    )
    assert not any("Noise" in name for name in [*found["class"], *found.columns])
    assert f1_scores(confusion(found, truth, names, 0.5, 2)).min() > 0.95
    tumour = found[found["class"] == "panCK (predicted)"]
    assert tumour["Area µm^2"].tolist() == pytest.approx([80 * 200 / 4], rel=0.15)


def test_a_run_carries_the_marks_into_its_tables(stain_model, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), draw_pair(9)[0][..., ::-1])
    result = qpmihc.run(tmp_path / "a.png", stain_model, tmp_path / "out", pixel_size_um=0.5)
    distances = (tmp_path / "out" / "distances.csv").read_text(encoding="utf-8")
    assert "CD3 (predicted)" in distances and "panCK (predicted)" in distances
    case = result.cases.iloc[0]
    assert case.filter(like="CD3 (predicted)_count").iloc[0] > 5
    assert len(case.filter(like="Noise")) and case.filter(like="Noise").isna().all()


def test_evaluation_beats_colour_alone_and_marks_what_fails(stain_model, tmp_path):
    pixels, values, _ = draw_pair(9)
    values[..., 2] = values[:, ::-1, 2]
    write_pair(tmp_path / "pairs", "a", pixels, values)
    evaluate.command(tmp_path / "pairs", str(stain_model), out=tmp_path / "scores")
    table = pd.read_csv(tmp_path / "scores" / "channels.csv").set_index(["method", "channel"])
    ours = table.loc["model"]
    assert list(ours.index[2:]) == [
        "panCK (predicted, unreliable here)",
        "Noise (predicted, unreliable)",
    ]
    assert (ours.loc["CD3 (predicted)"] > table.loc["colour regression", "CD3 (predicted)"]).all()
    assert ours.loc["CD3 (predicted)", "Dice"] > 0.8
    assert (tmp_path / "scores" / "channels.png").is_file()


def test_a_multiplex_models_maps_are_the_concentrations_that_a_run_measures(tmp_path):
    pixels = draw_tissue(size=(256, 256), seed=1, per_mm2={"CD4": 1000, "CD8": 1000}).pixels
    cv2.imwrite(str(tmp_path / "a.png"), pixels[..., ::-1])
    virtual_stain.command(
        tmp_path / "a.png", "pdac-6plex", tmp_path / "maps.ome.tif", pixel_size="0.5"
    )
    written = open_slide(tmp_path / "maps.ome.tif")
    names = [channel.name for channel in written.channels]
    assert len(names) == 8 and {
        "CD8 (estimated)",
        "Haematoxylin (estimated)",
        "Background (estimated)",
    } < set(names)
    maps, (rows, columns) = (
        written.read_scaled(written.grid()).pixels / 100,
        np.indices((256, 256)) + 0.5,
    )
    cells = detect(ArraySlide(pixels, 0.5), load_model("pdac-6plex"))
    means = np.array(
        [maps[shapely.contains_xy(cell, columns, rows)].mean(axis=0) for cell in cells.geometry]
    )
    measured = cells[
        [name.replace(" (estimated)", ": Mean concentration") for name in names[:-1]]
    ].to_numpy()
    assert len(cells) > 15
    np.testing.assert_allclose(means[:, :-1], measured, rtol=0.1, atol=0.03)


def test_the_channels_of_cells_fail_with_the_nuclear_one(stain_model):
    model, slide = load_model(stain_model), ArraySlide(draw_pair(9)[0], 0.5)
    channels = [
        each.model_copy(update={"is_reliable": not each.is_nuclear}) for each in model.card.channels
    ]
    detector = Detector(
        Model(model.card.model_copy(update={"channels": channels}), model.weights), "cpu"
    )
    findings = detector.find(slide, shapely.box(0, 0, *slide.size))
    assert set(findings.objects["class"]) == {"panCK (predicted)"}
    (flag,) = detector.flags(slide, findings)
    assert (flag.code, flag.classes) == (
        "unmeasured_class",
        tuple(model.card.class_names[at] for at in (0, 1, 3)),
    )


def test_tissue_unlike_the_training_pairs_is_flagged(stain_model):
    detector, pixels = Detector(load_model(stain_model), "cpu"), draw_pair(9)[0]
    pinker = (pixels * np.where(pixels[..., :1] < 222, (1, 0.75, 1), 1)).astype(np.uint8)
    alike, unlike = (
        {
            flag.code
            for flag in detector.flags_in(ArraySlide(each, 0.5), shapely.box(0, 0, 320, 256))
        }
        for each in (pixels, pinker)
    )
    assert "unlike_training" in unlike - alike
