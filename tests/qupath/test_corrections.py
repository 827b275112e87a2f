"""The correction loop without QuPath: an image's objects are held in memory, and parcels are applied to them here."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.geometry import centroids
from qpmihc.core.objects import concat_objects, make_objects, reproducible_ids
from qpmihc.core.regions import is_ours
from qpmihc.qupath.edits import reviewed_as_labels
from qpmihc.qupath.geoparquet import write_geoparquet
from qpmihc.qupath.ledger import IMPORT, LEDGER
from qpmihc.qupath.qpdata import ImageData
from qpmihc.qupath_link import delivery, nests
from qpmihc.results import corrections
from qpmihc.results.export import export
from qpmihc.results.measure import measure
from qpmihc.results.store import ImageInfo, ImageResult, with_tissue, write_image

CLASSES = [
    ObjectClass(name="A", color="#ff0000"),
    ObjectClass(name="B", color="#00ff00"),
    ObjectClass(name="Nest", kind="areas", color="#0000ff"),
]
LEFT, RIGHT = shapely.box(0, 0, 500, 300), shapely.box(500, 0, 1000, 300)


def annotation(shape, name, number):
    return make_objects(
        [shape], {"class": name, "object_type": "annotation", "id": f"{number:08x}" + "-0000" * 3 + "-" + "0" * 12}
    )


class Image:
    """1 µm a pixel. The model finds cells of class A at x = 10, 30, 50 ... along y = 50, and a nest in each half."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.root, self.properties = folder / "images/one", {}, {}
        self.objects = concat_objects([annotation(LEFT, "Tumor", 1), annotation(RIGHT, "Tumor", 2)])
        monkeypatch.setattr(delivery, "read_data", lambda _: ImageData(self.objects, self.root, self.properties))
        self.run()

    def run(self, model="first", shift=0, regions=None, **options):
        regions = self.objects[self.objects["class"] == "Tumor"] if regions is None else regions
        area = regions.union_all()
        cells = shapely.buffer(shapely.points([(x + shift, 50) for x in range(10, 1000, 20)]), 4)
        found = [shapely.box(x + shift, 100, x + 200 + shift, 200).intersection(area) for x in (100, 600)]
        shapes = np.concatenate([cells, found])
        objects = make_objects(
            shapes, {"class": ["A"] * 50 + ["Nest"] * 2, "id": reproducible_ids(shapes, model), "source": "qpmihc"}
        )
        objects = objects[objects.centroid.within(area)].reset_index(drop=True)
        info = ImageInfo(
            name="one",
            case="one",
            size=(1000, 300),
            pixel_size_um=(1, 1),
            task="multiplex",
            classes=CLASSES,
            target="Nest",
        )
        regions = with_tissue(regions[["geometry", *objects.columns[1:12]]].reset_index(drop=True), area)
        write_image(self.folder, measure(ImageResult(info, objects, regions, shapely.Polygon())))
        self.deliver(**options)

    def parcel(self, **options):
        return delivery.make_parcel(self.folder, SimpleNamespace(data_path=None, is_saved=lambda: False), **options)

    def deliver(self, **options):
        parcel = self.parcel(**options)
        self.objects = concat_objects([self.objects[~self.objects["id"].isin(parcel.remove)], parcel.add])
        write_geoparquet(parcel.ledger, ledger := io.BytesIO())
        self.root = {IMPORT: str(hash(ledger.getvalue()))}
        self.properties = self.root | {LEDGER: ledger.getvalue()}
        assert self.objects["id"].is_unique

    def at(self, x, y=50):
        return self.objects.index[is_ours(self.objects) & self.objects.intersects(shapely.Point(x, y))]

    def add_dots(self, name, *xy):
        self.objects = concat_objects(
            [self.objects, annotation(shapely.multipoints(xy), name, 100 + len(self.objects))]
        )

    def table(self):
        self.parcel()
        export(self.folder.parents[1])
        case = pd.read_csv(self.folder.parents[1] / "cases.csv").iloc[0]
        return case["Tumor_A_count"], case["Tumor_B_count"], *corrections.counts(self.folder).values()


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.setattr("qpmihc.results.export.write_report", lambda *_: None)
    return Image(tmp_path, monkeypatch)


def test_edits_are_counted_and_outlive_two_other_models(image):
    image.objects.loc[image.at(10), "class"] = "b"
    image.objects.loc[image.at(30), "class"] = "Artefact"
    image.objects.loc[image.at(50), "class"] = "A: Positive"
    image.objects = image.objects.drop(index=image.at(70))
    image.add_dots("B", (90, 51), (20, 250), (1200, 50))
    image.add_dots("A", (110, 50))
    expected = (46, 3, 2, 2, 1)  # A, B; reclassified, deleted, added
    assert image.table() == expected
    for model, shift in (("first", 0), ("second", 1), ("third", -1.5)):
        image.run(model, shift)
        assert image.table() == expected
        assert [image.objects["class"][image.at(x)].tolist() for x in (10, 30, 70, 90)] == [
            ["B"],
            ["Artefact"],
            [],
            ["B"],
        ]


