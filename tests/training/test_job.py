"""`qpmihc.train` round a task: its options, its folder, and what a stopped training leaves."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import qpmihc
from qpmihc.cli.train import _command_of
from qpmihc.models.folder import Model
from qpmihc.models.task import TrainOption
from qpmihc.tasks import TASKS
from qpmihc.training.job import TrainingResult
from tests.inference.fakes import cells_model


def after(steps):
    """A model with this many of its 800 steps."""
    card = cells_model().card
    training = card.training.model_copy(update={"steps": steps, "planned_steps": 800})
    return Model(card.model_copy(update={"training": training}), cells_model().weights)


@pytest.fixture
def new_task(monkeypatch):
    """Adds the task `new`, whose training calls the given function and then ends."""

    def add(meanwhile=lambda job, **options: None):
        def learn(data, job, **options):
            meanwhile(job, **options)
            return TrainingResult(after(800), "Done.", pd.DataFrame({"step": [800], "loss": [0.1]}))

        options = (
            TrainOption("depth", int, 2, "How deep.", "N"),
            TrainOption("way", str, "a", "How.", "", ("a", "b")),
        )
        monkeypatch.setitem(
            TASKS, "new", replace(TASKS["cells"], name="new", train=learn, train_options=options)
        )

    return add


def test_a_record_is_all_that_a_task_needs_for_its_command(new_task, tmp_path):
    given = []
    new_task(lambda job, **options: given.append((job.seed, options)))
    (app := typer.Typer()).command()(_command_of(TASKS["new"]))
    done = CliRunner().invoke(
        app, ["data", "--out", str(tmp_path / "m"), "--depth", "5", "--seed", "3"]
    )
    assert done.exit_code == 0 and given == [(3, {"depth": 5, "way": "a"})]
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == [
        "learning-curve.png",
        "model.json",
        "weights.safetensors",
    ]


def test_the_tasks_records_load_no_heavy_library():
    code = "import sys, qpmihc.cli; assert not {'numpy', 'pydantic', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("task", "options", "complaint"),
    [
        ("old", {}, "'old' is no task"),
        ("new", {"panel": "a.csv"}, "no option panel. It has: depth, way"),
        ("new", {"way": "c"}, "one of: a, b"),
        ("new", {"steps": 0}, "1 or more"),
    ],
)
def test_a_wrong_argument_is_refused_and_leaves_no_folder(
    new_task, tmp_path, task, options, complaint
):
    new_task()
    with pytest.raises(qpmihc.InputError, match=complaint):
        qpmihc.train(task, "data", tmp_path / "m", **options)
    assert not (tmp_path / "m").exists()


def stop_at(step):
    def meanwhile(job, **options):
        job.keep(after(step))
        raise KeyboardInterrupt

    return meanwhile


def test_a_stopped_training_leaves_a_card_that_says_how_far_it_got(new_task, tmp_path):
    new_task(stop_at(70))
    with pytest.raises(KeyboardInterrupt):
        qpmihc.train("new", "data", tmp_path / "m")
    card = qpmihc.load_model(tmp_path / "m").card
    assert (card.training.steps, card.training.is_finished) == (70, False)
    assert card.description.startswith("Stopped early, with the weights of step 70 of 800.")


def test_the_starting_weights_are_never_left_as_the_users_model(new_task, tmp_path):
    new_task(stop_at(0))
    with pytest.raises(KeyboardInterrupt):
        qpmihc.train("new", "data", tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_what_a_kill_would_leave_is_no_model_and_does_not_hold_the_name(new_task, tmp_path):
    def meanwhile(job, **options):
        job.keep(after(70))
        shutil.copytree(job.out, tmp_path / "killed", ignore=shutil.ignore_patterns(".lock"))

    new_task(meanwhile)
    qpmihc.train("new", "data", tmp_path / "m")
    with pytest.raises(qpmihc.InputError, match="not a model"):
        qpmihc.load_model(tmp_path / "killed")
    new_task()
    assert (
        qpmihc.train("new", "data", tmp_path / "killed").model
        == qpmihc.load_model(tmp_path / "killed")
        == after(800)
    )


def test_of_two_trainings_into_one_folder_the_second_is_refused(new_task, tmp_path):
    def meanwhile(job, **options):
        with pytest.raises(qpmihc.InputError, match="Another training"):
            qpmihc.train("cells", "data", job.out)

    new_task(meanwhile)
    qpmihc.train("new", "data", tmp_path / "m")
    with pytest.raises(qpmihc.InputError, match="not empty"):
        qpmihc.train("new", "data", tmp_path / "m")
    assert qpmihc.load_model(tmp_path / "m") == after(800)
