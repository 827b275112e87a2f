"""The work on one chunk, from reading its pixels to its pieces."""

import torch

from qpmihc.core.geometry import cell_centres
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.inference.chunks import Chunk
from qpmihc.inference.device import choose_device, own_cores, own_stream
from qpmihc.inference.pieces import CELL, TISSUE, make_pieces
from qpmihc.inference.view import ChunkView
from qpmihc.models.folder import Model
from qpmihc.slides.slide import Slide

_PIXELS_A_CORE = 768**2


def process(
    slide: Slide, chunk: Chunk, model: Model, method: str, device: str, tile_size: int | None, cores: int
) -> Objects:
    """The objects that the model's task finds in a chunk, and the chunk's tissue."""
    task, processor = model.card.traits, choose_device(device)
    # On small tiles, cores spend longer waiting for each other than they save.
    cores = min(cores, 1 + chunk.window.width * chunk.window.height // _PIXELS_A_CORE)
    with torch.inference_mode(), own_stream(processor), own_cores(cores):
        view = ChunkView(slide, chunk, model, task.margin, processor, tile_size)
        found = task.find(view, method)
    cells = found[found["object_type"] == CELL]
    return concat_objects([found, make_pieces(TISSUE, view.tissue(cell_centres(cells.geometry, cells["nucleus"])))])
