"""The files that QuPath wrote, and the way to a real QuPath."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

GOLDEN = Path(__file__).parent / "golden"
VERSIONS = ["0.2.3", "0.3.2", "0.4.4", "0.5.1", "0.6.0", "0.7.0"]

INSTALLED = [
    Path(folder) for folder in os.environ.get("QPMIHC_QUPATH", "").split(os.pathsep) if folder
]
_SKIP = pytest.mark.skip(
    "needs QuPath: set QPMIHC_QUPATH to its folder (or to several, as in PATH)"
)
_NONE = [pytest.param(None, marks=_SKIP)]
in_each_qupath = pytest.mark.parametrize(
    "qupath", INSTALLED or _NONE, ids=lambda folder: folder and folder.name
)
in_one_qupath = pytest.mark.parametrize(
    "qupath", INSTALLED[:1] or _NONE, ids=lambda folder: folder and folder.name
)


def script_command(qupath, script, *options, **arguments):
    given = [f"--args={key.replace('_', '-')}={value}" for key, value in arguments.items()]
    return [str(part) for part in (qupath / "bin" / "QuPath", "script", script, *options, *given)]


def run_script(qupath, script, *options, succeeds=True, **arguments):
    """Run a script as QuPath's command line does, with an empty PATH and a German locale. Returns what it printed."""
    command = script_command(qupath, script, *options, **arguments)
    environment = os.environ | {"PATH": "", "_JAVA_OPTIONS": "-Duser.language=de -Duser.country=DE"}
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment, timeout=900
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def golden_copy(folder, version="0.7.0", change=None):
    """A golden project with its images, moved. `change` edits the project file's contents."""
    project = (
        shutil.copytree(GOLDEN / f"qupath-{version}/project", folder / "qupath/project")
        / "project.qpproj"
    )
    shutil.copytree(GOLDEN / "images", folder / "images")
    if change:
        stored = json.loads(project.read_bytes())
        change(stored)
        project.write_text(json.dumps(stored), "utf-8")
    return project
