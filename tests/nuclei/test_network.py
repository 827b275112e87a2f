"""From outlines and dots to the network's targets, and from its maps back to outlines. The tissue is synthetic."""

import numpy as np
import pytest
import shapely
import torch
from numpy.testing import assert_allclose
from PIL import Image

import qpmihc
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import make_objects
from qpmihc.core.scoring import GRADE
from qpmihc.evaluation.matching import match_points
from qpmihc.inference import chunks
from qpmihc.inference.engine import Detector
from qpmihc.inference.peaks import find_peaks
from qpmihc.inputs.labels import LabelledImage
from qpmihc.slides.array import ArraySlide
from qpmihc.tasks.nuclei.decode import stars_at
from qpmihc.tasks.nuclei.examples import COVER_KNOWN, HEAT_KNOWN
from qpmihc.tasks.nuclei.lesson import NucleusCrops
from qpmihc.tasks.nuclei.maps import HEAT
from qpmihc.tasks.nuclei.restain import Anatomy, exposure_of, restained
from qpmihc.tasks.nuclei.stars import polygons
from qpmihc.tasks.nuclei.train import nucleus_lesson, one_dot_each

SIDE = 160
BLUE, BROWN, GLASS = (90, 100, 170), (110, 65, 35), (232, 230, 236)
FRAME = shapely.box(0, 0, SIDE, SIDE)


def ovals(seed, side=SIDE):
    """On a jittered grid, so that none touches another."""
    rng = np.random.default_rng(seed)
    grid = np.mgrid[16 : side - 8 : 26, 16 : side - 8 : 26].reshape(2, -1).T
    shapes = [
        shapely.affinity.rotate(
            shapely.affinity.scale(shapely.Point(xy).buffer(1), *rng.uniform(6, 9.5, 2)), angle
        )
        for xy, angle in zip(
            grid + rng.uniform(-2, 2, grid.shape), rng.uniform(0, 180, len(grid)), strict=True
        )
    ]
    return np.array(shapes)


def painted(shapes, side=SIDE):
    """Every other nucleus is brown."""
    y, x = np.indices((side, side)) + 0.5
    pixels = np.full((side, side, 3), GLASS, float)
    for index, shape in enumerate(shapes):
        pixels[shapely.contains_xy(shape, x, y)] = BROWN if index % 2 else BLUE
    return (pixels + np.random.default_rng(0).normal(0, 4, (side, side, 1))).astype(np.uint8)


def labelled(shapes, outlined=np.s_[:], dotted=np.s_[:0], classes="Nucleus", name="a"):
    classes = np.broadcast_to(classes, len(shapes))
    dots = make_objects(shapely.centroid(shapes[dotted]), {"class": classes[dotted]})
    outlines = make_objects(shapes[outlined], {"class": classes[outlined]})
    return LabelledImage(name, name, ArraySlide(painted(shapes), 0.5), FRAME, dots, outlines)


def best_overlaps(found, drawn):
    both = shapely.area(shapely.intersection(drawn[:, None], found))
    return (both / shapely.area(shapely.union(drawn[:, None], found))).max(axis=1)


def nuclei_of(cells):
    return np.asarray(cells["nucleus"], object)


