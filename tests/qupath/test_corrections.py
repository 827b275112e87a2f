"""The correction loop, one story at a time. Each runs on a stand-in, and on QuPath's own code where it is at hand."""

import numpy as np
import pandas as pd
import pytest
import shapely

from qpmihc.core.geometry import centroids
from qpmihc.core.objects import make_objects, reproducible_ids
from qpmihc.core.regions import is_ours, select_regions
from qpmihc.qupath.hand_import import without_copies
from qpmihc.qupath.ledger import LEDGER, our_detections
from qpmihc.qupath.reviewed import reviewed_as_labels
from qpmihc.qupath_link import delivery
from qpmihc.results import corrections
from qpmihc.results.export import export
from tests.qupath.common import INSTALLED
from tests.qupath.desk import LEFT, RIGHT, Desk, model_objects
from tests.qupath.viewers import RealQuPath, StandIn

UNTOUCHED = (50, 0, 0, 0, 0)


@pytest.fixture(
    scope="module",
    params=[None, *INSTALLED],
    ids=lambda folder: folder.name if folder else "stand-in",
)
def viewer(request, tmp_path_factory):
    if request.param is None:
        yield StandIn()
    else:
        yield (real := RealQuPath(request.param, tmp_path_factory.mktemp("viewer")))
        real.close()


@pytest.fixture
def bare(tmp_path, viewer):
    return Desk(tmp_path, viewer)


@pytest.fixture
def desk(bare):
    bare.run()
    return bare


def test_edits_are_counted_and_outlive_two_other_models(desk, viewer, monkeypatch):
    for x, name in ((10, "b"), (30, "Artefact"), (50, "A: Positive")):
        viewer.set_class(desk.at(x), name)
    viewer.remove(desk.at(70))
    desk.draw(shapely.multipoints([(90, 51), (20, 250), (1200, 50)]), "B")
    desk.draw(shapely.Point(110, 50), "A")
    assert desk.table() == (46, 3, 2, 2, 1)
    for model in ("first", "second", "third"):
        desk.run(model)
        assert desk.table() == (46, 3, 2, 2, 1)
        assert [desk.classes_at(x) for x in (10, 30, 70, 90)] == [["B"], ["Artefact"], [], ["B"]]
        assert desk.objects.set_index("id").loc[desk.left, "qpmihc: Num B"] == 3
    monkeypatch.setattr("qpmihc.results.export.write_report", lambda *_, **__: None)
    export(desk.folder.parents[1])
    case = pd.read_csv(desk.folder.parents[1] / "cases.csv").iloc[0]
    assert (case["Tumor_A_count"], case["Tumor_B_count"]) == (46, 3)


def test_changing_ones_mind_undoes_a_correction(desk, viewer):
    viewer.set_class(desk.at(10), "B")
    desk.run("second")
    viewer.set_class(desk.at(10), "A")
    assert desk.table() == UNTOUCHED and not (desk.folder / corrections.CORRECTIONS).exists()


def test_deletions_count_after_an_import_was_undone(desk, viewer):
    viewer.remove(desk.at(10, 30, 50))
    desk.run()
    viewer.undo()
    viewer.undo()
    viewer.remove(desk.at(110, 130, 150, 170, 190))
    assert desk.table() == (45, 0, 0, 5, 0)


def test_only_the_ledgers_that_undo_can_reach_are_kept(desk, viewer):
    for x in (10, 30):
        viewer.remove(desk.at(x))
        desk.run()
        viewer.undo()
    assert sum(key.startswith(LEDGER) for key in viewer.data().properties) == 2


def test_reclassifications_outlive_a_temporary_ignore_and_a_smaller_region(desk, viewer):
    viewer.set_class(desk.at(410, 430, 450, 470), "B")
    ignore = desk.draw(shapely.box(400, 0, 500, 90), "Ignore*")
    desk.run()
    assert desk.table() == (45, 0, 0, 0, 0)
    viewer.remove([ignore])
    viewer.reshape(desk.left, shapely.box(0, 0, 400, 300))
    desk.run()
    assert desk.table() == (45, 0, 0, 0, 0) and not desk.at(410)
    viewer.reshape(desk.left, LEFT)
    desk.run()
    assert desk.table() == (46, 4, 4, 0, 0)


def test_deletions_stay_when_a_region_is_drawn_round_them(desk, viewer):
    viewer.remove(desk.at(*range(10, 300, 20)))
    desk.draw(shapely.box(0, 0, 300, 90), "Necrosis")
    for _ in range(3):
        desk.run()
        assert desk.table() == (35, 0, 0, 15, 0)


