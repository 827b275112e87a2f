"""From the network's maps to a chunk's compartments."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qpmihc.core.objects import Objects, concat_objects
from qpmihc.core.outlines import label_patches
from qpmihc.inference.pieces import AREA, make_pieces
from qpmihc.inference.view import ChunkView
from qpmihc.slides.slide import Patch
from qpmihc.slides.tissue import morphed, tissue_mask
from qpmihc.slides.unreadable import shrunk

# With the 24 µm that the tissue mask reaches, neither pair reaches beyond the view's margin.
_SMOOTHING_UM, _ACROSS_GLASS_UM = 6.0, 10.0
_GAP_UM, _RIM_UM = 20.0, 5.0


def find(view: ChunkView, method: str) -> Objects:
    """The tissue takes its likeliest class, and so do the narrow gaps in it. Open glass has none."""
    chances = view.predict().softmax(dim=0).cpu().numpy()
    step = view.step_of(chances)
    pixel_um, usable = step * view.card.pixel_size_um, view.usable(step)
    tissue = tissue_mask(
        Patch(shrunk(view.pixels, step), usable), pixel_um, np.array(view.chunk.glass)
    )
    closed = morphed(tissue, cv2.MORPH_CLOSE, _GAP_UM / pixel_um)
    covered = view.core(morphed(closed, cv2.MORPH_DILATE, _RIM_UM / pixel_um) & usable)
    winner = view.core(np.argmax([_smoothed(each, tissue, pixel_um) for each in chances], axis=0))
    return concat_objects(
        make_pieces(
            AREA, view.outline_core(label_patches(covered & (winner == code)), step)[1], code
        )
        for code in range(len(chances))
    )


def _smoothed(chance: NDArray, tissue: NDArray, pixel_um: float) -> NDArray:
    """Strokes seldom teach what glass is, so it follows the tissue beside it."""
    on_tissue = chance * tissue
    on_glass = _blurred(on_tissue, _ACROSS_GLASS_UM / pixel_um) * ~tissue
    return _blurred(on_tissue + on_glass, _SMOOTHING_UM / pixel_um)


def _blurred(image: NDArray, sigma: float) -> NDArray:
    side = 2 * int(3 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)
