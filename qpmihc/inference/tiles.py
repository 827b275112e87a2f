"""The one tiler: a network's output over a rectangle of any size, the same whatever the tiles."""

from collections.abc import Callable
from functools import lru_cache
from math import ceil
from threading import Lock

import torch
from torch import Tensor

from qpmihc.core.errors import InputError
from qpmihc.inference.device import batch_pixels, prepare
from qpmihc.models.folder import Model
from qpmihc.models.network import Network
from qpmihc.models.weights import unpack
from qpmihc.slides.slide import Window

DEFAULT_TILE_SIZE = 1088
_LOADING = Lock()


class Tiler:
    """Runs one network on one device. Safe to call from several threads."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device, self._forward = network, device, prepare(network, device)
        self.halo = round_up(network.reach, network.stride)
        """The context that a tile needs on each side."""
        self._batch_pixels = batch_pixels(device)

    @torch.inference_mode()
    def predict(
        self,
        pixels: Tensor,
        tile_size: int | None = None,
        wanted: Callable[[Window], bool] = lambda tile: True,
    ) -> Tensor:
        """From 8-bit (height, width, 3) on the device, with its halo, to float (channels, rows, columns) without it.

        The rectangle must start and end on the network's stride. Tiles that are not `wanted` are left at 0.
        """
        height, width = (side - 2 * self.halo for side in pixels.shape[:2])
        across, down = (
            self._spans(side, tile_size or DEFAULT_TILE_SIZE) for side in (width, height)
        )
        every = [Window(x, y, columns, rows) for y, rows in down for x, columns in across]
        tiles = [tile for tile in every if wanted(tile)] or every[:1]
        step, output = self.network.output_stride, None
        while tiles:
            batch = self._run_some(pixels, tiles)
            if output is None:
                blank = batch.new_empty if len(tiles) == len(every) else batch.new_zeros
                output = blank((batch.shape[1], height // step, width // step), dtype=torch.float32)
            for tile, result in zip(tiles, batch, strict=False):
                x, y, columns, rows = (value // step for value in tile)
                output[:, y : y + rows, x : x + columns] = result[
                    :, self.halo // step :, self.halo // step :
                ][:, :rows, :columns]
            tiles = tiles[len(batch) :]
        assert output is not None
        if not output.sum().isfinite():
            raise InputError(
                f"The network returned values that are not numbers on {self.device}. Run again with --device cpu; "
                "if it happens there too, the model is damaged: train it again."
            )
        return output

    def _spans(self, length: int, longest: int) -> list[tuple[int, int]]:
        """Equal spans that cover a length, so that tiles can be batched. The last may overlap the one before."""
        size = round_up(ceil(length / ceil(length / longest)), self.network.stride)
        return [(min(start, length - size), size) for start in range(0, length, size)]

    def _run_some(self, pixels: Tensor, tiles: list[Window]) -> Tensor:
        """Run as many of the first tiles as fit the device's memory."""
        columns, rows = tiles[0].grown(self.halo)[2:]
        while True:
            batch = tiles[: max(1, self._batch_pixels // (columns * rows))]
            try:
                stacked = torch.stack(
                    [pixels[y : y + rows, x : x + columns] for x, y, _, _ in batch]
                )
                return self._forward(stacked)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise InputError(
                        f"{self.device} has too little free memory for a tile of {tiles[0].width} px. "
                        "Give a smaller --tile-size, or --device cpu."
                    ) from None
                self._batch_pixels = len(batch) // 2 * columns * rows


def tiler_for(model: Model, name: str, device: torch.device) -> Tiler:
    """The tiler of one of a model's networks. A process loads each once."""
    with _LOADING:
        return _load(model, name, device)


@lru_cache(maxsize=12)
def _load(model: Model, name: str, device: torch.device) -> Tiler:
    return Tiler(unpack(model, name), device)


def round_up(value: float, multiple: int) -> int:
    return ceil(value / multiple) * multiple
