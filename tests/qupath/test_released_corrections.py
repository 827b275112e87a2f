"""A project and its result as version 0.2.0's scripts left them in QuPath 0.5.1, from a synthetic image.

A CD3 cell became CD4 and a CD8 cell CD3, a CD3 dot was added, and 11 objects were deleted and ringed with a `Necrosis`
region. Then the model was run again. These files are never written anew: users hold others like them.
"""

import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from qpmihc import open_project
from qpmihc.qupath.qpdata import read_qpdata
from qpmihc.results import corrections
from qpmihc.results.export import export
from tests.qupath.desk import collect, deliver
from tests.qupath.viewers import StandIn

STORED = Path(__file__).with_name("corrected-in-0.2.0")
COUNTS = {"reclassified": 2, "deleted": 11, "added": 1}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "result", tmp_path / "result") / "images/plain"


@pytest.mark.parametrize("with_project", [False, True])
def test_the_table_keeps_its_counts(folder, with_project):
    if with_project:
        assert corrections.collect(folder, open_project(STORED / "project").images[0]).empty
    (folder / "tallies.parquet").unlink()
    export(folder.parents[1])
    now = pd.read_csv(folder.parents[1] / "cases.csv").iloc[0]
    then = pd.read_csv(STORED / "result/cases.csv").iloc[0].filter(regex="_count$")
    assert corrections.counts(folder) == COUNTS
    assert now[then.index.str.replace("CD3", "CD3_only")].tolist() == then.tolist()


def test_a_new_import_shows_the_same_and_undoing_it_loses_nothing(folder):
    data, viewer = read_qpdata(STORED / "project/data/1/data.qpdata"), StandIn()
    viewer.history, viewer.properties = [(data.objects, data.metadata)], data.properties
    deliver(viewer, folder)
    assert Counter(viewer.data().objects["class"]) == Counter(data.objects["class"])
    for step in (lambda: None, viewer.undo):
        step()
        assert collect(viewer, folder).empty and corrections.counts(folder) == COUNTS