@pytest.mark.parametrize("seed", range(3))
def test_perfect_maps_of_a_turned_crop_give_back_the_outlines_even_where_they_touch(seed):
    left, right = (shapely.Point(x, 80).buffer(9) for x in (72, 88))
    drawn = np.array([left - shapely.box(80, 0, 160, 160), right - shapely.box(0, 0, 80, 160)])
    example = nucleus_lesson([one_dot_each(labelled(drawn))], 1).examples[0]
    crop = NucleusCrops(size=192, zoom=0, enlarged=0, artefacts=0)._crop(
        example, np.array([80, 80]), np.random.default_rng(seed)
    )
    cover = torch.pixel_unshuffle(torch.tensor(8 * crop.cover - 4.2)[None], 2)
    maps = torch.cat([torch.tensor(crop.heat).logit(1e-4)[None], torch.tensor(crop.offsets), cover])

    middles, radii, areas = stars_at(maps, find_peaks(maps[HEAT], 0, 3))
    assert len(middles) == 2 and areas[0] == pytest.approx(areas[1], rel=0.04)
    assert areas.sum() == pytest.approx(crop.cover.sum(), rel=0.02)
    assert_allclose(shapely.area(polygons(middles, radii)), areas, rtol=0.02)
    y, x = np.indices(crop.cover.shape) + 0.5
    inside = shapely.contains_xy(shapely.union_all(polygons(middles, radii)), x, y)
    assert (inside & (crop.cover > 0.5)).sum() / (inside | (crop.cover > 0.5)).sum() > 0.9


def test_a_dot_teaches_a_centre_but_no_edge_and_an_undecided_one_nothing():
    shapes = shapely.buffer(shapely.points([(30.5, 30.5), (80.5, 80.5), (130.5, 130.5)]), 7)
    image = one_dot_each(labelled(shapes, np.s_[:1], np.s_[:], ["Tumor", "Stroma", "Ignore*"]))
    assert list(image.dots["class"]) == [
        "Nucleus",
        "Nucleus",
        "Ignore*",
    ]  # the dot in the outline is the same nucleus
    example = nucleus_lesson([image], 1).examples[0]
    cover, heat, _ = np.moveaxis(example.maps / 255, -1, 0)
    assert (
        cover[:55].sum() == pytest.approx(shapes[0].area, rel=0.01)
        and heat[30, 30] == heat[80, 80] == 1
    )
    assert example.known[30, 37] & COVER_KNOWN and not example.known[80, 87] & COVER_KNOWN
    assert example.known[80, 87] & HEAT_KNOWN and not example.known[130, 130]


def test_restaining_gives_pale_black_and_dim_nuclei():
    shapes, rng = ovals(0), np.random.default_rng(0)
    example = nucleus_lesson([one_dot_each(labelled(shapes))], 1).examples[0]
    cover, _, gap = np.moveaxis(example.maps[:48, :48].astype(np.float32), -1, 0)
    anatomy, pixels = (
        Anatomy(cover / 255, example.owner[:48, :48], gap / 8),
        example.pixels[:48, :48].copy(),
    )
    exposure = exposure_of(pixels.reshape(-1, 3), pixels[cover > 128])
    crops = np.array([restained(pixels, exposure, anatomy, rng) for _ in range(200)])
    nucleus, between = (
        crops[:, 14:19, 14:19].mean(axis=(1, 2, 3)),
        crops[:, gap > 40].mean(axis=(1, 2)),
    )
    assert (nucleus > 200).any() and (nucleus < 45).any() and (between < 140).any()
    assert (nucleus < between).mean() > 0.9


def test_the_bundled_network_outlines_blue_and_brown_nuclei():
    drawn = ovals(1)
    found = nuclei_of(qpmihc.detect(ArraySlide(painted(drawn), 0.5), qpmihc.load_model("nuclei")))
    assert len(found) == len(drawn) and best_overlaps(found, drawn).min() > 0.7


def test_glass_has_no_nuclei():
    assert qpmihc.detect(ArraySlide(painted([]), 0.5), qpmihc.load_model("nuclei")).empty


def test_neither_tiles_nor_chunks_change_the_nuclei(monkeypatch):
    slide, model = ArraySlide(painted(ovals(2)), 0.5), qpmihc.load_model("nuclei")
    whole, tiled = (Detector(model, "cpu", size).find(slide, FRAME).objects for size in (None, 144))
    monkeypatch.setattr(chunks, "CHUNK", 128)
    chunked = Detector(model, "cpu").find(slide, FRAME).objects
    for other in (tiled, chunked):
        assert len(other) == len(whole) > 30
        assert best_overlaps(nuclei_of(other), nuclei_of(whole)).min() > 0.999
        assert best_overlaps(other.geometry.to_numpy(), whole.geometry.to_numpy()).min() > 0.999


