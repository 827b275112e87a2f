"""The manual builds, its commands are real, and its first steps work as written."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import qpmihc
from qpmihc.cli import app

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line for _, text in blocks(page) for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("qpmihc ")]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_command_shown_is_accepted(page):
    for words in commands(page):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("qpmihc", words)


def test_the_first_steps_and_the_python_example_run(tmp_path, monkeypatch):
    shutil.copytree(str(files("qpmihc.sample_projects") / "demo"), tmp_path / "my-project")
    monkeypatch.chdir(tmp_path)
    for words in commands(ROOT / "docs" / "index.md"):
        brief = ["--steps", "2"] if words[0] == "train" else []
        assert CliRunner().invoke(app, [*words, *brief], catch_exceptions=False).exit_code == 0
    assert len(pd.read_csv("results/cases.csv")) == 3
    assert qpmihc.load_model("my-model").card.target == "K17"

    names = {}
    exec(blocks(ROOT / "docs" / "python.md")[0][1], names)
    assert len(names["distances_um"]) == (qpmihc.read_objects("cells.geojson")["class"] == "CD8").sum() > 0


def test_the_manual_builds_with_no_broken_link(tmp_path):
    build = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert build.returncode == 0, build.stderr
