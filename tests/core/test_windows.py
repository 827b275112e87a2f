"""What Windows does to command lines and to files that are in use."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from qpmihc.cli.windows import split_as_typed
from qpmihc.core import files
from qpmihc.core.errors import explain_os_error
from tests.study.helpers import save_image


def test_a_quoted_folder_may_end_in_a_backslash():
    line = r'qpmihc run "D:\My slides\" --model cd138 --out "E:\my results\"'
    assert split_as_typed(line) == [
        "qpmihc",
        "run",
        "D:\\My slides\\",
        "--model",
        "cd138",
        "--out",
        "E:\\my results\\",
    ]


@pytest.mark.parametrize("word", ["D:\\My slides\\", 'say "so" twice', "plain"])
def test_a_line_that_a_program_quoted_is_left_alone(word):
    assert split_as_typed(subprocess.list2cmdline(["qpmihc", word, "--out", "x"])) is None


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_the_real_command_takes_such_a_folder(tmp_path):
    folder = save_image(tmp_path / "My slides/a.png").parent
    line = f'"{sys.executable}" -m qpmihc inspect "{folder}\\" --pixel-size 0.5'
    assert (
        "1 ready" in subprocess.run(line, capture_output=True, encoding="utf-8", check=True).stdout
    )


@pytest.mark.parametrize(("refusals", "expected"), [(3, "new"), (99, "old")])
def test_a_rename_is_tried_again_for_a_while(tmp_path, monkeypatch, refusals, expected):
    path, replace, attempts = tmp_path / "run.json", Path.replace, []
    path.write_text("old")

    def scanned(source, target):
        attempts.append(source)
        if len(attempts) <= refusals:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", scanned)
    monkeypatch.setattr(files, "_WAITS_S", (0,) * 6)
    try:
        files.write_text(path, "new")
    except PermissionError:
        assert expected == "old"
    assert (path.read_text(), list(tmp_path.iterdir())) == (expected, [path])


@pytest.mark.parametrize(
    ("code", "name", "remedy"),
    [
        (errno.EACCES, "cases.csv", "Excel"),
        (errno.EACCES, "weights.safetensors", "may write"),
        (errno.ENOSPC, "cases.csv", "disk space"),
        (errno.ENOENT, "cases.csv", "Check the path"),
    ],
)
def test_each_cause_gets_its_own_remedy(code, name, remedy):
    message = explain_os_error(OSError(code, "Refused", name))
    assert name in message and remedy in message and ("Excel" in message) == (remedy == "Excel")
