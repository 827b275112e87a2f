"""`qpmihc demo`."""

import shutil
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import qpmihc
from qpmihc.cli.run import summarise
from qpmihc.core.errors import InputError
from qpmihc.core.files import move
from qpmihc.core.progress import say

MODEL, CASE_KEY = "pdac-6plex", "Case"


def command(
    out: Annotated[
        Path,
        Option("--out", metavar="DIR", help="Where to put the results and a copy of the project."),
    ] = Path("qpmihc-demo"),
) -> None:
    """Run the bundled six-stain model on a small synthetic QuPath project."""
    from qpmihc.results.folder import claim
    from qpmihc.results.record import Record, write_record

    project = out.absolute() / "project" / "project.qpproj"
    with claim(out) as earlier:
        if earlier and earlier.source and not project.exists() and earlier.source != str(project):
            raise InputError(
                f"{out} holds the results of {earlier.source}. Give --out a new or empty folder."
            )
        write_record(out, earlier or Record(source=str(project)))
        if not project.exists():
            _copy_project(project.parent, out / "work" / "project")
    say(f"The demo's images are synthetic. Its QuPath project is {project}")
    result = qpmihc.run(project, MODEL, out, case_key=CASE_KEY)
    summarise(result)
    say(
        f"For your own project: qpmihc run PROJECT --model {MODEL} --case-key {CASE_KEY} --out results"
    )
    raise Exit(result.record.exit_status)


def _copy_project(folder: Path, scratch: Path) -> None:
    """A writable copy that names its images where they now are, so that QuPath opens it without asking."""
    import json

    shutil.copytree(
        str(files("qpmihc.sample_projects") / "demo"),
        scratch,
        copy_function=shutil.copyfile,
        dirs_exist_ok=True,
    )
    listing = json.loads((scratch / "project.qpproj").read_bytes())
    listing["uri"] = (folder / "project.qpproj").as_uri()
    for entry in listing["images"]:
        entry["serverBuilder"]["uri"] = (folder / "images" / entry["imageName"]).as_uri()
    (scratch / "project.qpproj").write_text(json.dumps(listing, indent=2), encoding="utf-8")
    move(scratch, folder)
