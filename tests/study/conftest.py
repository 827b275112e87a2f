import sys

import pytest

from qpmihc.cli import main
from qpmihc.inference.engine import Detector
from qpmihc.models.folder import save_model
from tests.inference.fakes import multiplex_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a model that finds red cells and blue nests."""
    folder = tmp_path_factory.mktemp("model")
    save_model(multiplex_model(), folder)
    return folder


@pytest.fixture
def qpmihc(monkeypatch, capsys):
    """Run the command in this process. Gives its exit status, with what it printed in `.out` and `.err`."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["qpmihc", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        call.out, call.err = capsys.readouterr()
        return ended.value.code

    return call


@pytest.fixture
def run(qpmihc, model, tmp_path):
    """`qpmihc run` into `tmp_path/out`, unless the arguments say otherwise."""
    return lambda path, *more: qpmihc(
        "run", path, "--model", model, "--out", tmp_path / "out", "--pixel-size", 0.5, *more
    )


@pytest.fixture
def processed(monkeypatch):
    """The slide's name for each chunk that goes through the network."""
    names, process = [], Detector.process
    monkeypatch.setattr(
        Detector, "process", lambda *given: (names.append(given[1].name), process(*given))[1]
    )
    return names