def test_two_halves_that_another_model_joins_keep_their_own_edits(bare, viewer):
    halves = shapely.buffer(shapely.points([(8.5, 50), (12.5, 50), (99, 99)]), 1.5)
    split = make_objects(halves, {"class": "A", "id": reproducible_ids(halves, "split")})
    bare.run(objects=split)
    viewer.set_class(bare.at(8.5), "B")
    viewer.remove(bare.at(12.5))
    bare.run()
    viewer.set_class(bare.at(10), "A")
    assert bare.table()[:2] == (50, 0)
    bare.run(objects=split)
    assert bare.table() == (2, 0, 0, 1, 0)


def test_a_deleted_nest_stays_deleted_and_distances_follow(desk, viewer):
    viewer.remove(desk.at(200, y=150))
    desk.run("second")
    objects = desk.objects.set_index("id")
    assert objects[objects["class"] == "Nest"].total_bounds.tolist() == [601, 100, 801, 200]
    assert objects["Distance to Nest µm"][desk.at(210)].item() == pytest.approx(
        np.hypot(390, 50) - 4, abs=0.4
    )
    viewer.reshape(desk.left, shapely.box(0, 0, 150, 300))
    desk.run()
    assert not desk.at(120, y=150)


def test_what_is_not_a_correction(desk, viewer):
    desk.draw(shapely.box(0, 200, 99, 299), "Region*")
    desk.draw(shapely.Point(20, 250), "B")
    viewer.remove(desk.objects["id"][desk.objects["parent_id"] == desk.left])
    assert desk.table() == UNTOUCHED and len(desk.collect()) == 26


def test_a_small_region_may_be_emptied_by_hand_but_not_by_deleting_all_detections(desk, viewer):
    desk.draw(shapely.box(0, 0, 40, 90), "Tumor")
    desk.run()
    viewer.remove(desk.at(10, 30))
    desk.run()
    assert desk.table() == (48, 0, 0, 2, 0)
    desk.delete_all_detections()
    assert desk.table() == UNTOUCHED


def test_dots_from_before_the_first_import_add_no_cells(bare):
    bare.draw(shapely.Point(20, 250), "B")
    bare.run()
    bare.run("second")
    assert bare.table() == UNTOUCHED


@pytest.mark.parametrize("out", ["results", "another folder"])
def test_a_hand_import_outlives_another_model(bare, viewer, out):
    bare.analyse()
    bare.import_by_hand()
    viewer.set_class(bare.at(10, 30, 50), "B")
    viewer.remove(bare.at(70))
    bare.analyse("second", out)
    expected = (46, 3, 3, 1, 0) if out == "results" else (47, 3, 3, 0, 0)
    assert bare.table() == expected
    if out == "results":
        bare.delete_all_detections()
        bare.import_by_hand()
    else:
        bare.deliver()
    assert bare.table() == expected and bare.classes_at(10) == ["B"]
    bare.run("third", out=out)
    assert bare.table() == expected


def test_a_hand_import_of_a_smaller_run_deletes_nothing_in_a_larger_one(bare, viewer):
    viewer.reshape(bare.left, shapely.box(0, 0, 400, 300))
    bare.analyse()
    bare.import_by_hand()
    viewer.reshape(bare.left, LEFT)
    bare.analyse()
    assert bare.table() == UNTOUCHED


@pytest.mark.parametrize("how", ["import_by_hand", "deliver"])
def test_new_cutoffs_do_not_turn_the_old_classes_into_corrections(bare, how):
    bare.analyse()
    getattr(bare, how)()
    objects = model_objects("first", LEFT | RIGHT)
    objects.loc[:9, "class"] = "B"
    bare.analyse(objects=objects)
    assert bare.table() == (40, 10, 0, 0, 0)
    bare.deliver()
    assert bare.classes_at(10) == ["B"] and bare.table() == (40, 10, 0, 0, 0)


def test_a_file_imported_twice_counts_once(bare, viewer):
    bare.analyse()
    bare.import_by_hand()
    bare.import_by_hand()
    viewer.set_class(bare.at(10), "B")
    assert len(our_detections(bare.objects)) == 104 and bare.table() == (49, 1, 1, 0, 0)
    assert without_copies(bare.objects)["class"].value_counts()[["A", "B"]].tolist() == [49, 1]
    bare.deliver()
    assert len(our_detections(bare.objects)) == 52 and bare.table() == (49, 1, 1, 0, 0)


