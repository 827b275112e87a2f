"""The scripts, written where QuPath's Automate menu lists them."""

import json
import sys
from importlib.resources import files
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text

SCRIPTS = Path(str(files("qpmihc.groovy")))
SHARED = SCRIPTS / "shared"
VERSIONS = ("v0.5", "v0.6", "v0.7")


def scripts_folders(target: Path | None) -> list[Path]:
    """A project's scripts folder, a folder as given, or those in QuPath's usual user directories."""
    if target is None:
        usual = [Path.home() / "QuPath" / version for version in VERSIONS]
        return [folder / "scripts" for folder in [folder for folder in usual if folder.is_dir()] or usual]
    if target.suffix.lower() == ".qpproj":
        if not target.is_file():
            raise InputError(f"{target} does not exist. Check the path.")
        return [target.parent / "scripts"]
    if target.is_file():
        raise InputError(f"{target} is a file. Give a QuPath project, or the folder in which QuPath looks for scripts.")
    return [target / "scripts" if any(target.glob("*.qpproj")) or (target / "extensions").is_dir() else target]


def install_scripts(folder: Path) -> list[Path]:
    """Each script records this Python and the shared code's place, so it needs no PATH and follows an upgrade."""
    written = []
    for script in sorted(SCRIPTS.glob("*.groovy")):
        text = script.read_text("utf-8")
        for placeholder, path in (("'SHARED_FOLDER'", SHARED), ("'PYTHON'", Path(sys.executable))):
            text = text.replace(placeholder, _literal(path.absolute().as_posix()))
        written.append(folder / "qpmihc" / script.name.replace("_", " "))
        write_text(written[-1], text)
    return written


def _literal(text: str) -> str:
    """A Groovy string in plain ASCII, in which `$` means nothing."""
    return "'" + json.dumps(text)[1:-1].replace("'", r"\'") + "'"
