"""What must change among an image's objects in QuPath for them to show a result."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from qpmihc.core.geometry import Geometry, Shapes, centroids, union_of
from qpmihc.core.objects import TEXT, Objects, concat_objects, make_objects, measurement_names, reproducible_ids
from qpmihc.core.regions import is_ours, on_plane
from qpmihc.qupath.edits import as_model_classes
from qpmihc.qupath.ledger import IMPORT, KIND, MODEL_CLASS, among, find_edits, read_ledger, rows_of, users_dots
from qpmihc.qupath.project import Entry
from qpmihc.qupath.qpdata import STAND_IN_PREFIX, ImageData, read_qpdata
from qpmihc.qupath_link.nests import in_pieces
from qpmihc.qupath_link.parcel import REGION_PREFIX, Parcel
from qpmihc.results import corrections
from qpmihc.results.band_shapes import BAND_CLASS, band_objects
from qpmihc.results.distances import OUR_MEASUREMENTS
from qpmihc.results.export import region_measurements
from qpmihc.results.measure import measure
from qpmihc.results.store import ImageResult, read_image


def read_data(entry: Entry) -> ImageData:
    return read_qpdata(entry.data_path) if entry.is_saved() else ImageData(make_objects(), {}, {})


def make_parcel(folder: Path, entry: Entry, bands: bool = False, selected: Collection[str] = ()) -> Parcel:
    """Replace qpmihc's objects in the result's regions, or in the `selected` ones. The corrections stay."""
    data, result = read_data(entry), read_image(folder)
    if result.info.is_imported:
        return _Delivery(folder, result, data.objects, bands, selected).of_measurements()
    ledger = read_ledger(data, entry.data_path)
    if IMPORT in data.properties:
        corrections.store(folder, edits := find_edits(data, ledger))
    else:
        corrections.collect(folder, entry)
        edits, ledger = corrections.stored(folder), users_dots(data.objects)
    if (folder / corrections.CORRECTIONS).exists():
        result = measure(replace(result, objects=corrections.corrected(folder, result.objects)))
    return _Delivery(folder, result, data.objects, bands, selected).of_objects(ledger, edits)


@dataclass(frozen=True)
class _Delivery:
    folder: Path
    result: ImageResult
    present: Objects
    with_bands: bool
    selected: Collection[str]

    def of_objects(self, ledger: Objects, edits: Objects) -> Parcel:
        replaced, remnants = self._replaced(ledger, edits)
        staying = self.present.drop(index=replaced.index)
        found = self.result.objects
        there_already = pd.concat([staying["id"], edits["id"][edits[KIND] == "added"]])
        found = found[~among(found["id"], there_already)]
        found = in_pieces(found.assign(parent_id=self._parents(found)), self.result.info.pixel_size_um)
        found = found[found["parent_id"].notna()] if self.selected else found
        deleted = edits[edits[KIND] == "deleted"].drop(columns=[KIND, MODEL_CLASS])
        records = [
            ledger[(ledger["object_type"] == "annotation") | among(ledger["id"], staying["id"])],
            self._records(found, edits),
            remnants,
            deleted.assign(parent_id=self._parents(deleted).fillna(deleted["parent_id"])),
        ]
        add = concat_objects([self._regions[is_ours(self._regions)], self._bands(), found, remnants])
        return Parcel(len(self.present), replaced["id"], add, [self._drawn], concat_objects(records))

    def of_measurements(self) -> Parcel:
        """For detections that were QuPath's to begin with."""
        found = self.result.objects[among(self.result.objects["id"], self.present["id"])]
        names = [name for name in measurement_names(found) if OUR_MEASUREMENTS.fullmatch(name)]
        measured = make_objects(found.geometry, {name: found[name] for name in ["id", *names]})
        old_bands = self.present[is_ours(self.present) & (self.present["class"] == BAND_CLASS)]
        return Parcel(len(self.present), old_bands["id"], self._bands(), [self._drawn, measured])

    @cached_property
    def _theirs(self) -> Objects:
        """The user's annotations, where QuPath knows them by the same ids."""
        drawn = self.present[~self.present["object_type"].isin(["detection", "cell", "tile"])]
        return drawn[~is_ours(drawn) & ~drawn["id"].str.startswith(STAND_IN_PREFIX)]

    @cached_property
    def _regions(self) -> Objects:
        """With their counts. One that QuPath does not have, such as detected tissue, comes along as ours."""
        regions = self.result.regions[~self.result.regions.is_empty]
        if self.selected:
            chosen = regions["id"].mask(is_ours(regions), regions["parent_id"]).isin(self.selected)
            regions = regions[chosen | regions.covered_by(union_of(regions.geometry[chosen].to_numpy()))]
        values = region_measurements(self.folder).reindex(regions["id"]).add_prefix(REGION_PREFIX)
        new_ids = [
            reproducible_ids([shape], own)[0] for shape, own in zip(regions.geometry, regions["id"], strict=True)
        ]
        columns = {name: regions[name] for name in ("class", "name", "color", "z", "t")} | {
            "object_type": "annotation",
            "id": regions["id"].where(among(regions["id"], self._theirs["id"]), np.array(new_ids, object)),
            "parent_id": regions["parent_id"].where(among(regions["parent_id"], self._theirs["id"])),
        }
        return make_objects(regions.geometry, columns | dict(values.items()))

    @property
    def _drawn(self) -> Objects:
        return self._regions[~is_ours(self._regions)]

    @cached_property
    def _area(self) -> Geometry:
        """The regions as drawn: old objects must also leave what has since been excluded."""
        as_drawn = self._theirs.geometry[among(self._theirs["id"], self._regions["id"])]
        area = union_of(np.concatenate([self._regions.geometry, as_drawn]))
        shapely.prepare(area)
        return area

    def _bands(self) -> Objects:
        if not self.with_bands:
            return make_objects()
        bands = band_objects(self.result)
        if self.selected and len(bands):
            bands = bands.set_geometry([union_of(shape) for shape in bands.intersection(self._area)])
            bands = bands.assign(id=reproducible_ids(bands.geometry, "band"))
        return in_pieces(bands[~bands.is_empty], self.result.info.pixel_size_um)

    def _is_area(self, objects: Objects) -> NDArray[np.bool_]:
        return objects["class"].isin([one.name for one in self.result.info.classes if one.kind == "areas"]).to_numpy()

    def _parents(self, objects: Objects) -> pd.Series:
        """The smallest region that holds each object."""
        regions = self._regions.iloc[np.argsort(-self._regions.area.to_numpy(), kind="stable")]
        x, y = centroids(_places(objects, self._is_area(objects))).T
        rows = np.full(len(objects), -1)
        for row, shape in enumerate(regions.geometry):
            left, top, right, bottom = shape.bounds
            near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
            rows[near[shapely.intersects_xy(shape, x[near], y[near])]] = row
        return pd.Series(regions["id"].array.take(rows, allow_fill=True), objects.index, TEXT)

    def _replaced(self, ledger: Objects, edits: Objects) -> tuple[Objects, Objects]:
        """Our objects that go, and the parts outside the area of the nests among them."""
        info = self.result.info
        own_class = edits[(edits[KIND] == "reclassified") & as_model_classes(edits, info.classes)["class"].isna()]
        ours = on_plane(self.present[is_ours(self.present)], (info.z, info.t))
        ours = ours[~among(ours["id"], own_class["id"])]
        is_nest = self._is_area(ours) | among(ours["id"], ledger["id"][ledger.area > 0])
        is_child = among(ours["parent_id"], self._regions["id"])
        inside = is_child | shapely.intersects(
            self._area, _places(ours, is_nest | (ours["object_type"] == "annotation"))
        )
        is_band = (ours["class"] == BAND_CLASS).to_numpy()
        inside[is_band] = shapely.intersects(self._area, ours.geometry.to_numpy()[is_band])
        nests = ours[is_nest & ~is_child]
        nests = nests[shapely.area(shapely.intersection(self._area, nests.geometry.to_numpy())) > 1]
        rest = [union_of(shape.difference(self._area)) for shape in nests.geometry]
        columns = {name: nests[name] for name in ("class", "color", "id", "z", "t")}
        parents = nests["parent_id"].mask(among(nests["parent_id"], ours["id"][inside]))
        remnants = make_objects(rest, columns | {"parent_id": parents})
        remnants = remnants.assign(id=reproducible_ids(rest, "remnant"))
        return ours[inside | ours.index.isin(nests.index)], remnants[remnants.area > 1]

    def _records(self, found: Objects, edits: Objects) -> Objects:
        """A cell is known again by its centre and a nest by its outline. A reclassified one keeps its first class."""
        shapes, rows = found.geometry.to_numpy(), rows_of(found["id"], edits["id"])
        first_classes = pd.Series(edits[MODEL_CLASS].array.take(rows, allow_fill=True), found.index)
        columns = {name: found[name] for name in ("id", "parent_id", "z", "t")}
        known_by = np.where(self._is_area(found), shapes, shapely.centroid(shapes))
        return make_objects(known_by, {"class": first_classes.fillna(found["class"]), **columns})


def _places(objects: Objects, is_area: NDArray[np.bool_]) -> Shapes:
    """A cell belongs where its centroid is. A nest's centroid may lie outside it, and outside its region."""
    points = shapely.centroid(objects.geometry.to_numpy())
    points[is_area] = shapely.point_on_surface(objects.geometry.to_numpy()[is_area])
    return points
