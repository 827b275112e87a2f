import json
import pickle
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

import qpmihc
from qpmihc.models.folder import bundled_models, claim_model_folder, save_model
from qpmihc.models.vgg import VggUNet
from qpmihc.models.weights import unpack
from tests.common import run_cli
from tests.inference.fakes import cells_model


@pytest.fixture
def folder(tmp_path):
    save_model(cells_model(), tmp_path / "lab µ")
    return tmp_path / "lab µ"


def edit(folder, **changes):
    card = folder / "model.json"
    card.write_text(
        json.dumps(json.loads(card.read_text(encoding="utf-8")) | changes), encoding="utf-8"
    )


def test_a_saved_model_loads_the_same_and_an_edit_changes_its_hash(folder):
    model = qpmihc.load_model(folder)
    assert (
        model
        == cells_model()
        == qpmihc.load_model(folder / "model.json")
        == pickle.loads(pickle.dumps(model))
    )
    edit(folder, thresholds={"Red": 0.2})
    assert qpmihc.load_model(folder).hash != model.hash


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"format_version": 2, "task": "new"}, "newer qpmihc"),
        ({"pixel_size_um": -1}, "pixel_size_um"),
        ({"classes": []}, "classes"),
        ({"thresholds": {"Red": 30}}, "thresholds.Red"),
        ({"thresholds": {"red": 0.3}}, "red"),
        ({"target": "Green"}, "Green"),
        ({"networks": {}}, "main"),
        ({"classes": [{"name": "Red", "color": "#ff0000"}]}, "outputs"),
    ],
)
def test_a_wrong_card_is_refused_by_name(folder, changes, complaint):
    edit(folder, **changes)
    with pytest.raises(qpmihc.InputError, match=complaint):
        qpmihc.load_model(folder)


def test_truncated_weights_are_refused(folder):
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(qpmihc.InputError, match="damaged"):
        unpack(qpmihc.load_model(folder))


def test_an_unknown_name_lists_the_bundled_models():
    with pytest.raises(qpmihc.InputError, match=r"cd138, .*pdac-6plex"):
        qpmihc.load_model("cd20")


def test_a_folder_named_like_a_bundled_model_is_never_mistaken_for_it(tmp_path, monkeypatch):
    save_model(cells_model(), tmp_path / "cd138")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(qpmihc.InputError, match=r"\./cd138"):
        qpmihc.load_model("cd138")
    assert qpmihc.load_model("./cd138") == cells_model()


def test_a_model_is_never_overwritten(folder):
    with pytest.raises(qpmihc.InputError, match="not empty"), claim_model_folder(folder):
        pass


def test_the_bundled_models_are_small_and_say_where_they_come_from():
    assert all(len(model.weights) < 5e6 for model in bundled_models())
    listing = " ".join(run_cli("models").stdout.split())
    assert "model-labelled" in listing and "two cases" in listing and "megakaryocytes" in listing


def test_importing_and_loading_a_model_needs_no_torch():
    code = "import sys, qpmihc, qpmihc.cli; qpmihc.load_model('cd138'); qpmihc.detect; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_encoder_takes_weights_in_torchvisions_layout(tmp_path):
    layers, inputs = [], 3
    for width in (64, 128, 256, 512, 512):
        for _ in range(2):
            layers += [
                torch.nn.Conv2d(inputs, width, 3, padding=1),
                torch.nn.BatchNorm2d(width),
                torch.nn.ReLU(),
            ]
            inputs = width
        layers.append(torch.nn.MaxPool2d(2))
    features, network, image = (
        torch.nn.Sequential(*layers).eval(),
        VggUNet(3).eval(),
        torch.randn(1, 3, 8, 8),
    )
    save_file(
        {f"features.{key}": value for key, value in features.state_dict().items()}, tmp_path / "vgg"
    )
    network.load_encoder(tmp_path / "vgg")
    torch.testing.assert_close(network.down[0](image), features[:6](image))
    save_file({"other": torch.zeros(1)}, tmp_path / "other")
    with pytest.raises(qpmihc.InputError, match="VGG13"):
        network.load_encoder(tmp_path / "other")
