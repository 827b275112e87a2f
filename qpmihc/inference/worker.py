"""The work on one chunk, from reading its pixels to its pieces."""

from importlib import import_module

import torch

from qpmihc.core.geometry import centroids
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.inference.chunks import Chunk
from qpmihc.inference.device import choose_device, own_cores, own_stream
from qpmihc.inference.pieces import CELL, TISSUE, make_pieces
from qpmihc.inference.scene import Scene
from qpmihc.models.folder import Model
from qpmihc.slides.slide import Slide

_PIXELS_A_CORE = 768**2


def process(
    slide: Slide, chunk: Chunk, model: Model, method: str, device: str, tile_size: int | None, cores: int
) -> Objects:
    """Each task is a module of its name, with the `MARGIN` that it needs and a `find(scene, method)`."""
    task, processor = import_module(f"qpmihc.inference.{model.card.task}"), choose_device(device)
    # On small tiles, cores spend longer waiting for each other than they save.
    cores = min(cores, 1 + chunk.window.width * chunk.window.height // _PIXELS_A_CORE)
    with torch.inference_mode(), own_stream(processor), own_cores(cores):
        scene = Scene(slide, chunk, model, task.MARGIN, processor, tile_size)
        found = task.find(scene, method)
    cells = found.geometry[found["object_type"] == CELL]
    return concat_objects([found, make_pieces(TISSUE, scene.tissue(centroids(cells)))])
