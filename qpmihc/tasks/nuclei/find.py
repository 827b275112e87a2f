"""From a chunk's nuclei to its cells, with their outlines and measurements."""

from typing import Any

import numpy as np

from qpmihc.core.objects import Objects
from qpmihc.core.scoring import MEMBRANE_SCORE, is_classed_by_grade
from qpmihc.inference.pieces import CELL, make_pieces
from qpmihc.inference.view import ChunkView
from qpmihc.tasks.nuclei.decode import nuclei_in
from qpmihc.tasks.nuclei.enclosed import enclosed_nuclei
from qpmihc.tasks.nuclei.measurements import intensities, shapes
from qpmihc.tasks.nuclei.stars import Nuclei, grow_cells, polygons

EXPANSION_UM = 5.0
"""How far a cell reaches beyond its nucleus where it meets no other, as in QuPath."""


def find(view: ChunkView, method: str) -> Objects:
    """All are of the model's first class, until they are graded."""
    found, codes = nuclei_in(view)
    scoring = view.card.scoring
    # Only a grade can give a class to a nucleus that the network did not see.
    if scoring and scoring.measurement == MEMBRANE_SCORE and is_classed_by_grade(view.card.classes):
        return cell_pieces(view, _with_enclosed(view, found))
    return cell_pieces(view, found, codes)


def _with_enclosed(view: ChunkView, found: Nuclei) -> Nuclei:
    assert view.chunk.staining is not None
    pixel_um = view.card.pixel_size_um
    centres, radii = enclosed_nuclei(
        view.pixels, view.chunk.staining, pixel_um, found.centres, found.radii
    )
    enclosed = Nuclei(centres, radii, np.zeros(len(centres)), view.owns(centres, 1))
    return Nuclei._make(map(np.concatenate, zip(found, enclosed, strict=True)))


def cell_pieces(view: ChunkView, found: Nuclei, codes: Any = 0) -> Objects:
    """The cells that the chunk owns. `codes` give the class of each nucleus, or of all, as in `make_pieces`."""
    assert view.chunk.staining is not None
    pixel_um, owned = view.card.pixel_size_um, found.owned
    nuclei, cells = grow_cells(found.centres, found.radii, EXPANSION_UM / pixel_um, view.frame)
    centres, nuclei, cells = found.centres[owned], nuclei[owned], cells[owned]
    on_grid = view.on_grid(centres, 1)
    columns = {
        "nucleus": polygons(on_grid, nuclei),
        "Confidence": found.confidence[owned],
        **shapes(nuclei * pixel_um, cells * pixel_um),
        **intensities(view.pixels, view.chunk.staining, centres, nuclei, cells),
    }
    return make_pieces(
        CELL, polygons(on_grid, cells), np.broadcast_to(codes, owned.shape)[owned], columns
    )
