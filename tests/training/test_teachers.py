from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import qpmihc
from qpmihc.inference.device import prepare
from qpmihc.models.network import as_input
from qpmihc.models.resnet import ResUNet
from qpmihc.tasks.cells import teachers
from qpmihc.training.augment import Crops
from qpmihc.training.teaching import Lesson
from tests.training.test_train import STAINS, save, train


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Random weights under torchvision's names, with a layer that the encoder has no use for."""
    stored = ResUNet(3, 1).encoder.state_dict() | {"fc.bias": torch.zeros(1000)}
    assert {"bn1.running_var", "layer1.1.conv2.weight", "layer3.0.downsample.1.bias"} < set(stored)
    save_file(stored, path := tmp_path_factory.mktemp("weights") / "model.safetensors")
    return path


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_teacher_gives_the_students_grid_and_the_same_maps_when_fused(zoom):
    torch.manual_seed(0)
    network, pixels = ResUNet(3, zoom), torch.randint(0, 256, (4, 32, 48, 3), dtype=torch.uint8)
    with torch.no_grad():
        for _ in range(20):  # the norms learn their means
            network(as_input(pixels))
        plain, fused = network.eval()(as_input(pixels)), prepare(network, torch.device("cpu"))(pixels)
    assert fused.shape == (4, 3, 16, 24) and np.corrcoef(plain.ravel(), fused.ravel())[0, 1] > 0.99


def test_teachers_take_turns_and_speak_alone_where_there_are_no_dots(weights):
    lesson = Lesson([], Crops(), lambda network, pixels, heat, known, labels: (heat, known), steps=3)
    staff = teachers.Teachers(weights, 3, lesson)
    staff._turns = [lambda _, chance=chance: torch.full((1, 1, 1, 2), chance).logit() for chance in (0.25, 0.5)]
    batch = torch.zeros(1), torch.ones(1, 1, 2), torch.tensor([[[True, False]]]), None
    (first, known), (second, _) = staff.loss(None, *batch), staff.loss(None, *batch)
    np.testing.assert_allclose([first.ravel(), second.ravel()], [[0.6, 0.5], [0.4, 0.25]], atol=1e-6)
    assert known.all()


def test_teachers_see_the_held_out_images_only_after_those_have_judged(weights, tmp_path, monkeypatch):
    seen = []

    def batches(examples, crops, rng, real=teachers.batches):
        seen.append(len(examples))
        return real(examples, replace(crops, count=2), rng)

    monkeypatch.setattr(teachers, "batches", batches)
    train("cells", save(tmp_path, STAINS[1:]), tmp_path / "lab", "--steps", 3, "--encoder-weights", weights)
    assert seen == [2, 2, 3, 3]
    assert list(qpmihc.load_model(tmp_path / "lab").card.networks) == ["main"]


@pytest.mark.parametrize("name", ["absent.safetensors", "0.png"])
def test_a_wrong_file_of_weights_is_refused_at_once(tmp_path, name):
    with pytest.raises(qpmihc.InputError, match=f"{name} does not hold ResNet-18"):
        train("cells", save(tmp_path, STAINS[1:], 1), tmp_path / "lab", "--encoder-weights", tmp_path / name)
    assert not (tmp_path / "lab").exists()
