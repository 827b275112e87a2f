"""The scripts, written where QuPath's Automate menu lists them, and the startup script that adds the panel."""

import json
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.progress import say
from qpmihc.qupath_link.preferences import preference

SCRIPTS = Path(str(files("qpmihc.groovy")))
SHARED = SCRIPTS / "shared"
VERSIONS = ("0.5", "0.6", "0.7")
_STARTUP = "qpmihc.groovy"


def install_for_user() -> None:
    """Set up each QuPath series. A preference that the user has set is never changed."""
    for version in VERSIONS:
        home = Path(preference(version, "userPath", str(Path.home() / "QuPath" / f"v{version}")))
        install_scripts(home / "scripts")
        write_text(home / _STARTUP, _filled((SHARED / "startup.groovy").read_text("utf-8")))
        startup = Path(preference(version, "startupScriptPath", str(home / _STARTUP)))
        say(f"QuPath {version}: installed in {home}.")
        if (
            startup.name == _STARTUP and startup.parent != home
        ):  # the user directory has changed since
            write_text(startup, (home / _STARTUP).read_text("utf-8"))
        elif startup.name != _STARTUP:
            line = f"evaluate(new File({_literal((home / _STARTUP).as_posix())}))"
            say(
                f"QuPath {version} has a startup script of yours. For the menu and panel, add to {startup}:\n  {line}"
            )


def scripts_folder(target: Path) -> Path:
    """A project's scripts folder, that of a user directory, or a folder as given."""
    if target.suffix.lower() == ".qpproj":
        if not target.is_file():
            raise InputError(f"{target} does not exist. Check the path.")
        return target.parent / "scripts"
    if target.is_file():
        raise InputError(
            f"{target} is a file. Give a QuPath project, or the folder in which QuPath looks for scripts."
        )
    return (
        target / "scripts"
        if any(target.glob("*.qpproj")) or (target / "extensions").is_dir()
        else target
    )


def install_scripts(folder: Path) -> list[Path]:
    written = []
    for script in sorted(SCRIPTS.glob("*.groovy")):
        written.append(folder / "qpmihc" / script.name.replace("_", " "))
        write_text(written[-1], _filled(script.read_text("utf-8")))
    return written


def script_text(action: str, arguments: Sequence[str]) -> str:
    """Groovy that does an action again with no dialog. It declares no variable, as a workflow may hold it twice."""
    call = _filled(
        "new GroovyClassLoader(getClass().classLoader).tap { addURL(new File('SHARED_FOLDER').toURI().toURL()) }\n"
        "        .loadClass('Session').run(this, 'PYTHON'"
    )
    return f"{call}, {_literal(action)}, [{', '.join(map(_literal, arguments))}])"


def _filled(text: str) -> str:
    """A script records this Python and the shared code's place, so it needs no PATH and follows an upgrade."""
    for placeholder, path in (("'SHARED_FOLDER'", SHARED), ("'PYTHON'", Path(sys.executable))):
        text = text.replace(placeholder, _literal(path.absolute().as_posix()))
    return text


def _literal(text: str) -> str:
    """A Groovy string in plain ASCII, in which `$` means nothing."""
    return "'" + json.dumps(text)[1:-1].replace("'", r"\'") + "'"
