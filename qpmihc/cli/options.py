"""Arguments and options that several commands share, so that each has one spelling and one help text."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Flag = partial(Option, metavar="")
"""Typer would show `<bool>` beside it, as if it took a value."""

Input = Annotated[
    Path, Argument(metavar="INPUT", help="A QuPath project, an image, or a folder of images.")
]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A QuPath project with dots, or images with NAME.geojson beside each."
    ),
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]
OutImage = Annotated[Path, Option("--out", metavar="FILE.ome.tif", help="The image to write.")]
ModelName = Annotated[
    str, Option("--model", metavar="NAME_OR_DIR", help="A bundled model's name, or a model folder.")
]
PixelSize = Annotated[
    str | None,
    Option("--pixel-size", metavar="UM", help="µm a pixel, such as 0.25, or 0.25x0.5 for x and y."),
]
RoiClass = Annotated[
    list[str] | None,
    Option("--roi-class", metavar="CLASS", help="Use only annotations of this class. Repeatable."),
]
ExcludeClass = Annotated[
    list[str] | None,
    Option(
        "--exclude-class", metavar="CLASS", help="Leave out annotations of this class. Repeatable."
    ),
]
Roi = Annotated[
    Path | None,
    Option(
        "--roi",
        metavar="FILE",
        help="Take the regions from this file: GeoJSON, XML, .annotations or NDPA.",
    ),
]
WholeImage = Annotated[
    bool, Flag("--whole-image", help="Use each image whole, less its Ignore* areas.")
]
Tissue = Annotated[
    bool, Flag("--tissue", help="Find the tissue automatically, and use it as the region.")
]
DottedClass = Annotated[
    list[str] | None,
    Option(
        "--roi-class",
        metavar="CLASS",
        help="The class of the areas that are labelled in full, if not Region*. Repeatable.",
    ),
]
WhollyDotted = Annotated[
    bool, Flag("--whole-image", help="Each image is labelled in full, with no Region*.")
]
CaseKey = Annotated[
    str | None,
    Option(
        "--case-key",
        metavar="KEY",
        help="The QuPath metadata key, or a pattern on the image name, that gives the case.",
    ),
]
TileSize = Annotated[
    int | None,
    Option(
        "--tile-size", metavar="N", help="Network tile side in pixels. Never changes the result."
    ),
]
Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[
    int | None, Option("--workers", metavar="N", min=1, help="Worker processes on this machine.")
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="An existing Dask scheduler.")
]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, help="Seed for everything random.")]
Steps = Annotated[
    int | None,
    Option("--steps", metavar="N", min=1, help="How long to train. The default suits most data."),
]
Accept = Annotated[
    list[str] | None,
    Option(
        "--accept",
        metavar="FLAG",
        help="You have checked this flag: give the numbers it withholds. Repeatable.",
    ),
]
Compare = Annotated[
    str | None,
    Option(
        "--compare", metavar="KEY", help="Compare the groups of cases that this metadata key makes."
    ),
]
Gates = Annotated[
    list[str] | None,
    Option(
        "--gate",
        metavar="TEXT",
        help='A class by measurements: "CD8 = Membrane: DAB OD mean > 0.2". Repeatable.',
    ),
]
HotSpotCells = Annotated[
    int, Option("--hot-spot-cells", metavar="N", help="How many cells a hot spot of DAB holds.")
]
