"""Short trainings on synthetic tissue, through the command."""

import json

import pytest
import shapely
import torch
from PIL import Image
from qpmihc.sample_projects.tissue import SIX_STAINS, draw_tissue
from typer.testing import CliRunner

import qpmihc
from qpmihc.cli import app
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.evaluation.matching import confusion
from qpmihc.slides.array import ArraySlide
from qpmihc.training.augment import Crops
from qpmihc.training.loop import Learner, fit
from tests.common import f1_scores

STAINS = [each for each in SIX_STAINS if each.name in ("K17", "CD4", "CD8")]


def drawing(seed, stains):
    return draw_tissue(stains, (256, 256), seed=seed, per_mm2={"K17": 80, "CD4": 1500, "CD8": 1500})


def save(folder, stains, count=3):
    region = make_objects([shapely.box(0, 0, 256, 256)], {"class": "Region*"})
    for seed in range(count):
        pixels, _, points = drawing(seed, stains)
        Image.fromarray(pixels).save(folder / f"{seed}.png")
        qpmihc.write_objects(
            concat_objects([region, points]).assign(object_type="annotation"),
            folder / f"{seed}.geojson",
        )
    return folder


@pytest.fixture(scope="module")
def cells_data(tmp_path_factory):
    return save(tmp_path_factory.mktemp("cells"), STAINS[1:])


@pytest.fixture(scope="module")
def multiplex_data(tmp_path_factory):
    return save(tmp_path_factory.mktemp("multiplex"), STAINS)


def train(task, data, out, *options):
    arguments = [
        "train",
        task,
        data,
        "--out",
        out,
        "--pixel-size",
        0.5,
        "--device",
        "cpu",
        *options,
    ]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stderr


def unseen_f1(out, stains):
    pixels, _, points = drawing(51, stains)
    found = qpmihc.detect(ArraySlide(pixels, 0.5), qpmihc.load_model(out))
    return f1_scores(confusion(found, points, ["CD4", "CD8"], 0.5, 5)).mean(), found


def test_cells_are_learned_and_the_summary_is_honest(cells_data, tmp_path):
    said = train(
        "cells",
        cells_data,
        tmp_path / "lab",
        "--points",
        "--steps",
        200,
        "--denominator",
        "T cells",
    )
    assert unseen_f1(tmp_path / "lab", STAINS[1:])[0] > 0.75
    assert (
        "1 held-out images" in said and "Worst images" in said and "Too few held-out dots" in said
    )
    card = qpmihc.load_model(tmp_path / "lab").card
    assert (card.name, card.denominator, card.training.images) == ("lab", "T cells", 3)
    assert (tmp_path / "lab" / "learning-curve.png").is_file()

    train("cells", cells_data, tmp_path / "tuned", "--steps", 3, "--from", tmp_path / "lab")
    assert unseen_f1(tmp_path / "tuned", STAINS[1:])[0] > 0.75
    assert qpmihc.load_model(tmp_path / "tuned").card.training.started_from.startswith("lab ")


