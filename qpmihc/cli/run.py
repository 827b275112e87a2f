"""`qpmihc run`."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import qpmihc
from qpmihc.cli import options
from qpmihc.core.progress import say

if TYPE_CHECKING:
    from qpmihc.results.result import Result

Entries = Annotated[
    list[str] | None,
    Option(
        "--entry",
        metavar="NAME_OR_NUMBER",
        help="Only this image; the others keep their results. Repeatable.",
    ),
]
Threshold = Annotated[
    str | None,
    Option(
        "--threshold",
        metavar="OD",
        help="The least DAB of a positive cell, or of 1+, 2+ and 3+: 0.2,0.4,0.6.",
    ),
]
RoiModel = Annotated[
    str | None,
    Option(
        "--roi-model",
        metavar="DIR",
        help="A regions model, in whose compartments to count the cells.",
    ),
]
Margin = Annotated[
    float | None,
    Option(
        "--margin", metavar="UM", help="The width of an invasive margin round the predicted tumour."
    ),
]
KeepUnreadable = Annotated[
    bool, options.Flag("--keep-unreadable", help="Analyse what looks like ink, blur or a fold too.")
]
Method = Annotated[
    str | None,
    Option("--method", metavar="NAME", help="How a multiplex model's networks are combined."),
]


def command(
    input: options.Input,
    model: options.ModelName,
    out: options.Out,
    pixel_size_um: options.PixelSize = None,
    roi_classes: options.RoiClass = None,
    exclude_classes: options.ExcludeClass = None,
    roi: options.Roi = None,
    whole_image: options.WholeImage = False,
    tissue: options.Tissue = False,
    case_key: options.CaseKey = None,
    accept: options.Accept = None,
    compare: options.Compare = None,
    entries: Entries = None,
    roi_model: RoiModel = None,
    margin_um: Margin = None,
    threshold: Threshold = None,
    gates: options.Gates = None,
    hot_spot_cells: options.HotSpotCells = 500,
    keep_unreadable: KeepUnreadable = False,
    method: Method = None,
    tile_size: options.TileSize = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Find and classify the cells in every region, measure their distances, and write the tables and the report."""
    result = qpmihc.run(**locals())
    summarise(result)
    counts = result.images.filter(regex="^(reclassified|deleted|added|redrawn)_count$").sum()
    if counted := [
        f"{count:,.0f} {name.removesuffix('_count')}" for name, count in counts.items() if count
    ]:
        say(f"Corrections counted: {', '.join(counted)}.")
    elif result.record.source.lower().endswith(".qpproj"):
        say(
            "To see the cells in QuPath, run its script Import results, which `qpmihc install-scripts` adds."
        )
    raise Exit(result.record.exit_status)


def summarise(result: "Result") -> None:
    record = result.record
    if not record.settings.case_key:
        say("With no --case-key, each image (or TMA core's case ID) is a case of its own.")
    for status in ("skipped", "failed", "pending"):
        if names := [image.name for image in record.having(status)]:
            say(f"{status.capitalize()} ({len(names)}): {', '.join(names)}")
    done, listed = len(record.having("done")), len(record.images) - len(record.having("outdated"))
    say(f"{done} of {listed} images done in {sum(record.seconds.values()):.1f} s.")
    say(f"Report: {result.folder / 'report.html'}\nOne row a case: {result.folder / 'cases.csv'}")
