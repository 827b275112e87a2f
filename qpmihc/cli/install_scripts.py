"""`qpmihc install-scripts`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from qpmihc.core.progress import say

Target = Annotated[
    Path | None,
    Argument(
        metavar="[PROJECT_OR_DIR]", help="A QuPath project or a scripts folder. By default, QuPath's user folder."
    ),
]


def command(target: Target = None) -> None:
    """Add qpmihc's scripts to QuPath's Automate menu."""
    from qpmihc.qupath_link.install import install_scripts, scripts_folders

    for folder in scripts_folders(target):
        say(f"Wrote {len(scripts := install_scripts(folder))} scripts to {scripts[0].parent}.")
    say("In QuPath they are under Automate > User scripts, or Project scripts for a project's.")
    if target is None:
        say("If they are not, set the QuPath user directory, under Edit > Preferences, to the folder above `scripts`.")
