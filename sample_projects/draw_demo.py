"""Draw the demo's synthetic images and annotations: `python -m qpmihc.sample_projects.draw_demo FOLDER`.

`make_project.groovy` then turns the folder into a QuPath project.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image
from qpmihc.sample_projects.tissue import SIX_STAINS, Drawing, draw_tissue

from qpmihc.core.geometry import Geometry
from qpmihc.core.objects import Objects, concat_objects, make_objects
from qpmihc.core.regions import IGNORE, LABELLED
from qpmihc.inputs.formats import write_objects

SIZE, PIXEL_SIZE_UM = (2200, 1600), 0.4


class Section(NamedTuple):
    name: str
    seed: int
    affinity: float
    per_mm2: dict[str, float]


_INFLAMED = {"K17": 50.0, "CD3": 420, "CD4": 200, "CD8": 520, "CD16": 260, "CD20": 160}
SECTIONS = (
    Section("synthetic-1a", 1, 0.8, _INFLAMED),
    Section("synthetic-1b", 2, 0.8, _INFLAMED),
    Section(
        "synthetic-2a",
        3,
        -0.9,
        {"K17": 40, "CD3": 380, "CD4": 220, "CD8": 340, "CD16": 200, "CD20": 300},
    ),
    Section(
        "synthetic-3a",
        4,
        0.2,
        {"K17": 70, "CD3": 120, "CD4": 80, "CD8": 70, "CD16": 480, "CD20": 50},
    ),
)


def draw_section(section: Section) -> Drawing:
    options = {"seed": section.seed, "per_mm2": section.per_mm2, "affinity": section.affinity}
    return draw_tissue(SIX_STAINS, SIZE, PIXEL_SIZE_UM, margin_um=12, **options)  # type: ignore[arg-type]


def annotate(drawing: Drawing, seed: int) -> Objects:
    """What a pathologist would draw: a tumour region, an area to ignore, and a square with every cell dotted."""
    random, (width, height) = np.random.default_rng(seed), SIZE
    tumor = _freehand(random, (0.5 * width, 0.5 * height), (0.43 * width, 0.42 * height))
    ignored = _freehand(random, (0.76 * width, 0.7 * height), (110, 80))
    square = shapely.box(500, 400, 1300, 1200)
    areas = {"class": ["Tumor", IGNORE, LABELLED], "color": ["#c80000", "#b4b4b4", "#0000b4"]}
    dots = drawing.dots[drawing.dots.within(square)].dissolve("class", as_index=False)
    return concat_objects(
        [make_objects([tumor, ignored, square], {"object_type": "annotation", **areas}), dots]
    )


def _freehand(
    random: np.random.Generator, centre: tuple[float, float], radii: tuple[float, float]
) -> Geometry:
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    reach = (
        1
        - 0.05 * np.cos(4 * angles)
        + sum(0.02 * np.cos(n * angles + random.uniform(0, 7)) for n in (3, 5, 7))
    )
    return shapely.Polygon(
        (centre + radii * (reach * np.array([np.cos(angles), np.sin(angles)])).T).round()
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for section in SECTIONS:
        drawing = draw_section(section)
        Image.fromarray(drawing.pixels).save(
            folder / f"{section.name}.jpg", quality=80, optimize=True
        )
        write_objects(annotate(drawing, section.seed), folder / f"{section.name}.geojson")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