def test_cells_with_nuclei_are_corrected_by_their_nuclei(bare, viewer):
    centres = shapely.points([(x, 50) for x in (10, 30, 50)])
    columns = {
        "class": "A",
        "object_type": "cell",
        "nucleus": shapely.buffer(centres, 3),
        "Nucleus: DAB OD mean": 0.5,
    }
    cells = make_objects(
        shapely.buffer(centres, 9), columns | {"id": reproducible_ids(centres, "cells")}
    )
    bare.run(objects=cells)
    viewer.set_class(bare.at(10), "B")
    bare.draw(shapely.multipoints([(31, 50), (50, 57)]), "B")
    bare.run(objects=cells)
    assert bare.table() == (1, 3, 2, 0, 1)
    shown = our_detections(bare.objects)
    assert set(shown["object_type"]) == {"cell"} and (shown["Nucleus: DAB OD mean"] == 0.5).all()
    assert shapely.area(shown["nucleus"].to_numpy()) == pytest.approx([np.pi * 9] * 3, rel=0.01)


def test_a_cell_belongs_to_the_region_that_holds_its_nucleus(bare):
    columns = {"class": "A", "object_type": "cell", "nucleus": [shapely.Point(499, 50).buffer(3)]}
    outlines = [shapely.Point(502, 50).buffer(9)]
    bare.run(objects=make_objects(outlines, columns | {"id": reproducible_ids(outlines, "cells")}))
    assert our_detections(bare.objects)["parent_id"].tolist() == [bare.left]


def test_unreadable_tissue_is_shown_once_and_is_no_region(bare):
    ink = shapely.MultiPolygon([shapely.box(10, 210, 60, 260), shapely.box(900, 210, 950, 260)])
    for _ in range(2):
        bare.run(unreadable={"ink": ink})
    shown = bare.objects[bare.objects["class"] == "Unreadable*"]
    assert set(shown["name"]) == {"Ink"} and shown.area.tolist() == [2500, 2500]
    assert len(select_regions(bare.objects)) == 2


def test_only_the_analysed_regions_are_replaced(desk):
    before = desk.objects
    desk.run("second", regions=desk.regions().query("id == @desk.right").reset_index(drop=True))
    assert set(desk.objects["id"]) & set(before["id"]) == {
        *before["id"][before.centroid.within(LEFT)],
        desk.right,
    }
    assert len(desk.objects) == len(before)

    inner = desk.draw(shapely.box(0, 0, 200, 300), "Tumor")
    desk.run("third", regions=desk.regions().query("id == @inner").reset_index(drop=True))
    parts = desk.objects[(desk.objects["class"] == "Nest") & desk.objects.within(LEFT)]
    assert sorted(parts.bounds[["minx", "maxx"]].to_numpy().tolist()) == [[98.5, 200], [200, 300]]
    assert (desk.objects["parent_id"] == inner).sum() == 10 + 1


def test_a_moved_or_deleted_region_leaves_no_orphans(desk, viewer):
    viewer.reshape(desk.left, shapely.box(200, 0, 500, 300))
    viewer.remove([desk.right])
    desk.run()
    assert len(our_detections(desk.objects)) == 15 + 1


def test_an_intricate_nest_goes_in_as_pieces_that_add_up(monkeypatch):
    monkeypatch.setattr(delivery, "MOST_VERTICES", 40)
    ring = shapely.Point(0, 0).buffer(100, 32).difference(shapely.Point(0, 0).buffer(50))
    pieces = delivery.in_pieces(
        make_objects([ring], {"class": "Nest", "id": reproducible_ids([ring], "")}), (0.5, 0.5)
    )
    assert len(pieces) > 4 and pieces["id"].is_unique and pieces.count_coordinates().max() <= 40
    assert pieces["Area µm^2"].sum() == pytest.approx(ring.area / 4)
    assert pieces.union_all().symmetric_difference(ring).area < 1e-6


def test_reviewed_cells_become_labels_and_no_others(desk, viewer):
    viewer.set_class(desk.at(10), "B")
    viewer.remove(desk.at(30))
    desk.draw(shapely.box(0, 0, 80, 120), "Reviewed*")
    desk.draw(shapely.Point(51, 50), "B")
    labels = reviewed_as_labels(desk.objects, (1, 1))
    dots = labels[labels.area == 0]
    found = sorted(zip(centroids(dots.geometry)[:, 0].round(), dots["class"], strict=True))
    assert found == [(10, "B"), (51, "B"), (70, "A")]
    assert (labels["class"] == "Region*").sum() == 1 and not is_ours(labels).any()


def test_another_planes_objects_and_dots_are_left_alone(desk, viewer):
    ours = our_detections(desk.objects)
    viewer.add(
        above := make_objects(
            ours.geometry, {"z": 1, "id": reproducible_ids(ours.geometry, "above")}
        )
    )
    dot = desk.draw(shapely.Point(20, 250), "B", z=1)
    desk.run("second")
    assert sorted(desk.objects["id"][desk.objects["z"] == 1]) == sorted([*above["id"], dot])
    assert not desk.objects["id"].isin(ours["id"]).any() and desk.table() == UNTOUCHED
