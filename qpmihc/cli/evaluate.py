"""`qpmihc evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qpmihc.cli import options
from qpmihc.core.errors import InputError
from qpmihc.core.progress import say

if TYPE_CHECKING:
    from qpmihc.evaluation.report import Report

Model = Annotated[str | None, Option("--model", metavar="NAME_OR_DIR", help="The model to score.")]
Against = Annotated[
    Path | None,
    Option(
        "--against",
        metavar="PATH",
        help="Another reader's dots. If DATA is a result folder: a table of reported percentages.",
    ),
]
Out = Annotated[Path | None, Option("--out", metavar="DIR", help="A folder for the tables and pictures.")]
Radius = Annotated[
    float | None,
    Option(
        "--radius", metavar="UM", min=0.1, max=50, help="How near a cell must be to its dot: 3.75, or 5 for multiplex."
    ),
]
Positive = Annotated[
    str | None, Option("--positive-class", metavar="CLASS", help="The class whose share of the cells is compared.")
]
Methods = Annotated[
    list[str] | None, Option("--method", metavar="NAME", help="Score only this multiplex method. Repeatable.")
]
SingleStain = Annotated[
    str | None,
    Option("--single-stain", metavar="CLASS", help="DATA has only this stain: compare with colour deconvolution."),
]
Json = Annotated[bool, options.Flag("--json", help="Print the scores as JSON.")]


def command(
    data: options.Data,
    model: Model = None,
    against: Against = None,
    out: Out = None,
    pixel_size: options.PixelSize = None,
    roi_class: options.DottedClass = None,
    whole_image: options.WhollyDotted = False,
    case_key: options.CaseKey = None,
    radius: Radius = None,
    positive_class: Positive = None,
    method: Methods = None,
    single_stain: SingleStain = None,
    tile_size: options.TileSize = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    as_json: Json = False,
) -> None:
    """Score a model or a second reader against dots, a run against reports, or a virtual stain against the real one."""
    if (model is None) == (against is None):
        raise InputError(
            "Give either --model, to score a model, or --against, to compare with another reader. To compare with "
            "reported percentages, run the model first and give its result folder as DATA."
        )
    if against and (method or single_stain):
        raise InputError("--method and --single-stain are for scoring a model. Give --model, or leave them out.")

    from qpmihc.evaluation import deconvolution, models, readers, report, reported, stains
    from qpmihc.inference.engine import Detector
    from qpmihc.inputs.images import open_inputs
    from qpmihc.inputs.labels import read_labelled
    from qpmihc.inputs.settings import Settings
    from qpmihc.inputs.stain_pairs import read_pairs
    from qpmihc.inputs.survey import survey
    from qpmihc.models.folder import load_model

    if out:
        report.earlier_files(out)
    if against and (reported.is_result(data) or against.suffix.lower() in (".csv", ".xlsx")):
        result = reported.score_reported(reported.measured_shares(data, positive_class, roi_class), against, seed)
    elif against:
        images = read_labelled(data, pixel_size, roi_class, whole_image, case_key)
        result = readers.score_reader(images, against, roi_class, radius, positive_class, seed)
    else:
        loaded = load_model(str(model))
        detectors = [Detector(loaded, device, tile_size, each) for each in dict.fromkeys(method or loaded.card.methods)]
        say(f"Running on {detectors[0].device_name}.")
        if single_stain:
            settings = Settings(roi_classes=tuple(roi_class or ()), whole_image=whole_image)
            surveys = [survey(image, settings) for image in open_inputs(data, pixel_size)]
            result = deconvolution.score_single_stain(
                [(each.slide, each.area) for each in surveys], detectors[0], single_stain
            )
        elif loaded.card.traits.learns_from == "pairs":
            result = stains.score_stain(read_pairs(data, pixel_size, case_key), detectors[0], seed)
        else:
            images = read_labelled(data, pixel_size, roi_class, whole_image, case_key)
            result = models.score_model(images, detectors, radius, positive_class, seed)
    _deliver(result, out, as_json)


def _deliver(result: "Report", out: Path | None, as_json: bool) -> None:
    print(result.json() if as_json else result.text())
    if out:
        result.save(out)
    say(f"Tables and pictures: {out.absolute()}" if out else "Give --out a folder to get the tables and pictures.")
