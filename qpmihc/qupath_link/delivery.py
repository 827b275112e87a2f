"""What must change among an image's objects in QuPath for them to show a result."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.geometry import Geometry, polygons_of, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects, measurement_names, reproducible_ids
from qpmihc.core.regions import is_ignored, is_ours, on_plane
from qpmihc.qupath.edits import KIND, MODEL_CLASS, as_edits, cores, no_edits
from qpmihc.qupath.ids import among, looked_up
from qpmihc.qupath.ledger import file_ledger, find_differences, read_ledger, users_dots
from qpmihc.qupath.parents import is_area, parent_ids, places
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

UNREADABLE, _UNREADABLE_COLOR = "Unreadable*", "#ff6d00"


def read_data(entry: Entry) -> ImageData:
    return read_qpdata(entry.data_path) if entry.is_saved() else ImageData(make_objects(), {}, {})


def make_parcel(folder: Path, entry: Entry, bands: bool = False, selected: Collection[str] = ()) -> Parcel:
    """Replace qpmihc's objects in the result's regions, or in the `selected` ones. The corrections stay."""
    data, result = read_data(entry), read_image(folder)
    if result.info.is_imported:
        return _Delivery(folder, result, data.objects, bands, selected).of_measurements()
    ledger = read_ledger(data, entry.data_path)
    corrections.take_in(folder, find_differences(data, ledger))
    found, edits, others = result.objects, corrections.stored(folder), make_objects()
    settled = edits
    if len(edits):
        corrected = corrections.lay_over(folder, found)
        result = measure(replace(result, objects=corrected.objects))
        others, settled = corrected.of_other_classes, corrected.settled
    shown = concat_objects([result.objects, others])
    shown[MODEL_CLASS] = looked_up(shown["id"], found["id"], found["class"])
    parcel, records = _Delivery(folder, result, data.objects, bands, selected).of_objects(shown, ledger, edits, settled)
    return replace(parcel, ledger=file_ledger(records, data))


@dataclass(frozen=True)
class _Delivery:
    folder: Path
    result: ImageResult
    present: Objects
    with_bands: bool
    selected: Collection[str]

    def of_objects(
        self, shown: Objects, ledger: Objects | None, edits: Objects, settled: Objects
    ) -> tuple[Parcel, Objects]:
        """The parcel and its ledger. `settled` has the `edits` as they fell on the objects to be `shown`."""
        dots = users_dots(self.present[self.present["object_type"] == "annotation"])
        if ledger is None:
            ledger = as_edits(dots[~among(dots["id"], edits["id"])], None, None)
        listed = ledger[ledger[KIND].isna()]
        replaced, remnants = self._replaced(listed)
        staying = self.present.drop(index=replaced.index)
        shown = shown[~among(shown["id"], pd.concat([staying["id"], dots["id"]]))]
        shown = in_pieces(shown.assign(parent_id=self._parents(shown)), self.result.info.pixel_size_um)
        shown = shown[shown["parent_id"].notna()] if self.selected else shown

        stays = among(edits["id"], staying["id"])
        carried = pd.concat([edits[stays], settled[~stays]])
        carried = carried[carried[KIND] != "added"]
        records = [
            listed[(listed["object_type"] == "annotation") | among(listed["id"], staying["id"])],
            as_edits(self._records(shown), None, None),
            as_edits(remnants, None, None),
            carried.assign(parent_id=self._parents(carried).fillna(carried["parent_id"])),
        ]
        drawings = [self._regions[is_ours(self._regions)], self._bands(), self._unreadable()]
        add = concat_objects([*drawings, shown.drop(columns=MODEL_CLASS), remnants])
        parcel = Parcel(len(self.present), replaced["id"], add, [self._drawn])
        return parcel, pd.concat([no_edits(), *records], ignore_index=True)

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

    def _unreadable(self) -> Objects:
        """One annotation for each kind in each region, so that a run on another region leaves it."""
        info, parts = self.result.info, []
        for kind, shape in self.result.unreadable.items():
            pieces = make_objects(polygons_of(shape))
            for parent, own in pieces.groupby(self._parents(pieces.set_geometry(pieces.representative_point()))):
                whole = [shapely.MultiPolygon(own.geometry.tolist())]
                about = {"object_type": "annotation", "class": UNREADABLE, "color": _UNREADABLE_COLOR}
                place = {"parent_id": parent, "z": info.z, "t": info.t}
                ids = reproducible_ids(whole, f"{kind} {info.z} {info.t}")
                parts.append(make_objects(whole, about | place | {"name": kind.capitalize(), "id": ids}))
        return concat_objects(parts)

    def _parents(self, objects: Objects) -> pd.Series:
        return parent_ids(objects, self._regions, self.result.info.classes)

    def _replaced(self, listed: Objects) -> tuple[Objects, Objects]:
        """Our objects that go, and the parts outside the area of the nests among them."""
        info = self.result.info
        ours = on_plane(self.present[is_ours(self.present)], (info.z, info.t))
        is_nest = is_area(ours, info.classes) | among(ours["id"], listed["id"][listed.area > 0])
        # Moving a region, deleting it or making it `Ignore*` leaves the cells that came in under it.
        first_parents = looked_up(ours["id"], listed["id"], listed["parent_id"])
        lost_region = first_parents.notna() & ~among(first_parents, self.present["id"][~is_ignored(self.present)])
        is_child = among(ours["parent_id"], self._regions["id"]) | among(first_parents, self._regions["id"])
        is_child |= lost_region.to_numpy()
        inside = is_child | shapely.intersects(
            self._area, places(ours, is_nest | (ours["object_type"] == "annotation"))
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

    def _records(self, shown: Objects) -> Objects:
        """A cell is known again by its centre, and a nest by its outline."""
        classes = self.result.info.classes
        is_nest = is_area(shown, classes) | is_area(shown, classes, MODEL_CLASS)
        known_by = np.where(is_nest, shown.geometry.to_numpy(), shapely.centroid(cores(shown)))
        columns = {name: shown[name] for name in ("id", "parent_id", "z", "t")}
        return make_objects(known_by, {"class": shown[MODEL_CLASS], **columns})
