"""One chunk as a task sees it: its pixels, the networks' outputs over it, and the way back to the slide's grid."""

from typing import Any

import cv2
import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from torch import Tensor

from qpmihc.core.geometry import Shapes, cell_centres
from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.outlines import label_patches, trace
from qpmihc.inference.chunks import BLOCK, Chunk
from qpmihc.inference.device import choose_device, own_cores, own_stream, upload
from qpmihc.inference.pieces import CELL, TISSUE, UNREADABLE, make_pieces
from qpmihc.inference.tiles import tiler_for
from qpmihc.models.card import MAIN
from qpmihc.models.folder import Model
from qpmihc.slides.slide import Patch, Slide, Window
from qpmihc.slides.tissue import morphed, tissue_mask
from qpmihc.slides.unreadable import PIXEL_UM, REACH, SQUARE, find_unreadable, shrunk

_TISSUE_UM = 2.0
_CELL_RADIUS_UM = 4.0
_PIXELS_A_CORE = 768**2


class ChunkView:
    """A chunk with a margin all round, so that an object on the chunk's edge is seen whole.

    Maps of a view may be coarser than the model's pixels by any whole `step`. What the view returns is in the
    model's pixels on the slide-wide grid.
    """

    def __init__(
        self,
        slide: Slide,
        chunk: Chunk,
        model: Model,
        margin: int,
        device: torch.device,
        tile_size: int | None,
    ) -> None:
        self.card, self.chunk, self.margin, self.device = model.card, chunk, margin, device
        self.window = chunk.window.grown(margin)
        size = np.divide(slide.size, slide.downsample(model.card.pixel_size_um))
        self.frame = np.array([(0, 0), size]) - self.window[:2]
        """The image's top left and bottom right corners, in the view's pixels."""
        self._tilers = {name: tiler_for(model, name, device) for name in model.card.networks}
        self._tile_size = tile_size
        stride = max(tiler.network.stride for tiler in self._tilers.values())
        self._covered = self.window.aligned(stride)
        self._fine_step = _step_of_at_least(0.9 * PIXEL_UM, self.card.pixel_size_um)
        context = max(BLOCK, REACH * SQUARE * self._fine_step if chunk.backdrop else 0)
        self._read = self._covered.grown(
            max(context - margin, *(tiler.halo for tiler in self._tilers.values()))
        )
        self._patch = slide.read(self._read, model.card.pixel_size_um)
        self._uploaded = upload(self._patch.pixels, device)
        self._blocks = np.array(chunk.blocks)

    @property
    def pixels(self) -> NDArray[np.uint8]:
        return self._patch.pixels[self.window.slices_in(self._read)]

    def predict(self, network: str = MAIN) -> Tensor:
        """A network's (channels, rows, columns) over the view. It means nothing where the view is not `usable`."""
        tiler = self._tilers[network]
        pixels = self._uploaded[self._covered.grown(tiler.halo).slices_in(self._read)]
        x, y, width, height = (
            value // tiler.network.output_stride
            for value in self.window.moved(-self._covered.x, -self._covered.y)
        )
        return tiler.predict(pixels, self._tile_size, self._is_wanted)[
            :, y : y + height, x : x + width
        ]

    def step_of(self, array: Any) -> int:
        return int(self.window.width // array.shape[-1])

    def usable(self, step: int) -> NDArray[np.bool_]:
        """Where the slide was imaged, and a region is near."""
        usable = self._patch.imaged[self.window.slices_in(self._read)][::step, ::step]
        if self._blocks.all():
            return np.ascontiguousarray(usable)
        near = self._blocks.repeat(BLOCK // step, axis=0).repeat(BLOCK // step, axis=1)
        inset = (BLOCK - self.margin) // step
        return usable & near[inset:, inset:][: usable.shape[0], : usable.shape[1]]

    def core(self, array: NDArray) -> NDArray:
        """A map without its margin."""
        margin = self.margin // self.step_of(array)
        return array[margin:-margin, margin:-margin]

    def owns(self, xy: NDArray, step: int) -> NDArray[np.bool_]:
        """Whether pixels of a map lie in this chunk, so that what starts there is no other chunk's to report."""
        inside = xy * step - self.margin
        return ((inside >= 0) & (inside < self.chunk.window[2:])).all(axis=1)

    def on_grid(self, xy: NDArray, step: int) -> NDArray:
        return xy * step + self.window[:2]

    def outline_core(self, labels: NDArray, step: int) -> tuple[NDArray, Shapes]:
        """Trace a label map that has no margin."""
        present, shapes = trace(labels)
        return present, shapely.transform(shapes, lambda xy: xy * step + self.chunk.window[:2])

    def tissue(self, cells_xy: NDArray) -> Shapes:
        """The chunk's tissue. Wherever a cell was found is tissue, however pale."""
        step = _step_of_at_least(_TISSUE_UM / np.sqrt(2), self.card.pixel_size_um)
        pixel_size_um = step * self.card.pixel_size_um
        patch = self._reduced(BLOCK, step)
        mask = tissue_mask(patch, pixel_size_um, np.array(self.chunk.glass))

        cells = np.zeros(mask.shape, bool)
        x, y = ((cells_xy - self.chunk.window[:2] + BLOCK) // step).astype(int).T
        cells[y, x] = True
        mask |= (
            morphed(cells, cv2.MORPH_DILATE, round(_CELL_RADIUS_UM / pixel_size_um)) & patch.imaged
        )
        inset = BLOCK // step
        return self.outline_core(label_patches(mask[inset:-inset, inset:-inset]), step)[1]

    def unreadable(self) -> Objects:
        """The chunk's pieces of ink, blur and folds. Their codes are indices into `KINDS`."""
        if self.chunk.backdrop is None:
            return concat_objects([])
        step = self._fine_step
        patch = self._reduced(REACH * SQUARE * step, step)
        kinds = find_unreadable(patch, step * self.card.pixel_size_um, self.chunk.backdrop)[
            REACH:-REACH, REACH:-REACH
        ]
        return concat_objects(
            make_pieces(
                UNREADABLE,
                self.outline_core(label_patches(kinds == kind), SQUARE * step)[1],
                kind - 1,
            )
            for kind in np.unique(kinds[kinds > 0]).tolist()
        )

    def _reduced(self, margin: int, step: int) -> Patch:
        """The chunk and a margin, in pixels of `step` times the model's."""
        part = self.chunk.window.grown(margin).slices_in(self._read)
        imaged = self._patch.imaged[part][step // 2 :: step, step // 2 :: step]
        return Patch(shrunk(self._patch.pixels[part], step), np.ascontiguousarray(imaged))

    def _is_wanted(self, tile: Window) -> bool:
        blocks = self.chunk.window.grown(BLOCK)
        touched = (
            tile.moved(*self._covered[:2])
            .aligned(BLOCK)
            .intersection(blocks)
            .moved(-blocks.x, -blocks.y)
        )
        x, y, width, height = (value // BLOCK for value in touched)
        return bool(self._blocks[y : y + height, x : x + width].any())


def _step_of_at_least(wanted_um: float, pixel_size_um: float) -> int:
    """The least power of two that makes pixels this large, within what divides a block into squares."""
    return 2 ** int(
        np.clip(np.ceil(np.log2(wanted_um / pixel_size_um)), 0, np.log2(BLOCK // SQUARE))
    )


def process(
    slide: Slide,
    chunk: Chunk,
    model: Model,
    method: str,
    device: str,
    tile_size: int | None,
    cores: int,
) -> Objects:
    """A chunk's pieces: what the model's task finds in it, its tissue, and what of it is unreadable."""
    task, processor = model.card.traits, choose_device(device)
    # On small tiles, cores spend longer waiting for each other than they save.
    cores = min(cores, 1 + chunk.window.width * chunk.window.height // _PIXELS_A_CORE)
    with torch.inference_mode(), own_stream(processor), own_cores(cores):
        view = ChunkView(slide, chunk, model, task.margin, processor, tile_size)
        found = task.find(view, method)
    cells = found[found["object_type"] == CELL]
    tissue = view.tissue(cell_centres(cells.geometry, cells["nucleus"]))
    return concat_objects([found, make_pieces(TISSUE, tissue), view.unreadable()])
