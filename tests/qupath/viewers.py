"""An image open in QuPath, to edit and to import into: QuPath's own code where it is at hand, and a quick stand-in."""

import json
import subprocess
from pathlib import Path

from qpmihc import read_objects, write_objects
from qpmihc.core.objects import concat_objects, make_objects, measurement_names
from qpmihc.qupath.ledger import IMPORT
from qpmihc.qupath.qpdata import ImageData, read_qpdata
from qpmihc.qupath_link.install import SHARED
from qpmihc.qupath_link.parcel import write_parcel
from tests.qupath.common import GOLDEN, script_command


class StandIn:
    """Undo restores the objects and the root's metadata, and leaves the properties."""

    def reset(self):
        self.history, self.properties = [(make_objects(), {})], {}

    def data(self):
        return ImageData(*self.history[-1], self.properties)

    def _change(self, objects, root=None):
        self.history.append((objects.reset_index(drop=True), root or self.history[-1][1]))

    def add(self, objects):
        self._change(concat_objects([self.data().objects, objects]))

    def import_geojson(self, path):
        self.add(read_objects(path))

    def remove(self, ids):
        objects = self.data().objects
        objects = objects.assign(
            parent_id=objects["parent_id"].mask(objects["parent_id"].isin(ids))
        )
        self._change(objects[~objects["id"].isin(ids)])

    def set_class(self, ids, name):
        """Of two objects with one id, only the first."""
        objects = self.data().objects.copy()
        objects.loc[objects["id"].isin(ids) & ~objects["id"].duplicated(), "class"] = name
        self._change(objects)

    def reshape(self, region_id, box):
        objects = self.data().objects.copy()
        objects.loc[objects["id"] == region_id, "geometry"] = box
        self._change(
            objects.assign(parent_id=objects["parent_id"].mask(objects["parent_id"] == region_id))
        )

    def undo(self):
        self.history.pop()

    def apply(self, parcel):
        objects, ledger = self.data().objects, parcel.ledger
        assert len(objects) == parcel.object_count
        objects = objects[~objects["id"].isin(parcel.remove)].copy()
        for measured in parcel.measure:
            for name in measurement_names(measured):
                objects[name] = objects["id"].map(measured.set_index("id")[name])
        kept = {key: value for key, value in self.properties.items() if key not in ledger.outdated}
        self.properties = kept | {ledger.key: ledger.content}
        added = parcel.add.astype(dict.fromkeys(parcel.add.select_dtypes("float32"), float))
        self._change(concat_objects([objects, added]), {IMPORT: ledger.imports})


class RealQuPath:
    """QuPath's hierarchy, undo stack, GeoJSON importer and data file, driven through `viewer.groovy`."""

    def __init__(self, qupath, folder):
        self.folder = folder
        script, image = Path(__file__).with_name("viewer.groovy"), GOLDEN / "images/synthetic.tif"
        command = script_command(qupath, script, "-i", image, shared=SHARED, folder=folder)
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def close(self):
        self.process.communicate("")

    def _do(self, *words):
        print(json.dumps(words, default=str), file=self.process.stdin, flush=True)
        printed = []
        while not (line := self.process.stdout.readline()).rstrip().endswith("DONE"):
            assert line, "".join(printed)
            printed.append(line)
        self._data = read_qpdata(self.folder / "data.qpdata")

    def reset(self):
        self._do("reset")

    def data(self):
        return self._data

    def add(self, objects):
        write_objects(objects, self.folder / "drawn.geojson")
        self.import_geojson(self.folder / "drawn.geojson")

    def import_geojson(self, path):
        self._do("import", path)

    def remove(self, ids):
        self._do("remove", list(ids))

    def set_class(self, ids, name):
        self._do("classify", list(ids), name)

    def reshape(self, region_id, box):
        self._do("reshape", [region_id], box.bounds)

    def undo(self):
        self._do("undo")

    def apply(self, parcel):
        write_parcel(parcel, self.folder / "parcel")
        self._do("apply", self.folder / "parcel")
