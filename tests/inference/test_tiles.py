import numpy as np
import pytest
import shapely
import torch
from numpy.testing import assert_allclose
from qpmihc.sample_projects.tissue import draw_tissue

import qpmihc
from qpmihc.core.geometry import centroids
from qpmihc.evaluation.matching import match_points
from qpmihc.inference import device
from qpmihc.inference.device import choose_device, prepare
from qpmihc.inference.engine import Detector
from qpmihc.inference.tiles import Tiler
from qpmihc.models.colorae import ColorAE
from qpmihc.models.network import as_input
from qpmihc.models.unet import FastUNet
from qpmihc.models.vgg import VggUNet
from qpmihc.models.weights import unpack
from qpmihc.slides.array import ArraySlide

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "build",
    [
        lambda: FastUNet(1),
        lambda: FastUNet(1, (8, 8, 8, 8), 1),
        lambda: FastUNet(1, (4,) * 4),
        lambda: ColorAE(1),
        lambda: VggUNet(1),
    ],
)
def test_no_output_depends_on_pixels_beyond_the_stated_reach(build):
    """NaN spreads through every weight, however small. A column of it at each place in the stride shows the reach."""
    network = build().eval()
    width = 2 * (network.reach // network.stride + 2) * network.stride
    images = torch.zeros(network.stride, 3, network.stride, width)
    for shift, image in enumerate(images):
        image[..., width // 2 + shift] = torch.nan
    with torch.no_grad():
        reached = network(images).isnan()[:, 0, 0].repeat_interleave(network.output_stride, dim=1)
    shift, column = reached.nonzero().T
    tile_start = column // network.stride * network.stride - width // 2
    beyond = torch.maximum(tile_start - shift, shift - (tile_start + network.stride - 1))
    assert 0.6 * network.reach < beyond.max() <= network.reach


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", ["pdac-6plex", "cd138"])
def test_the_fast_forms_agree_with_the_trained_network(name, int8, monkeypatch):
    if int8 and not device.has_int8():
        pytest.skip("needs a CPU with VNNI")
    monkeypatch.setattr(device, "has_int8", lambda: int8)
    network, pixels = (
        unpack(qpmihc.load_model(name)),
        torch.from_numpy(draw_tissue(size=(256, 256)).pixels)[None],
    )
    with torch.no_grad():
        expected, found = (
            each[0, 0, 24:-24, 24:-24].sigmoid()
            for each in (network(as_input(pixels)), prepare(network, CPU)(pixels))
        )
    errors = (found - expected)[expected > 0.2]
    assert len(errors) > 20 and errors.abs().mean() < 0.015 and errors.mean().abs() < 0.006


def test_a_batch_that_does_not_fit_is_halved():
    tiler, sizes = Tiler(FastUNet(1, (4,)), CPU), []
    pixels = torch.randint(255, (256 + 2 * tiler.halo,) * 2 + (3,), dtype=torch.uint8)
    expected = tiler.predict(pixels, 64)

    def run_out(batch, forward=tiler._forward):
        sizes.append(len(batch))
        if sizes[-1] > room:
            raise torch.OutOfMemoryError
        return forward(batch)

    tiler._forward = run_out
    tiler._batch_pixels, room = 10**9, 5
    assert_allclose(tiler.predict(pixels, 64), expected, atol=1e-3)
    assert sizes == [16, 8, 4, 4, 4, 4]
    room = 0
    with pytest.raises(qpmihc.InputError, match="--tile-size"):
        tiler.predict(pixels, 64)


def test_an_absent_gpu_fails_at_once():
    with pytest.raises(qpmihc.InputError, match="cuda:99 is not available"):
        choose_device("cuda:99")


@pytest.mark.gpu
@pytest.mark.skipif(choose_device().type == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("name", ["pdac-6plex", "cd138"])
def test_the_gpu_finds_what_the_cpu_finds(name):
    slide = ArraySlide(draw_tissue(size=(2400, 1200), seed=1).pixels, 0.5)
    cpu, gpu = (
        Detector(qpmihc.load_model(name), where).find(slide, shapely.box(0, 0, *slide.size)).objects
        for where in ("cpu", "auto")
    )
    assert len(cpu) > 500 and len(gpu) == pytest.approx(len(cpu), rel=0.005)
    one, other = match_points(centroids(cpu.geometry), centroids(gpu.geometry), 2)
    assert np.sum(cpu["class"].to_numpy()[one] == gpu["class"].to_numpy()[other]) > 0.97 * len(cpu)
