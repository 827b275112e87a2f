"""From dots to what the networks are taught."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
import torch
from numpy.testing import assert_allclose

from qpmihc.core.classes import ObjectClass, to_rgb
from qpmihc.core.errors import InputError
from qpmihc.core.objects import make_objects
from qpmihc.inputs.labels import LabelledImage, read_labelled
from qpmihc.slides.array import ArraySlide
from qpmihc.slides.views import Rotated
from qpmihc.tasks.cells import train as cells
from qpmihc.tasks.multiplex import train as multiplex
from qpmihc.tasks.multiplex.colors import estimate_stains, nest_shares
from qpmihc.tasks.multiplex.panel import Panel
from qpmihc.tasks.multiplex.superpixels import dilated_dots, grown_labels, paper_labels
from qpmihc.tasks.multiplex.train import color_loss
from qpmihc.training.augment import Crops
from qpmihc.training.cutouts import read_cutouts
from qpmihc.training.held_out import _choose_thresholds, hold_out
from qpmihc.training.job import TrainingJob
from qpmihc.training.targets import UNKNOWN, centre_loss, class_loss
from tests.inference.fakes import cells_model, multiplex_model

PURPLE, BROWN, GLASS = (120, 40, 130), (140, 80, 40), (220, 220, 220)


def labelled(slide, dots, area=None, name="image", case=None):
    points = make_objects(
        shapely.points([xy for xy, _ in dots]), {"class": [each for _, each in dots]}
    )
    return LabelledImage(
        name, case or name, slide, area or shapely.box(0, 0, *slide.size), points, make_objects()
    )


@pytest.fixture(scope="module")
def scene():
    """A nest with a nucleus, a dotted cell, an undecided one, and an undotted one outside the labelled area."""
    pixels = np.full((200, 300, 3), GLASS, np.uint8)
    pixels[20:120, 20:120] = BROWN
    cv2.circle(pixels, (90, 90), 8, (170, 180, 205), -1)
    for x, y in [(160, 50), (160, 150), (260, 50)]:
        cv2.circle(pixels, (x, y), 9, PURPLE, -1)
    dots = [((40, 40), "Nest"), ((160.5, 50.5), "Cell"), ((160.5, 150.5), "Ignore*")]
    (cutout,) = read_cutouts(
        [labelled(ArraySlide(pixels, 0.5), dots, shapely.box(0, 0, 220, 200))],
        ["Cell", "Nest"],
        0.5,
    )
    classes = [
        ObjectClass(name="Cell", color="#000000"),
        ObjectClass(name="Nest", kind="areas", color="#000000"),
    ]
    stains = estimate_stains([cutout], ["Cell", "Nest"], Panel())
    return cutout, multiplex_model().card.model_copy(update={"classes": classes, "stains": stains})


def on_image(cutout, array):
    return array[-cutout.corner[1] :, -cutout.corner[0] :]


def test_colours_and_kinds_come_from_the_dots(scene):
    cutout, card = scene
    assert_allclose([to_rgb(color) for color in card.stains.of_classes], [PURPLE, BROWN], atol=1)
    assert nest_shares([cutout], card.stains).tolist() == [0, 1]


def test_a_dot_spreads_over_its_cell_or_its_whole_nest(scene):
    labels = on_image(scene[0], grown_labels(*scene)[0])
    assert (labels[22:118, 22:118] == 2).all() and (labels == 2).sum() == pytest.approx(
        100 * 100, rel=0.03
    )
    assert (labels == 1).sum() == pytest.approx(np.pi * 9**2, rel=0.1)
    assert labels[150, 160] == labels[50, 260] == labels[150, 260] == UNKNOWN
    assert labels[100, 200] == 0


def test_the_papers_labels_do_not_call_undotted_tumour_background(scene):
    labels = on_image(scene[0], paper_labels(*scene))
    assert (labels[40, 40], labels[50, 160], labels[180, 50]) == (2, 1, 0)
    assert not (labels[30:70, 30:110] == 0).any()
    assert (dilated_dots(*scene) == 1).sum() == 13


def test_cells_outside_the_labelled_area_add_nothing_to_the_loss(scene):
    example = cells._example(scene[0])
    heat, known, labels = (torch.from_numpy(each)[None] for each in example[1:])
    logits = torch.zeros(1, 3, *heat.shape[1:], requires_grad=True)
    (
        centre_loss(logits[:, 0], heat, known)
        + class_loss(logits[:, 1:], labels, torch.ones(2)).mean()
    ).backward()
    pull = on_image(scene[0], logits.grad[0].abs().sum(0).numpy())
    assert not pull[:, 220:].any() and not pull[145:155, 155:165].any()
    assert pull[:130, :220].all()


def test_an_undotted_cell_outside_the_labelled_area_is_not_taught_as_background_to_a_multiplex_model(
    scene,
):
    example = multiplex._examples(*scene, np.random.default_rng(0))[0]
    batch = [torch.from_numpy(each)[None] for each in (scene[0].pixels, *example[1:])]
    outputs = torch.zeros(1, 8, *example.heat.shape, requires_grad=True)
    multiplex._loss(
        torch.ones(3), multiplex._stain_matrix(scene[1]), lambda _: outputs, *batch
    ).backward()
    pull = on_image(
        scene[0], outputs.grad[0, :4].abs().sum(0).numpy()
    )  # centres, background and the two classes
    assert not pull[:, 220:].any() and pull[:130, :220].all()


@pytest.mark.parametrize("output_stride", [1, 2])
def test_an_augmented_target_stays_on_its_blob(output_stride):
    pixels = np.full((160, 240, 3), 230, np.uint8)
    cv2.circle(pixels, (60, 40), 8, (0, 0, 0), -1)
    image = labelled(Rotated(ArraySlide(pixels, 0.25), 90), [((160 - 40.5, 60.5), "Cell")])
    example = cells._example(*read_cutouts([image], ["Cell"], 0.5))
    batch = next(
        Crops(count=60, output_stride=output_stride, artefacts=0).batches(
            [example], np.random.default_rng(0)
        )
    )
    errors = []
    for crop, heat in zip(batch.pixels, batch.heat, strict=True):
        if heat[8:-8, 8:-8].max() > 0.8:
            dark = np.argwhere(crop.mean(axis=2) < 110).mean(axis=0) + 0.5
            errors.append(
                dark
                - (np.average(np.indices(heat.shape).reshape(2, -1), 1, heat.ravel()) + 0.5)
                * output_stride
            )
    assert (
        len(errors) > 20
        and np.abs(errors).max() < 0.6
        and np.abs(np.mean(errors, axis=0)).max() < 0.1
    )


def test_weighting_a_rare_class_does_not_bias_its_share():
    """Among look-alikes of which a tenth are class 1, the loss is least where the network says a tenth."""
    labels, logits = (
        torch.tensor([[[0] * 9 + [1]]]),
        torch.tensor([0.9, 0.1]).log().requires_grad_(),
    )
    class_loss(
        logits[None, :, None, None].expand(1, 2, 1, 10), labels, torch.tensor([0.5, 4.0])
    ).sum().backward()
    assert_allclose(logits.grad, 0, atol=1e-5)


def test_the_second_colour_loss_prefers_the_labelled_stain():
    """Stains 0 and 1 have one colour here, so both rebuild the pixel, and only the label tells them apart."""
    stains, pixels = (
        torch.tensor([[1.0] * 3, [1.0] * 3, [0.0] * 3, [0.0] * 3]),
        torch.full((1, 1, 1, 3), 256 / np.e - 1),
    )
    right, wrong = (
        color_loss(torch.eye(4)[stain][None, :, None, None], pixels, torch.tensor([[[1]]]), stains)
        for stain in (0, 1)
    )
    assert_allclose([right, wrong], [0, 1], atol=1e-5)


def test_whole_cases_are_held_out_and_no_class_is_lost():
    slide = ArraySlide(np.zeros((4, 4, 3), np.uint8), 0.5)
    images = [
        labelled(
            slide,
            [((1, 1), "A")] + [((2, 2), "B")] * (index < 2),
            name=str(index),
            case=str(index // 2),
        )
        for index in range(10)
    ]
    for seed in range(5):
        first, second = hold_out(images, ["A", "B"], np.random.default_rng(seed))
        assert first.case == second.case != "0"
    assert hold_out(images[:1], ["A", "B"], np.random.default_rng(0)) == []


@pytest.mark.parametrize(("cases", "expected"), [(1, 0.38), (4, 0.5), (36, 0.66)])
def test_few_held_out_cases_move_a_threshold_only_part_of_the_way(cases, expected):
    """Only the highest threshold, 0.7, is rid of the false cell."""
    card = cells_model().card.model_copy(update={"thresholds": {"Red": 0.3, "Blue": 0.3}})
    slide = ArraySlide(np.zeros((99, 99, 3), np.uint8), 0.5)
    images = [labelled(slide, [((10, 10), "Red")], name=str(case)) for case in range(cases)]
    found = make_objects(
        shapely.points([(10, 10), (80, 80)]), {"class": "Red", "Confidence": [0.9, 0.68]}
    )
    assert _choose_thresholds(card, images, [found] * cases)["Red"] == expected


def test_unstained_tissue_does_not_turn_black_or_pale_cells_into_nests(shared):
    folder, job = shared / "data" / "pdac-6plex", TrainingJob(Path("unused"))
    six, seven, ten = (
        read_labelled(folder / f"case-b_{number}.png", 0.274)[0] for number in ("06", "07", "10")
    )
    card, _ = multiplex._card_and_cutouts([six, seven], job, Panel())
    assert [each.name for each in card.classes if each.kind == "areas"] == [card.target] == ["K17"]
    with pytest.raises(InputError, match=r"29% of the dots of K17.*--panel"):
        multiplex._card_and_cutouts([ten], job, Panel())
    panel = Panel(["K17"], kinds={"K17": "areas"}, target="K17")
    assert multiplex._card_and_cutouts([ten], job, panel)[0].target == "K17"


def test_a_large_area_is_cut_up_with_no_pixel_lost_or_labelled_twice():
    area, dots = (
        shapely.Point(900, 500).buffer(450) | shapely.box(0, 400, 1700, 600),
        [((567.5, 500.5), "Cell")],
    )
    cutouts = read_cutouts(
        [labelled(ArraySlide(np.zeros((1000, 1700, 3), np.uint8), 0.5), dots, area)], ["Cell"], 0.5
    )
    times = np.zeros((1000, 1700), int)
    for cutout in cutouts:
        rows, columns = np.nonzero(cutout.labelled)
        times[rows + cutout.corner[1], columns + cutout.corner[0]] += 1
    rows, columns = np.indices(times.shape) + 0.5
    assert len(cutouts) == 6 and np.array_equal(times, shapely.contains_xy(area, columns, rows))
    # The dot lies where four of them meet, and each must know of it.
    assert [(each.xy + each.corner).tolist() for each in cutouts if len(each.xy)] == [
        [[567.5, 500.5]]
    ] * 4


def test_what_does_not_fit_in_memory_is_sampled_with_every_class(capsys):
    slide = ArraySlide(np.broadcast_to(np.uint8(200), (6000, 6000, 3)), 0.5)
    dots = [((x, y), "Common") for x in range(100, 6000, 500) for y in range(100, 3000, 500)] + [
        ((5500, 5500), "Rare")
    ]
    cutouts = read_cutouts([labelled(slide, dots)], ["Common", "Rare"], 0.5, most_pixels=2_500_000)
    assert 2_000_000 < sum(each.labelled.size for each in cutouts) <= 2_500_000
    assert {code for each in cutouts for code in each.codes} == {0, 1}
    assert "of the 9.0 mm²" in capsys.readouterr().err
