"""`qpmihc evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from qpmihc.cli import options
from qpmihc.core.progress import say

Model = Annotated[str | None, Option("--model", metavar="NAME_OR_DIR", help="The model to score.")]
RoiModel = Annotated[
    str | None,
    Option(
        "--roi-model", metavar="DIR", help="A regions model to score, with the cells of --model."
    ),
]
Against = Annotated[
    Path | None,
    Option(
        "--against",
        metavar="PATH",
        help="Another reader's dots. If DATA is a result folder: a table of reported percentages.",
    ),
]
Out = Annotated[
    Path | None, Option("--out", metavar="DIR", help="A folder for the tables and pictures.")
]
Radius = Annotated[
    float | None,
    Option(
        "--radius",
        metavar="UM",
        min=0.1,
        max=50,
        help="How near a cell must be to its dot: 3.75, or 5 for multiplex.",
    ),
]
Positive = Annotated[
    str | None,
    Option(
        "--positive-class", metavar="CLASS", help="The class whose share of the cells is compared."
    ),
]
Methods = Annotated[
    list[str] | None,
    Option("--method", metavar="NAME", help="Score only this multiplex method. Repeatable."),
]
SingleStain = Annotated[
    str | None,
    Option(
        "--single-stain",
        metavar="CLASS",
        help="DATA has only this stain: compare with colour deconvolution.",
    ),
]
Json = Annotated[bool, options.Flag("--json", help="Print the scores as JSON.")]


def command(
    data: options.Data,
    model: Model = None,
    roi_model: RoiModel = None,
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
    from qpmihc.evaluation.evaluate import evaluate

    evaluation = evaluate(
        data,
        model,
        roi_model=roi_model,
        against=against,
        out=out,
        pixel_size_um=pixel_size,
        roi_classes=roi_class,
        whole_image=whole_image,
        case_key=case_key,
        radius_um=radius,
        positive_class=positive_class,
        methods=method,
        single_stain=single_stain,
        tile_size=tile_size,
        device=device,
        seed=seed,
    )
    print(evaluation.json() if as_json else evaluation)
    say(
        f"Tables and pictures: {out.absolute()}"
        if out
        else "Give --out a folder to get the tables and pictures."
    )
