"""Blocks of tissue, which vary independently where neighbouring cells do not."""

import numpy as np
from numpy.typing import NDArray

from qpmihc.spatial.outline import Points

_SMALLEST_BLOCK_UM2 = 150.0**2
_FEWEST_CUTS = 2


def tissue_blocks(cells: Points, tissue_um2: float, most_cuts: int = 4) -> NDArray[np.intp]:
    """Number the cells by block. Each cut halves every block's cells across its longer side."""
    cuts = int(np.clip(np.log2(max(tissue_um2 / _SMALLEST_BLOCK_UM2, 1)), _FEWEST_CUTS, most_cuts))
    blocks = [np.arange(len(cells))]
    for _ in range(cuts):
        blocks = [half for block in blocks for half in _halves(block, cells[block])]
    numbers = np.empty(len(cells), np.intp)
    for number, block in enumerate(blocks):
        numbers[block] = number
    return numbers


def _halves(rows: NDArray[np.intp], cells: Points) -> list[NDArray[np.intp]]:
    if len(rows) < 2:
        return [rows]
    along = cells.real if np.ptp(cells.real) > np.ptp(cells.imag) else cells.imag
    return np.split(rows[np.argpartition(along, len(rows) // 2)], [len(rows) // 2])
