"""Measure, at each node of a grid, how far two nearly aligned images still are apart."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.alignment.correlation import texture, vertex
from qpmihc.alignment.density import Density
from qpmihc.alignment.transform import Transform, nodes
from qpmihc.alignment.warp import Warped
from qpmihc.core.machine import usable_cores
from qpmihc.slides.slide import Downsample, Patch, Window

BLOCK, REACH = 40, 8
"""In pixels of the scale at hand: a block's side, and how far its match is looked for."""
CLEAR = 0.2
"""The least trust of a clear match."""

_MOST_NODES = 64
_TILE = 1024
_CONTRAST_FLOOR = 0.03
_LEAST_CONTRAST = 0.15


@dataclass(frozen=True)
class Matches:
    downsample: Downsample
    step: int
    """Pixels between nodes."""
    shifts: NDArray
    """(rows, columns, 2): where each node's block is found on the aligned image, from the node."""
    trust: NDArray
    """From 0 to 1, by how far the best match stands above the next. NaN where there is nothing to compare."""

    @property
    def spacing(self) -> tuple[float, float]:
        return self.step * self.downsample[0], self.step * self.downsample[1]

    @property
    def nodes(self) -> NDArray:
        return nodes(self.trust.shape, self.spacing)

    @property
    def independent(self) -> float:
        """How many blocks were compared, counting overlapping ones in part."""
        return float(np.isfinite(self.trust).sum() * min(self.step / BLOCK, 1) ** 2)

    @property
    def coherence(self) -> float:
        """The share of pairs of adjoining blocks that both match clearly, and alike. Chance gives about 0.04."""
        gap, pairs, alike = -(-BLOCK // self.step), 0, 0
        for trust, shifts in (self.trust, self.shifts), (self.trust.T, self.shifts.swapaxes(0, 1)):
            weaker = np.minimum(trust[gap:], trust[:-gap])
            pairs += np.isfinite(weaker).sum()
            alike += (
                (weaker > CLEAR) & (np.linalg.norm(shifts[gap:] - shifts[:-gap], axis=2) < 2.5)
            ).sum()
        return alike / max(pairs, 1)


def match_blocks(fixed: Density, moving: Density, transform: Transform, factor: float) -> Matches:
    downsample = fixed.square(factor)
    grid, warped = fixed.grid(downsample), Warped(moving, transform, fixed.size, None)
    step = max(BLOCK // 4, -(-max(grid) // _MOST_NODES))
    all_nodes = Window(0, 0, -(-grid.width // step) + 1, -(-grid.height // step) + 1)
    found = np.full((all_nodes.height, all_nodes.width, 3), np.nan)

    def measure(part: Window) -> None:
        window = Window(
            part.x * step, part.y * step, (part.width - 1) * step, (part.height - 1) * step
        )
        window = window.grown(BLOCK // 2 + REACH)
        # Most of a slide is glass, which the coarse copies in memory show at little cost.
        reduction = 2 ** max(0, int(np.ceil(np.log2(fixed.levels[-1].downsample[0] / factor))))
        if reduction > 1:
            rough = Window(*(value // reduction for value in window)).grown(1)
            if any(
                _is_blank(one.read_scaled(rough, fixed.square(factor * reduction)))
                for one in (fixed, warped)
            ):
                return
        patches = [one.read_scaled(window, downsample) for one in (fixed, warped)]
        textures = [
            texture(pixels[..., 0], imaged, 4.0, _CONTRAST_FLOOR) for pixels, imaged in patches
        ]
        found[part.slices_in(all_nodes)] = _match_part(textures[0], textures[1], part, step)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(
            pool.map(
                measure,
                (part.intersection(all_nodes) for part in all_nodes.blocks(max(1, _TILE // step))),
            )
        )
    return Matches(downsample, step, np.nan_to_num(found[..., :2]), found[..., 2])


def _is_blank(patch: Patch) -> bool:
    return bool(patch.pixels.max() < 2 * _CONTRAST_FLOOR)


def _match_part(fixed: NDArray, moved: NDArray, part: Window, step: int) -> NDArray:
    """The shift along x and y and the trust, for each node of a part of the grid."""
    first = BLOCK // 2 + REACH
    contrasts = [
        cv2.boxFilter(one**2, -1, (BLOCK, BLOCK))[first::step, first::step]
        for one in (fixed, moved)
    ]
    has_tissue = (np.minimum(*contrasts) > _LEAST_CONTRAST**2)[: part.height, : part.width]
    result = np.full((part.height, part.width, 3), np.nan)
    surfaces = [
        cv2.matchTemplate(
            moved[y : y + 2 * first, x : x + 2 * first],
            fixed[y + REACH : y + REACH + BLOCK, x + REACH : x + REACH + BLOCK],
            cv2.TM_CCORR_NORMED,
        )
        for y, x in np.argwhere(has_tissue) * step
    ]
    if surfaces:
        result[has_tissue] = _peaks(np.array(surfaces))
    return result


def _peaks(surfaces: NDArray) -> NDArray:
    each = np.arange(len(surfaces))
    row, column = np.unravel_index(
        surfaces.reshape(len(each), -1).argmax(axis=1), surfaces.shape[1:]
    )
    best = surfaces[each, row, column]
    is_inside = (np.abs(row - REACH) < REACH) & (np.abs(column - REACH) < REACH)
    padded = np.pad(surfaces, ((0, 0), (1, 1), (1, 1)), mode="edge")
    x = (
        column
        - REACH
        + vertex(padded[each, row + 1, column], best, padded[each, row + 1, column + 2])
    )
    y = row - REACH + vertex(padded[each, row, column + 1], best, padded[each, row + 2, column + 1])
    # Along a straight edge all shifts match, so the rival is the best of anything 4 pixels away or more.
    down, across = np.indices(surfaces.shape[1:])
    is_far = np.hypot(down - row[:, None, None], across - column[:, None, None]) >= 4
    rival = np.where(is_far, surfaces, 0).max(axis=(1, 2))
    return np.column_stack([x, y, np.clip((best - rival) / 0.15, 0, 1) * is_inside])
