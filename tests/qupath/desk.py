"""A made-up image with made-up models, through the real corrections and deliveries."""

from collections import Counter
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import shapely

from qpmihc.core.classes import ObjectClass
from qpmihc.core.objects import make_objects, reproducible_ids
from qpmihc.core.regions import excluded_area, is_ours, select_regions, trim_regions
from qpmihc.qupath.ledger import find_differences, our_detections, read_ledger
from qpmihc.qupath_link import delivery
from qpmihc.results import corrections
from qpmihc.results.measure import measure
from qpmihc.results.store import ImageInfo, ImageResult, read_image, with_tissue, write_image

CLASSES = [
    ObjectClass(name="A", color="#ff0000"),
    ObjectClass(name="B", color="#00ff00"),
    ObjectClass(name="Nest", kind="areas", color="#0000ff"),
]
LEFT, RIGHT = shapely.box(0, 0, 500, 300), shapely.box(500, 0, 1000, 300)
SITES = range(10, 1000, 20)
SHIFTS = {"first": 0, "second": 1, "third": -1.5, "unlike": 0.5}


def model_class(model, x):
    """Every model finds an A at each site but the `unlike` one, which misses some and calls some B."""
    return [None, "B", "A"][x // 20 % 3] if model == "unlike" else "A"


def model_objects(model, area):
    sites, shift = [x for x in SITES if model_class(model, x)], SHIFTS[model]
    cells = shapely.buffer(shapely.points([(x + shift, 50) for x in sites]), 4, quad_segs=2)
    nests = [
        shapely.box(x + shift, 100, x + 200 + shift, 200).intersection(area) for x in (100, 600)
    ]
    shapes = np.concatenate([cells, nests])
    classes = [model_class(model, x) for x in sites] + ["Nest"] * 2
    objects = make_objects(
        shapes, {"class": classes, "id": reproducible_ids(shapes, model), "source": "qpmihc"}
    )
    return objects[objects.representative_point().within(area)].reset_index(drop=True)


def collect(viewer, folder):
    return corrections.take_in(
        folder, find_differences(viewer.data(), read_ledger(viewer.data(), None))
    )


def deliver(viewer, folder, **options):
    with patch.object(delivery, "read_data", lambda _: viewer.data()):
        viewer.apply(delivery.make_parcel(folder, SimpleNamespace(data_path=None), **options))


class Desk:
    """1 µm a pixel, in two regions. There are cells at `SITES` along y = 50, and a nest in each half."""

    def __init__(self, folder, viewer):
        self.root, self.viewer, self._numbers = folder, viewer, count(1)
        viewer.reset()
        self.left, self.right = self.draw(LEFT, "Tumor"), self.draw(RIGHT, "Tumor")

    @property
    def objects(self):
        return self.viewer.data().objects

    def draw(self, shape, name, **columns):
        own = f"{next(self._numbers):08x}" + "-0000" * 3 + "-" + "0" * 12
        self.viewer.add(
            make_objects(
                [shape], {"class": name, "object_type": "annotation", "id": own, **columns}
            )
        )
        return own

    def at(self, *xs, y=50):
        ours = our_detections(self.objects)
        return ours["id"][ours.intersects(shapely.multipoints([(x, y) for x in xs]))].tolist()

    def classes_at(self, x, y=50):
        return self.objects["class"][self.objects["id"].isin(self.at(x, y=y))].tolist()

    def regions(self):
        return trim_regions(select_regions(self.objects), (1000, 300), excluded_area(self.objects))

    def analyse(self, model="first", out="results", regions=None, objects=None, unreadable=None):
        """As `qpmihc run` does."""
        self.folder = self.root / out / "images/one"
        if self.folder.exists():
            self.collect()
        regions = self.regions() if regions is None else regions
        area = regions.union_all()
        objects = model_objects(model, area) if objects is None else objects
        info = ImageInfo(
            name="one",
            case="one",
            size=(1000, 300),
            pixel_size_um=(1, 1),
            task="multiplex",
            classes=CLASSES,
            target="Nest",
        )
        result = ImageResult(
            info,
            objects,
            with_tissue(regions, area),
            shapely.Polygon(),
            unreadable=unreadable or {},
        )
        write_image(self.folder, measure(result))
        self.collect()

    def collect(self):
        return collect(self.viewer, self.folder)

    def deliver(self, **options):
        deliver(self.viewer, self.folder, **options)
        assert self.objects["id"].is_unique

    def run(self, model="first", **options):
        self.analyse(model, **options)
        self.deliver()

    def import_by_hand(self):
        corrections.write_for_qupath(self.folder, self.counted(), read_image(self.folder).objects)
        self.viewer.import_geojson(self.folder / "detections.geojson")

    def delete_all_detections(self):
        self.viewer.remove(self.objects["id"][is_ours(self.objects)])

    def counted(self):
        self.collect()
        return corrections.corrected(self.folder, read_image(self.folder).objects)

    def table(self):
        """The numbers of A and of B; then of reclassified, deleted and added objects."""
        classes = Counter(self.counted()["class"])
        return classes["A"], classes["B"], *corrections.counts(self.folder).values()
