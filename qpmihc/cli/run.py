"""`qpmihc run`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from qpmihc.cli import options
from qpmihc.core.progress import say

if TYPE_CHECKING:
    from qpmihc.results.record import Record

Entries = Annotated[
    list[str] | None,
    Option("--entry", metavar="NAME_OR_NUMBER", help="Only this image; the others keep their results. Repeatable."),
]
Method = Annotated[
    str | None, Option("--method", metavar="NAME", help="How a multiplex model's networks are combined.")
]


def command(
    path: options.Input,
    model: options.ModelName,
    out: options.Out,
    pixel_size: options.PixelSize = None,
    roi_class: options.RoiClass = None,
    exclude_class: options.ExcludeClass = None,
    roi: options.Roi = None,
    whole_image: options.WholeImage = False,
    tissue: options.Tissue = False,
    case_key: options.CaseKey = None,
    entry: Entries = None,
    method: Method = None,
    tile_size: options.TileSize = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Find and classify the cells in every region, measure their distances, and write the tables and the report."""
    from qpmihc.inputs.images import open_inputs
    from qpmihc.inputs.settings import Settings
    from qpmihc.inputs.survey import check_classes
    from qpmihc.models.folder import load_model
    from qpmihc.study.commands import run

    settings = Settings.of_options(
        roi_class,
        exclude_class,
        whole_image,
        tissue,
        case_key=case_key,
        method=method,
        tile_size=tile_size,
        device=device,
    )
    loaded, images = load_model(model), open_inputs(path, pixel_size, roi, entry or ())
    check_classes(images, settings)
    partial = bool(entry) or not (images[0].project or path.is_dir())
    record = run(images, loaded, out, settings, partial=partial, workers=workers, scheduler=scheduler)
    summarise(record, out)
    if corrected := _corrections(record, out):
        say(f"Corrections counted: {', '.join(f'{count:,} {kind}' for kind, count in corrected.items())}.")
    elif images[0].project:
        say("To see the cells in QuPath, run its script Import results, which `qpmihc install-scripts` adds.")
    raise Exit(record.exit_status)


def _corrections(record: "Record", out: Path) -> Counter[str]:
    from qpmihc.results.tallies import read_header

    headers = filter(None, (read_header(out / "images" / image.folder) for image in record.having("done")))
    return sum((Counter(header.corrected) for header in headers), Counter[str]())


def summarise(record: "Record", out: Path) -> None:
    if not record.settings.case_key:
        say("With no --case-key, each image (or TMA core's case ID) is a case of its own.")
    for status in ("skipped", "failed", "pending"):
        if names := [image.name for image in record.having(status)]:
            say(f"{status.capitalize()} ({len(names)}): {', '.join(names)}")
    done, listed = len(record.having("done")), len(record.images) - len(record.having("outdated"))
    say(f"{done} of {listed} images done in {sum(record.seconds.values()):.1f} s.")
    say(f"Report: {out.absolute() / 'report.html'}\nOne row a case: {out.absolute() / 'cases.csv'}")
