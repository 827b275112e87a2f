"""`qpmihc write-back`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from qpmihc.cli import options

Results = Annotated[
    Path, Argument(metavar="RESULT_DIR", help="The --out of an earlier run on a QuPath project.")
]
Project = Annotated[
    Path | None,
    Option("--project", metavar="PATH", help="The project, if it has moved since the run."),
]
Bands = Annotated[
    bool, options.Flag("--band-polygons", help="Also draw the distance bands, as annotations.")
]


def command(results: Results, project: Project = None, bands: Bands = False) -> None:
    """Write a result's objects into its QuPath project, which must be closed. Needs the paquo extra."""
    from qpmihc.qupath_link.write_back import write_back

    raise Exit(1 if write_back(results.absolute(), project, bands) else 0)
