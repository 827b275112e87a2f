"""The bundled nucleus network: python -m benchmarks.accuracy.nuclei [PART ...]"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.accuracy.common import run_parts
from benchmarks.common import shared
from qpmihc.inputs.labels import LabelledImage, read_labelled
from qpmihc.models.card import MAIN
from qpmihc.models.folder import save_model
from qpmihc.models.weights import pack
from qpmihc.tasks.nuclei.train import as_nuclei, new_card, nucleus_lesson
from qpmihc.training.job import TrainingJob
from qpmihc.training.loop import fit
from qpmihc.training.teaching import starting_network

OPEN_SETS = ("nuclei/train", "endonuke/train", "endonuke/more", "brca-m2c/train")
REPEATS = {"consep": 2, "tnbc": 3}
"""The sets that are small and fully outlined are shown more often."""
STEPS = 25_000


def labelled(folder: str, pixel_size_um: float = 0.5) -> list[LabelledImage]:
    return read_labelled(shared() / "data" / folder, pixel_size_um)
