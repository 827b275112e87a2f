"""Any sequence of runs, imports, edits, undos and changed regions: the tables hold what QuPath shows."""

import tempfile
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import shapely
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from qpmihc.qupath.ledger import our_detections
from tests.qupath.common import in_one_qupath
from tests.qupath.desk import SITES, Desk, model_class
from tests.qupath.viewers import RealQuPath, StandIn

MODELS = st.sampled_from(["first", "second", "unlike"])
NEAR_THE_CHANGES = st.sampled_from([250, 270, 290, 410, 430, 450])
DELETED = "deleted"


@dataclass
class Expected:
    """What the user has done and sees, kept without any ledger. Undo goes back to an earlier one of these."""

    wishes: dict = field(default_factory=dict)
    shown: dict = field(default_factory=dict)
    dots: dict = field(default_factory=dict)
    run: tuple | None = None
    """The model, folder and area of the objects shown."""
    ignore: str | None = None


def by_site(objects):
    cells = objects[objects.centroid.y.between(45, 55)]
    sites = [min(SITES, key=lambda site: abs(site - x)) for x in cells.centroid.x]
    assert len(set(sites)) == len(sites)
    return dict(zip(sites, cells["class"], strict=True))


class Pathologist(RuleBasedStateMachine):
    def __init__(self, viewer):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.desk, self.now, self.before = Desk(Path(self.scratch.name), viewer), Expected(), []

    def teardown(self):
        self.scratch.cleanup()

    def step(self):
        self.before.append(deepcopy(self.now))

    @initialize(model=MODELS)
    def begin(self, model):
        self.run(model, "results")

    @rule(model=MODELS, out=st.sampled_from(["results", "other"]))
    def run(self, model, out):
        self.step()
        self.desk.run(model, out=out)
        area, now = self.desk.regions().union_all(), self.now
        wanted = {
            x: now.wishes.get(x, model_class(model, x))
            for x in SITES
            if area.contains(shapely.Point(x, 50))
        }
        now.shown, now.run = (
            {x: name for x, name in wanted.items() if name not in (None, DELETED)},
            (model, out, area),
        )
        assert by_site(our_detections(self.desk.objects)) == now.shown
        self.export()

    @rule(model=MODELS)
    def analyse_without_importing(self, model):
        self.desk.analyse(model)

    @precondition(lambda self: self.now.run)
    @rule(x=NEAR_THE_CHANGES, name=st.sampled_from(["A", "B", "Artefact", DELETED]))
    def edit(self, x, name):
        if self.now.shown.get(x, name) == name:
            return
        self.step()
        if name == DELETED:
            self.desk.viewer.remove(self.desk.at(x))
            del self.now.shown[x]
        else:
            self.desk.viewer.set_class(self.desk.at(x), name)
            self.now.shown[x] = name
        self.now.wishes[x] = name
        if name == model_class(self.now.run[0], x):
            del self.now.wishes[x]

    @precondition(lambda self: self.now.run)
    @rule(x=NEAR_THE_CHANGES)
    def add_or_remove_a_dot(self, x):
        self.step()
        if x in self.now.dots:
            self.desk.viewer.remove([self.now.dots.pop(x)])
        else:
            self.now.dots[x] = self.desk.draw(shapely.Point(x, 250), "B")

    @precondition(lambda self: self.before)
    @rule()
    def undo(self):
        self.desk.viewer.undo()
        self.now = self.before.pop()

    @rule(right=st.sampled_from([280, 420, 500]))
    def resize_a_region(self, right):
        self.step()
        self.desk.viewer.reshape(self.desk.left, shapely.box(0, 0, right, 300))

    @rule()
    def ignore_or_stop_ignoring(self):
        self.step()
        if self.now.ignore:
            self.desk.viewer.remove([self.now.ignore])
        self.now.ignore = (
            None if self.now.ignore else self.desk.draw(shapely.box(260, 0, 440, 90), "Ignore*")
        )

    @precondition(lambda self: self.now.shown)
    @rule()
    def start_afresh(self):
        self.step()
        self.desk.delete_all_detections()
        self.now.wishes, self.now.shown = {}, {}

    @precondition(lambda self: self.now.shown)
    @rule()
    def export(self):
        model, out, area = self.now.run
        if not area.equals(self.desk.regions().union_all()):
            return  # the script refuses
        self.desk.analyse(model, out)
        counted = self.desk.counted()
        assert by_site(counted) == {
            x: name for x, name in self.now.shown.items() if name != "Artefact"
        }
        added = counted.centroid.x[counted.centroid.y == 250]
        assert sorted(added) == sorted(
            x for x in self.now.dots if area.contains(shapely.Point(x, 250))
        )


def check(viewer, examples):
    quick = settings(
        max_examples=examples,
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Pathologist(viewer), settings=quick)


def test_the_tables_hold_what_is_shown():
    check(StandIn(), examples=3)


@in_one_qupath
def test_the_tables_hold_what_qupath_shows(qupath, tmp_path):
    viewer = RealQuPath(qupath, tmp_path)
    try:
        check(viewer, examples=10)
    finally:
        viewer.close()
