"""The highest places and channels of maps, found on the device that holds them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qpmihc.inference.view import ChunkView
from qpmihc.models.card import ModelCard


def find_peaks(heat: Tensor, least: float, distance: float) -> NDArray[np.int64]:
    """The (x, y) of each pixel that is at least `least` and the highest within `distance` pixels, row by row.

    Of equal pixels the first wins. A peak needs that distance, and one pixel at least, from the map's border.
    """
    reach, (height, width) = max(1, int(distance)), heat.shape
    upright = torch.maximum(torch.maximum(heat[:-2], heat[2:]), heat[1:-1])
    around = torch.maximum(torch.maximum(upright[:, :-2], upright[:, 2:]), upright[:, 1:-1]).clamp_(
        min=least
    )
    y, x = (heat[1:-1, 1:-1] >= around).nonzero().add_(1).T
    inside = (x >= reach) & (y >= reach) & (x < width - reach) & (y < height - reach)
    places = (y * width + x)[inside]

    dy, dx = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    offsets = torch.from_numpy((dy * width + dx)[np.hypot(dx, dy) <= max(distance, 1.5)]).to(
        heat.device
    )
    # The disc is symmetric and in reading order, so its middle is the pixel itself, and argmax takes the first.
    wins = heat.flatten()[places[:, None] + offsets].argmax(dim=1) == len(offsets) // 2
    return np.column_stack(np.divmod(places[wins].cpu().numpy(), width)[::-1])


def values_at(maps: Tensor, xy: NDArray) -> Tensor:
    """(..., points) from (..., rows, columns)."""
    places = torch.from_numpy(xy[:, 1] * maps.shape[-1] + xy[:, 0]).to(maps.device)
    return maps.flatten(-2)[..., places]


def refine(heat: Tensor, xy: NDArray) -> NDArray[np.float64]:
    """Where between pixels each peak lies, from a parabola along each axis. A pixel's centre is at +0.5."""
    middle, shifts = values_at(heat, xy), []
    for axis in ((1, 0), (0, 1)):
        before, after = values_at(heat, xy - axis), values_at(heat, xy + axis)
        shifts.append((after - before) / (2 * (2 * middle - before - after)).clamp(min=1e-6))
    return xy + 0.5 + torch.stack(shifts, dim=1).clamp(-0.5, 0.5).cpu().numpy()


def strongest(maps: Tensor) -> NDArray[np.uint8]:
    """The first channel that is highest in each pixel. On a CPU this is several times faster than argmax."""
    ranks = torch.arange(len(maps), 0, -1, dtype=torch.uint8, device=maps.device)[:, None, None]
    return (
        (len(maps) - (maps == maps.amax(dim=0)).view(torch.uint8).mul_(ranks).amax(dim=0))
        .cpu()
        .numpy()
    )


def centres(
    view: ChunkView, heat: Tensor, class_maps: Tensor, codes: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """The pixel, class and confidence of each centre that reaches its class's threshold. The maps are logits.

    `codes` says which of `class_maps`, and so of the model's classes, a centre can have.
    """
    step, thresholds = view.step_of(heat), _thresholds(view.card)
    least = float(torch.logit(torch.tensor(thresholds[codes].min())))
    xy = find_peaks(heat, least, view.card.peak_distance_um / (view.card.pixel_size_um * step))
    xy = xy[view.usable(step)[xy[:, 1], xy[:, 0]]]
    found = codes[values_at(class_maps, xy).cpu().numpy()[codes].argmax(axis=0)]
    confidence = values_at(heat, xy).sigmoid().cpu().numpy()
    sure = confidence >= thresholds[found]
    return xy[sure], found[sure], confidence[sure]


def _thresholds(card: ModelCard) -> NDArray:
    return np.array([card.thresholds.get(name, 0.5) for name in card.class_names])
