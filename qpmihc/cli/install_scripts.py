"""`qpmihc install-scripts`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from qpmihc.core.progress import say

Target = Annotated[
    Path | None,
    Argument(
        metavar="[PROJECT_OR_DIR]", help="A QuPath project or a folder, to get only the scripts."
    ),
]


def command(target: Target = None) -> None:
    """Add qpmihc's menu, panel and scripts to QuPath."""
    from qpmihc.qupath_link.install import install_for_user, install_scripts, scripts_folder

    if target is None:
        install_for_user()
        say(
            "Start QuPath anew. The qpmihc tab is beside the Annotations tab, and the menu under Extensions."
        )
    else:
        scripts = install_scripts(scripts_folder(target))
        say(f"Wrote {len(scripts)} scripts to {scripts[0].parent}.")
        say("In QuPath they are under Automate > Project scripts, or User scripts.")