def test_changing_ones_mind_undoes_a_correction(image):
    image.objects.loc[image.at(10), "class"] = "B"
    image.run("second", 1)
    image.objects.loc[image.at(10), "class"] = "A"
    assert image.table() == (50, 0, 0, 0, 0) and not (image.folder / corrections.CORRECTIONS).exists()


def test_a_deleted_nest_stays_deleted_and_distances_follow(image):
    image.objects = image.objects.drop(index=image.at(200, 150))
    image.run("second", 2)
    assert image.objects[image.objects["class"] == "Nest"].total_bounds.tolist() == [602, 100, 802, 200]
    assert image.objects["Distance to Nest µm"][image.at(210)].item() == pytest.approx(np.hypot(390, 50) - 4, abs=0.1)


def test_what_is_not_a_correction(image):
    image.objects = concat_objects([image.objects, annotation(shapely.box(0, 200, 99, 299), "Region*", 9)])
    image.add_dots("B", (20, 250))  # a training dot
    image.objects = image.objects[image.objects["parent_id"] != image.objects["id"][0]]  # one region emptied
    assert image.table() == (50, 0, 0, 0, 0)
    image.deliver()
    image.root, image.objects = {}, image.objects.drop(index=image.at(10))  # Undo went back past the import
    assert image.table() == (50, 0, 0, 0, 0)


def test_a_small_region_may_be_emptied_by_hand_but_not_by_deleting_all_detections(image):
    image.objects = concat_objects([image.objects, annotation(shapely.box(0, 0, 40, 90), "Tumor", 3)])
    image.run()
    image.objects = image.objects.drop(index=[*image.at(10), *image.at(30)])
    assert image.table() == (48, 0, 0, 2, 0)
    image.objects = image.objects[~is_ours(image.objects)]
    assert image.table() == (50, 0, 0, 0, 0)


def test_dots_from_before_the_first_import_add_no_cells(image):
    image.objects, image.properties = image.objects[~is_ours(image.objects)], {}
    image.add_dots("B", (20, 250))
    image.deliver()
    image.run("second")
    assert image.table() == (50, 0, 0, 0, 0)


def test_only_the_analysed_regions_are_replaced(image):
    before = image.objects
    image.run("second", 1, selected=[before["id"][1]])
    on_left = before[before.centroid.within(LEFT)]
    assert set(image.objects["id"]) & set(before["id"]) == {*on_left["id"], before["id"][1]}
    assert len(image.objects) == len(before)

    inner = annotation(shapely.box(0, 0, 200, 300), "Tumor", 3)
    image.objects = concat_objects([image.objects, inner])
    image.run("third", regions=inner)
    nests = image.objects[(image.objects["class"] == "Nest") & image.objects.within(LEFT)]
    assert sorted(nests.bounds[["minx", "maxx"]].to_numpy().tolist()) == [[100, 200], [200, 300]]
    assert (image.objects["parent_id"] == inner["id"][0]).sum() == 10 + 1


def test_an_intricate_nest_goes_in_as_pieces_that_add_up(image, monkeypatch):
    monkeypatch.setattr(nests, "MOST_VERTICES", 40)
    ring = shapely.Point(0, 0).buffer(100, 32).difference(shapely.Point(0, 0).buffer(50))
    pieces = nests.in_pieces(make_objects([ring], {"class": "Nest", "id": reproducible_ids([ring], "")}), (0.5, 0.5))
    assert len(pieces) > 4 and pieces["id"].is_unique and pieces.count_coordinates().max() <= 40
    assert pieces["Area µm^2"].sum() == pytest.approx(ring.area / 4)
    assert pieces.union_all().symmetric_difference(ring).area < 1e-6


def test_reviewed_cells_become_labels_and_no_others(image):
    image.objects.loc[image.at(10), "class"] = "B"
    image.objects = concat_objects(
        [image.objects.drop(index=image.at(30)), annotation(shapely.box(0, 0, 80, 120), "Reviewed*", 9)]
    )
    image.add_dots("B", (51, 50))
    labels = reviewed_as_labels(image.objects, (1, 1))
    dots = labels[labels.area == 0]
    assert sorted(zip(centroids(dots.geometry)[:, 0].round(), dots["class"], strict=True)) == [
        (10, "B"),
        (51, "B"),
        (70, "A"),
    ]
    assert (labels["class"] == "Region*").sum() == 1 and not is_ours(labels).any()


def test_another_planes_objects_and_dots_are_left_alone(image):
    ours = image.objects[is_ours(image.objects)]
    above = ours.assign(z=1, id=reproducible_ids(ours.geometry, "above"))
    dots = annotation(shapely.multipoints([(20, 250)]), "B", 99).assign(z=1)
    image.objects = concat_objects([image.objects, above, dots])
    image.run("second", 1)
    assert sorted(image.objects["id"][image.objects["z"] == 1]) == sorted([*above["id"], *dots["id"]])
    assert not image.objects["id"].isin(ours["id"]).any()
    assert image.table() == (50, 0, 0, 0, 0)