def test_a_seed_fixes_the_model(cells_data, tmp_path):
    a, b, c = (
        qpmihc.train(
            "cells",
            cells_data,
            tmp_path / name,
            pixel_size_um=0.5,
            steps=2,
            seed=seed,
            device="cpu",
        )
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert a.model.weights == b.model.weights != c.model.weights
    assert a.model == qpmihc.load_model(tmp_path / "a")
    assert (
        a.scores["class"].tolist() == ["CD4", "CD8"]
        and len(a.images) == 1
        and a.curve["step"].iloc[-1] == 1
    )


def test_an_interrupted_training_leaves_its_best_model(cells_data, tmp_path, monkeypatch):
    def two_batches(*arguments, batches=Crops.batches):
        source = batches(*arguments)
        yield from (next(source), next(source))
        raise KeyboardInterrupt

    monkeypatch.setattr(Crops, "batches", two_batches)
    assert "best model so far" in train(
        "cells", cells_data, tmp_path / "lab", "--points", "--steps", 16
    )
    card = qpmihc.load_model(tmp_path / "lab").card
    assert (
        "macro F1" in card.validation
        and card.training.steps in (1, 2)
        and card.training.planned_steps == 16
    )


def test_the_papers_cell_network_trains_and_runs(tmp_path):
    said = train(
        "cells", save(tmp_path, STAINS[1:], count=1), tmp_path / "vgg", "--steps", 1, "--paper"
    )
    model = qpmihc.load_model(tmp_path / "vgg")
    assert "untested" in said and model.card.pixel_size_um == 0.25
    found = qpmihc.detect(ArraySlide(drawing(0, STAINS).pixels[:24, :24], 0.5), model)
    assert set(found.geom_type) <= {"Point"}


def test_multiplex_finds_out_which_class_is_the_tumour(multiplex_data, tmp_path):
    assert "K17 (areas). Tumour class: K17" in train(
        "multiplex", multiplex_data, tmp_path / "lab", "--steps", 200
    )
    f1, found = unseen_f1(tmp_path / "lab", STAINS)
    nests, truth = (
        each.geometry[each["class"] == "K17"].union_all()
        for each in (found, drawing(51, STAINS).outlines)
    )
    assert f1 > 0.75 and nests.intersection(truth).area / nests.union(truth).area > 0.7


def test_colours_alone_teach_every_method_and_claim_no_score(multiplex_data, tmp_path):
    rows = [f"{each.name},{each.color},{each.kind}" for each in STAINS]
    (tmp_path / "panel.csv").write_text("\n".join(["class,color,kind", *rows]))
    train(
        "multiplex",
        multiplex_data,
        tmp_path / "lab",
        "--steps",
        150,
        "--no-dots",
        "--paper",
        "--panel",
        tmp_path / "panel.csv",
    )
    card = json.loads((tmp_path / "lab" / "model.json").read_text(encoding="utf-8"))
    assert card["validation"] == {} and card["training"]["dots_are_guessed"]
    assert set(card["networks"]) == {"main", "colorae", "unet"}
    assert unseen_f1(tmp_path / "lab", STAINS)[0] > 0.6


@pytest.mark.parametrize(
    ("task", "options", "complaint"),
    [
        ("cells", ["--from", "cd138"], "no class CD4, CD8"),
        ("cells", ["--from", "pdac-6plex"], "multiplex model"),
        ("cells", ["--encoder-weights", "model.safetensors"], "is for --paper"),
        ("cells", ["--points", "--grade", "nuclear"], "needs outlines"),
        ("nuclei", ["--from", "cd138"], "cells model"),
        ("nuclei", ["--from", "nuclei", "--from-scratch"], "starts from no model"),
        ("multiplex", ["--no-dots"], "--panel"),
    ],
)
def test_what_cannot_be_trained_is_refused_at_once(cells_data, tmp_path, task, options, complaint):
    with pytest.raises(qpmihc.InputError, match=complaint):
        train(task, cells_data, tmp_path / "lab", *options)
    assert not (tmp_path / "lab").exists()


def test_fine_tuning_that_only_harms_leaves_the_first_weights():
    network, scores = (
        torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1)),
        iter([9, 1, 2]),
    )
    before = {key: value.clone() for key, value in network.state_dict().items()}
    learner = Learner(network, lambda image: network(image).float().sum(), is_fine_tuned=True)
    fit(
        [learner],
        iter([[torch.ones(1, 1, 1, 1).numpy()]] * 2),
        2,
        torch.device("cpu"),
        score=lambda _: next(scores),
    )
    torch.testing.assert_close(network.state_dict(), before)


def test_the_loop_ends_on_the_best_weights_and_not_the_last():
    network, kept, scores = torch.nn.Conv2d(1, 1, 1), [], iter([1, 2, 3, 0, 0, 0, 0, 0])
    learner = Learner(network, lambda image: network(image).float().sum())
    images = ([torch.ones(1, 1, 1, 1).numpy()] for _ in range(16))
    curve = fit(
        [learner],
        images,
        16,
        torch.device("cpu"),
        score=lambda _: next(scores),
        keep=lambda best, step: kept.append(best.bias.item()),
    )
    assert len(kept) == 3 and network.bias.item() == kept[-1] < kept[0]
    assert curve.steps == [2, 4, 6, 8, 10, 12, 14, 16]