def test_nuclei_are_learned_from_nothing_with_outlines_in_one_image_and_dots_in_all(tmp_path):
    image = labelled(ovals(0), outlined=np.s_[4:], dotted=np.s_[:])
    model = qpmihc.train(
        "nuclei", [image], tmp_path / "lab", steps=40, from_scratch=True, device="cpu"
    ).model
    drawn = ovals(5)
    found = nuclei_of(qpmihc.detect(ArraySlide(painted(drawn), 0.5), model))
    assert np.median(best_overlaps(found, drawn)) > 0.6
    assert (
        model.card.training.dots == {"Nucleus": len(drawn)}
        and model.card.training.started_from is None
    )


def test_a_fine_tuned_dab_model_still_grades(tmp_path):
    image = labelled(ovals(0), outlined=np.s_[:0], dotted=np.s_[:], classes="Anything")
    qpmihc.train("nuclei", [image], tmp_path / "lab", steps=2, start="dab-nuclear", device="cpu")
    cells = qpmihc.detect(image.slide, qpmihc.load_model(tmp_path / "lab"))
    assert cells["class"].value_counts().to_dict() == {"Positive": 18, "Negative": 18}


def test_a_region_is_not_taken_for_a_nucleus(tmp_path):
    Image.fromarray(painted([])).save(tmp_path / "a.png")
    shapes = make_objects([FRAME, shapely.box(5, 5, 105, 105)], {"class": ["Region*", "Tumor"]})
    qpmihc.write_objects(shapes.assign(object_type="annotation"), tmp_path / "a.geojson")
    with pytest.raises(qpmihc.InputError, match="outline of 2500 µm²"):
        qpmihc.train("nuclei", tmp_path, tmp_path / "lab", pixel_size_um=0.5)


def test_cells_that_are_learned_from_dots_have_outlines_classes_and_grades(tmp_path):
    classes = ["Stroma", "Epithelium"] * 18
    image = labelled(ovals(0), outlined=np.s_[:0], dotted=np.s_[:], classes=classes)
    qpmihc.train("cells", [image], tmp_path / "lab", steps=40, device="cpu")
    model, drawn = qpmihc.load_model(tmp_path / "lab"), ovals(5)
    cells = qpmihc.detect(ArraySlide(painted(drawn), 0.5), model)
    assert best_overlaps(nuclei_of(cells), drawn).min() > 0.7
    truth, found = match_points(centroids(drawn), centroids(nuclei_of(cells)), 4)
    assert list(cells["class"].iloc[found]) == [classes[index] for index in truth]
    assert cells.groupby("class")[GRADE].mean().to_dict() == {"Epithelium": 3, "Stroma": 0}
    assert (
        model.card.training.pretrained_as.startswith("nuclei ")
        and model.card.training.started_from is None
    )

    with pytest.raises(qpmihc.InputError, match="has learned classes"):
        qpmihc.train("nuclei", [image], tmp_path / "undone", start=model)
    tuned = qpmihc.train(
        "cells", [image], tmp_path / "tuned", steps=1, start=model, device="cpu"
    ).model
    assert tuned.card.scoring == model.card.scoring and tuned.card.training.started_from.startswith(
        "lab "
    )


def test_no_cutoff_overrules_dots_that_say_which_cells_are_positive(tmp_path):
    image = labelled(
        ovals(0), outlined=np.s_[:0], dotted=np.s_[:], classes=["Negative", "Positive"] * 18
    )
    assert (
        qpmihc.train("cells", [image], tmp_path / "lab", steps=1, device="cpu").model.card.scoring
        is None
    )
    with pytest.raises(qpmihc.InputError, match="would overrule the dots"):
        qpmihc.train("cells", [image], tmp_path / "graded", grade="nuclear")
