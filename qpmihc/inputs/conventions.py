"""What other tools call things. Supporting another spelling is one more entry here.

Column names are compared by `core.tables.plain_name`, so case and separators make no difference.
In each list, the earlier name is preferred.
"""

import re
from typing import NamedTuple


class Positions(NamedTuple):
    """A pair of columns that place the cells."""

    x: str
    y: str
    in_um: bool = False
    um_sign: str | None = None
    """Part of another column's plain name that shows these to be in µm."""
    far_corner: tuple[str, str] | None = None
    """With these, x and y are the first corner of each cell's box."""


def _with_units(*names: str) -> list[Positions]:
    """Each name has {} for the axis, and may be followed by its unit."""
    units = {
        "µm": True,
        "microns": True,
        "micron": True,
        "px": False,
        "pixels": False,
        "pixel": False,
    }
    stated = [(f"{name} {unit}", in_um) for name in names for unit, in_um in units.items()]
    bare = [(name, False) for name in names]
    return [Positions(name.format("X"), name.format("Y"), in_um) for name, in_um in stated + bare]


POSITIONS = (
    Positions("Centroid X µm", "Centroid Y µm", in_um=True),  # QuPath
    Positions("Centroid X m", "Centroid Y m", in_um=True),  # the same, where R has dropped the µ
    Positions("Cell X Position", "Cell Y Position", um_sign="micron"),  # inForm
    Positions("XMin", "YMin", far_corner=("XMax", "YMax")),  # HALO
    Positions("X centroid", "Y centroid", um_sign="transcriptcounts"),  # MCMICRO; in µm, Xenium
    Positions("Location Center X", "Location Center Y"),  # CellProfiler
    Positions("AreaShape Center X", "AreaShape Center Y"),
    Positions("CenterX global px", "CenterY global px"),  # CosMx
    Positions("centroid-1", "centroid-0"),  # scikit-image: the column, then the row
    *_with_units(
        "Centroid {}", "{} centroid", "{}", "Cell {} Position", "Cell {}", "Cell centroid {}"
    ),
    *_with_units("Center {}", "Centre {}", "{} center", "{} centre", "Location {}", "{} location"),
    *_with_units("Position {}", "{} position", "Pos {}", "{} pos", "{} coordinate", "{} coord"),
)

CLASS = (
    *("Classification", "Class", "Phenotype", "Cell type", "Type"),
    *(
        "Phenotypes",
        "Cell phenotype",
        "Cell class",
        "PathClass",
        "Class name",
        "Classification name",
    ),
)
MAYBE_CLASS = ("Label", "Class label", "Type name", "Category", "Predicted class", "Prediction")
"""Taken for the class where nothing else gives it, if they hold a few words and not each cell's number."""

IMAGE = (
    *("Annotation ID", "Sample Name"),  # inForm: a field, and its scan
    *("Image Location", "Image File Name", "Image Tag"),  # HALO
    *(
        "Image",
        "Image ID",
        "Image name",
        "Image number",
        "Image file",
        "Image path",
        "File name",
        "File",
    ),
    *("Sample", "Sample ID", "Slide", "Slide name"),
)
"""The first of these that is filled in names the image."""
CORE = ("TMA Core", "Core", "Core ID", "Core name", "TMA core ID", "Spot ID", "TMA spot")
PATIENT = (
    *("Slide ID", "Lab ID", "Case ID", "TMA Sector", "TMA Row", "TMA Column"),
    *(
        "Case",
        "Patient",
        "Patient ID",
        "Subject",
        "Subject ID",
        "Donor",
        "Specimen",
        "Specimen ID",
        "Unique ID",
    ),
)
"""Carried into the results. Cells that differ in one of these are never measured together."""
CORE_NAME = r"(?:[A-Z]{1,2}|\d+)-(?:[A-Z]{1,2}|\d+)"
"""QuPath's: A-1, 1-A, 1-1 or A-A."""

ID = ("Object ID", "Cell ID", "ID")
PLANE = {"z": ("Z index", "Z-slice", "Z"), "t": ("Time index", "Timepoint", "T")}
OBJECT_TYPE = "Object type"
NO_CELL_TYPES = ("annotation", "tile", "tma core", "image", "root")
SPOT_CLASSES = ("Subcellular spot", "Subcellular cluster")

MARKER_COLUMN = re.compile(
    r"Phenotype[ ._-]+(?!confidence)(?P<inform>.+)"
    r"|(?P<halo>.+?)[ ._-]*Positive(?:[ ._-]*Classification)?",
    re.IGNORECASE,
)
NUCLEAR_DYE = re.compile(
    r".*(dapi|hoechst|ha?ematoxylin|draq|syto|topro|iridium|ir19[13]|19[13]ir|propidium|counterstain).*"
    r"|(nuclei|nucleus|nuclear|nuc|dna)(stain|dye|marker|channel)?\d*((opal|af|cy|ch)\d+)?"
)
"""Matches the plain name of a dye that every cell has."""

NUCLEUS_CLASS = re.compile(r"nuclei|nucleus|nuclear|nuc")
CELL_CLASS = re.compile(
    r"(whole)?cells?|cytoplasm|membrane|cell(body|boundary|boundaries|membrane)"
)
"""InstanSeg and others outline each cell twice, under two such classes."""

INFORM_CELLS = re.compile(r".*cell_seg_data\.(txt|tsv|csv)", re.IGNORECASE)
NO_CELLS_FILE = re.compile(
    r".*(summary([ _-]?(results|data))?|(tissue_seg|score|coloc|quant)_data)\.(txt|tsv|csv)"  # inForm, HALO
    r"|class_inst\.json|pinst_pp\.zip",  # HoVer-NeXt
    re.IGNORECASE,
)
"""What tools export beside their cells."""
