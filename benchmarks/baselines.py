"""The networks that the speed ratios are measured against: alone, eager, in float32, with random weights."""

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.common import time_call
from qpmihc.core.machine import usable_cores
from qpmihc.models.colorae import ColorAE
from qpmihc.models.vgg import VggUNet

_TILE = 512


class Baseline(NamedTuple):
    name: str
    wall_s_per_mm2: float
    cpu_s_per_mm2: float


def baselines(model: str) -> list[Baseline]:
    if model == "pdac-6plex":
        return [_time("the paper's ColorAE", ColorAE(8), 0.5)]
    instanseg = _instanseg()
    others = [_time("InstanSeg's network", instanseg, 0.5)] if instanseg else []
    return [_time("the paper's VGG13 U-Net", VggUNet(3), 0.25), *others]


def _instanseg() -> torch.nn.Module | None:
    """With its training script's defaults. Only the network's file is run, so its other dependencies are not needed."""
    if not ((package := find_spec("instanseg")) and find_spec("einops")):
        print("InstanSeg is left out. To time it: pip install --no-deps instanseg-torch einops")
        return None
    source = runpy.run_path(
        str(Path(package.origin).parent / "utils" / "models" / "InstanSeg_UNet.py")
    )
    return source["InstanSeg_UNet"](
        in_channels=3, out_channels=[[2, 2, 1]], layers=[256, 128, 64, 32]
    )


@torch.inference_mode()
def _time(name: str, network: torch.nn.Module, pixel_size_um: float) -> Baseline:
    """The quickest of a few tiles, on all the cores that `run` gets."""
    torch.set_num_threads(usable_cores())
    timing = time_call(network.eval(), torch.rand(1, 3, _TILE, _TILE), repeat=4)
    tile_mm2 = (_TILE * pixel_size_um) ** 2 / 1e6
    return Baseline(name, timing.wall_s / tile_mm2, timing.cpu_s / tile_mm2)
