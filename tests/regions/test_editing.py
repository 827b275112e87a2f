"""Compartments in QuPath and back, and the margin round them. 1 µm a pixel, with a cell at x = 10, 30, 50 and so on."""

import pytest
import shapely

from qpmihc.core.objects import concat_objects, make_objects, reproducible_ids
from qpmihc.core.regions import is_ours
from qpmihc.results.export import up_to_date
from qpmihc.results.measure import measure
from qpmihc.results.store import (
    Compartments,
    ImageInfo,
    ImageResult,
    read_image,
    with_tissue,
    write_image,
)
from qpmihc.results.tallies import read_values
from tests.qupath.desk import CLASSES, Desk, model_objects
from tests.qupath.test_corrections import viewer  # noqa: F401
from tests.regions.synthetic import COMPARTMENTS
from tests.study.helpers import drawn

FRAME = shapely.box(0, 0, 1000, 300)


def divided(tumour, regions, tissue=FRAME, unanalysed=(), margin_um=None):
    area = regions.union_all()
    patches = [(tissue - tumour) & area, tumour & area]
    columns = {
        "class": ["Stroma", "Tumor"],
        "id": reproducible_ids(patches, ""),
        "source": "qpmihc",
    }
    cells = model_objects("first", area)
    info = ImageInfo(
        name="one",
        case="one",
        size=(1000, 300),
        pixel_size_um=(1, 1),
        task="multiplex",
        classes=[CLASSES[0], *COMPARTMENTS],
        target="Tumor",
        compartments=Compartments(classes=["Stroma", "Tumor"], tumour="Tumor", margin_um=margin_um),
    )
    objects = concat_objects(
        [cells[cells["class"] == "A"], make_objects(patches, columns).explode()]
    )
    return ImageResult(
        info, objects, with_tissue(regions, tissue), shapely.MultiPolygon(unanalysed)
    )


def zones(labels, tallies):
    """Each zone's cells and µm²."""
    return {
        label.region_class.partition(" in ")[0]: (
            tally["block_cells",].sum(),
            round(tally["tissue_um2",][0], -2),
        )
        for label, tally in zip(labels, tallies, strict=True)
        if " in " in label.region_class
    }


class CompartmentDesk(Desk):
    def predict(self, tumour_to):
        self.folder = self.root / "results/images/one"
        write_image(
            self.folder, measure(divided(shapely.box(0, 0, tumour_to, 300), self.regions()))
        )
        self.deliver()

    def shown(self, name):
        return self.objects[is_ours(self.objects) & (self.objects["class"] == name)]

    def paint(self, name, left, right):
        self.viewer.reshape(self.shown(name)["id"].item(), shapely.box(left, 0, right, 300))

    def cells(self):
        self.collect()
        header = up_to_date(self.folder)
        return {
            name: cells
            for name, (cells, _) in zones(header.labels, read_values(self.folder, header)).items()
        }


@pytest.fixture
def desk(tmp_path, viewer):  # noqa: F811
    desk = CompartmentDesk(tmp_path, viewer)
    desk.predict(200)
    return desk


def test_an_edit_replaces_the_prediction_and_outlives_other_models(desk, viewer):  # noqa: F811
    assert desk.shown("Tumor")["object_type"].tolist() == ["annotation"]
    desk.predict(300)
    assert desk.cells() == {"Stroma": 35, "Tumor": 15} and not up_to_date(desk.folder).corrected

    desk.paint("Tumor", 0, 400)
    assert (
        desk.cells() == {"Stroma": 30, "Tumor": 20}
        and up_to_date(desk.folder).corrected["redrawn"] == 2
    )
    desk.predict(100)
    assert desk.cells() == {"Stroma": 30, "Tumor": 20}
    desk.run()  # a model with no compartments
    desk.predict(700)
    assert desk.cells() == {"Stroma": 30, "Tumor": 20} and desk.shown("Tumor").area.tolist() == [
        400 * 300
    ]

    viewer.remove([*desk.shown("Tumor")["id"], *desk.shown("Stroma")["id"]])
    assert desk.cells() == {"Stroma": 15, "Tumor": 35}


def test_what_is_erased_deleted_or_renamed_counts_as_qupath_shows_it(desk, viewer):  # noqa: F811
    desk.paint("Tumor", 0, 100)
    assert desk.cells() == {"Stroma": 40, "Tumor": 5}
    desk.paint("Stroma", 40, 1000)
    assert desk.cells() == {"Stroma": 48, "Tumor": 2}
    viewer.remove(desk.shown("Tumor")["id"])
    assert desk.cells() == {"Stroma": 48, "Tumor": 0}
    viewer.set_class(desk.shown("Stroma")["id"], "Tumor")
    assert desk.cells() == {"Stroma": 0, "Tumor": 48}


def test_a_region_added_after_an_edit_is_predicted(desk, viewer):  # noqa: F811
    viewer.remove([desk.right])
    desk.predict(200)
    desk.paint("Tumor", 0, 100)
    desk.draw(shapely.box(500, 0, 1000, 300), "Tumor")
    desk.predict(600)
    assert desk.cells() == {"Stroma": 15 + 20, "Tumor": 5 + 5}
    assert sorted(desk.shown("Tumor").bounds["minx"]) == [0, 500]
    assert len(read_image(desk.folder).objects) == 52


def test_a_cell_that_is_called_tumor_is_no_compartment(desk, viewer):  # noqa: F811
    viewer.set_class(desk.at(510), "Tumor")
    desk.predict(200)
    counted = desk.counted()
    assert counted[counted["class"] == "Tumor"].area.tolist() == [200 * 300]
    assert desk.cells() == {"Stroma": 39, "Tumor": 10} and desk.classes_at(510) == ["Tumor"]


def margin(tumour, bed=FRAME, **options):
    tallies = measure(divided(tumour, drawn("Bed", bed), margin_um=200, **options)).tallies
    return zones(tallies.header.labels, tallies.values), [
        flag.code for flag in tallies.header.flags
    ]


def test_the_margin_lies_round_the_joined_nests_and_not_along_a_cut_edge_or_round_a_speck():
    nests = shapely.union_all(
        shapely.box([0, 250, 900], [0, 0, 100], [200, 400, 940], [300, 300, 140])
    )
    found, flags = margin(nests)
    assert found["Invasive margin"] == (10, pytest.approx(200 * 300, rel=0.03))
    assert found["Tumor centre"] == (15, pytest.approx(300 * 300, rel=0.03)) and not flags


def test_a_margin_that_the_region_cuts_short_is_doubted():
    tumour, bed = shapely.box(0, 0, 400, 300), shapely.box(0, 0, 460, 300)
    assert margin(tumour, bed, unanalysed=[FRAME - bed])[1] == ["partial_margin"]
    assert "no_margin" in margin(shapely.box(0, 0, 100, 100))[1]
