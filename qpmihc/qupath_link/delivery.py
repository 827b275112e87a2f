"""What must change among an image's objects in QuPath for them to show a result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from qpmihc.core.geometry import Geometry, polygons_of, union_of
from qpmihc.core.objects import (
    Objects,
    concat_objects,
    make_objects,
    measurement_names,
    reproducible_ids,
)
from qpmihc.core.regions import is_ignored, is_ours, on_plane
from qpmihc.core.units import PixelSize
from qpmihc.qupath.edits import KIND, MODEL_CLASS, as_edits, no_edits
from qpmihc.qupath.ids import among, looked_up, rows_of
from qpmihc.qupath.ledger import file_ledger, find_differences, read_ledger, users_dots
from qpmihc.qupath.parents import cores, is_area, parent_ids, places
from qpmihc.qupath.project import Entry
from qpmihc.qupath.qpdata import STAND_IN_PREFIX, ImageData, read_qpdata
from qpmihc.qupath.redrawn import REDRAWN, Sets, as_sets, bearing_sets, listed_sets
from qpmihc.qupath_link.parcel import REGION_PREFIX, Parcel
from qpmihc.results import corrections
from qpmihc.results.band_shapes import BAND_CLASS, band_objects
from qpmihc.results.distances import OUR_MEASUREMENTS
from qpmihc.results.export import region_measurements
from qpmihc.results.measure import measure
from qpmihc.results.store import ImageResult, read_image, read_regions

UNREADABLE, _UNREADABLE_COLOR = "Unreadable*", "#ff6d00"
MOST_VERTICES = 50_000
"""A nest with more is cut into pieces with no more."""


def read_data(entry: Entry) -> ImageData:
    return read_qpdata(entry.data_path) if entry.is_saved() else ImageData(make_objects(), {}, {})


def make_parcel(folder: Path, entry: Entry, bands: bool = False) -> Parcel:
    """Replace qpmihc's objects in the result's regions. The corrections stay."""
    data, result = read_data(entry), read_image(folder)
    if result.info.is_imported:
        return _Delivery(folder, result, data.objects, bands).of_measurements()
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
    old_sets = no_edits() if ledger is None else listed_sets(ledger)
    is_patch = is_area(shown, result.info.compartment_classes) & ~among(shown["id"], others["id"])
    is_redrawn = (edits[KIND] == REDRAWN).to_numpy()
    delivery = _Delivery(
        folder, result, data.objects[~among(data.objects["id"], old_sets["id"])], bands
    )
    rest = None if ledger is None else ledger.drop(index=old_sets.index)
    parcel, records = delivery.of_objects(
        shown[~is_patch], rest, edits[~is_redrawn], settled[~is_redrawn]
    )

    new_sets, stays = (
        _new_sets(result, shown[is_patch], edits),
        among(old_sets["id"], edits["id"][is_redrawn]),
    )
    outdated = data.objects["id"][among(data.objects["id"], old_sets["id"][~stays])]
    return replace(
        parcel,
        object_count=len(data.objects),
        remove=pd.concat([parcel.remove, outdated]),
        add=concat_objects([parcel.add, new_sets.annotations]),
        editable=new_sets.annotations["id"],
        ledger=file_ledger(
            pd.concat([records, old_sets[stays], new_sets.ledger], ignore_index=True), data
        ),
        stain_colors={one.name: one.stain_color for one in result.info.classes if one.stain_color},
    )


def _new_sets(result: ImageResult, patches: Objects, edits: Objects) -> Sets:
    """The model's compartments, wherever the pathologist's do not stand already."""
    info = result.info
    redrawn = bearing_sets(edits, info.compartment_classes, (info.z, info.t))
    area = union_of(result.regions.geometry.to_numpy()) - union_of(redrawn.geometry.to_numpy())
    return as_sets(patches, area, (info.z, info.t))


def shows_measurements(folder: Path, entry: Entry) -> bool:
    """Whether the annotations have the result's numbers already. No detection is read."""
    annotations = entry.annotations()
    wanted = _Delivery(folder, read_regions(folder), annotations, False).regions
    rows = rows_of(wanted["id"], annotations["id"])
    names = sorted(
        {name for own in (wanted, annotations) for name in own if name.startswith(REGION_PREFIX)}
    )
    has_numbers = pd.DataFrame(annotations).reindex(columns=names).notna().any(axis=1)
    if (rows < 0).any() or has_numbers.sum() > len(rows):  # another result may lie over this one
        return False
    now, due = (
        pd.DataFrame(own).reindex(columns=names).to_numpy(float)
        for own in (annotations.iloc[rows], wanted)
    )
    return np.allclose(now, due, rtol=1e-6, equal_nan=True)


def measurements_parcel(folder: Path, entry: Entry) -> Parcel | None:
    """The numbers of the annotations and the cells, as corrected. None if QuPath shows other objects, or none."""
    present, result = read_data(entry).objects, read_image(folder)
    result = measure(replace(result, objects=corrections.corrected(folder, result.objects)))
    counted = result.objects[
        ~is_area(result.objects, [*result.info.classes, *result.info.compartment_classes])
    ]
    if not among(counted["id"], pd.concat([present["id"], users_dots(present)["id"]])).all():
        return None
    delivery = _Delivery(folder, result, present, False)
    regions = delivery.regions[among(delivery.regions["id"], present["id"])]
    return Parcel(len(present), measure=[regions, delivery.distances()])


@dataclass(frozen=True)
class _Delivery:
    folder: Path
    result: ImageResult
    present: Objects
    with_bands: bool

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
        shown = in_pieces(
            shown.assign(parent_id=self._parents(shown)), self.result.info.pixel_size_um
        )

        stays = among(edits["id"], staying["id"])
        carried = pd.concat([edits[stays], settled[~stays]])
        carried = carried[carried[KIND] != "added"]
        records = [
            listed[(listed["object_type"] == "annotation") | among(listed["id"], staying["id"])],
            as_edits(self._records(shown), None, None),
            as_edits(remnants, None, None),
            carried.assign(parent_id=self._parents(carried).fillna(carried["parent_id"])),
        ]
        drawings = [self.regions[is_ours(self.regions)], self._bands(), self._unreadable()]
        add = concat_objects([*drawings, shown.drop(columns=MODEL_CLASS), remnants])
        parcel = Parcel(len(self.present), remove=replaced["id"], add=add, measure=[self._drawn])
        return parcel, pd.concat([no_edits(), *records], ignore_index=True)

    def of_measurements(self) -> Parcel:
        """For detections that were QuPath's to begin with."""
        old_bands = self.present[is_ours(self.present) & (self.present["class"] == BAND_CLASS)]
        measured = [self._drawn, self.distances()]
        return Parcel(
            len(self.present), remove=old_bands["id"], add=self._bands(), measure=measured
        )

    def distances(self) -> Objects:
        """Those of the result's objects that QuPath has."""
        found = self.result.objects[among(self.result.objects["id"], self.present["id"])]
        names = [name for name in measurement_names(found) if OUR_MEASUREMENTS.fullmatch(name)]
        return make_objects(found.geometry, {name: found[name] for name in ["id", *names]})

    @cached_property
    def _theirs(self) -> Objects:
        """The user's annotations, where QuPath knows them by the same ids."""
        drawn = self.present[~self.present["object_type"].isin(["detection", "cell", "tile"])]
        return drawn[~is_ours(drawn) & ~drawn["id"].str.startswith(STAND_IN_PREFIX)]

    @cached_property
    def regions(self) -> Objects:
        """With their counts. One that QuPath does not have, such as detected tissue, comes along as ours."""
        regions = self.result.regions[~self.result.regions.is_empty]
        values = region_measurements(self.folder).reindex(regions["id"]).add_prefix(REGION_PREFIX)
        new_ids = [
            reproducible_ids([shape], own)[0]
            for shape, own in zip(regions.geometry, regions["id"], strict=True)
        ]
        columns = {name: regions[name] for name in ("class", "name", "color", "z", "t")} | {
            "object_type": "annotation",
            "id": regions["id"].where(
                among(regions["id"], self._theirs["id"]), np.array(new_ids, object)
            ),
            "parent_id": regions["parent_id"].where(
                among(regions["parent_id"], self._theirs["id"])
            ),
        }
        return make_objects(regions.geometry, columns | dict(values.items()))

    @property
    def _drawn(self) -> Objects:
        return self.regions[~is_ours(self.regions)]

    @cached_property
    def _area(self) -> Geometry:
        """The regions as drawn: old objects must also leave what has since been excluded."""
        as_drawn = self._theirs.geometry[among(self._theirs["id"], self.regions["id"])]
        area = union_of(np.concatenate([self.regions.geometry, as_drawn]))
        shapely.prepare(area)
        return area

    def _bands(self) -> Objects:
        if not self.with_bands:
            return make_objects()
        bands = band_objects(self.result)
        return in_pieces(bands[~bands.is_empty], self.result.info.pixel_size_um)

    def _unreadable(self) -> Objects:
        """One annotation for each kind in each region, so that a run on another region leaves it."""
        info, parts = self.result.info, []
        for kind, shape in self.result.unreadable.items():
            pieces = make_objects(polygons_of(shape))
            for parent, own in pieces.groupby(
                self._parents(pieces.set_geometry(pieces.representative_point()))
            ):
                whole = [shapely.MultiPolygon(own.geometry.tolist())]
                about = {
                    "object_type": "annotation",
                    "class": UNREADABLE,
                    "color": _UNREADABLE_COLOR,
                }
                place = {"parent_id": parent, "z": info.z, "t": info.t}
                ids = reproducible_ids(whole, f"{kind} {info.z} {info.t}")
                parts.append(
                    make_objects(whole, about | place | {"name": kind.capitalize(), "id": ids})
                )
        return concat_objects(parts)

    def _parents(self, objects: Objects) -> pd.Series:
        return parent_ids(objects, self.regions, self.result.info.classes)

    def _replaced(self, listed: Objects) -> tuple[Objects, Objects]:
        """Our objects that go, and the parts outside the area of the nests among them."""
        info = self.result.info
        ours = on_plane(self.present[is_ours(self.present)], (info.z, info.t))
        is_nest = is_area(ours, info.classes) | among(ours["id"], listed["id"][listed.area > 0])
        # Moving a region, deleting it or making it `Ignore*` leaves the cells that came in under it.
        first_parents = looked_up(ours["id"], listed["id"], listed["parent_id"])
        lost_region = first_parents.notna() & ~among(
            first_parents, self.present["id"][~is_ignored(self.present)]
        )
        is_child = among(ours["parent_id"], self.regions["id"]) | among(
            first_parents, self.regions["id"]
        )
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


def in_pieces(objects: Objects, pixel_size: PixelSize) -> Objects:
    """Nests too intricate for QuPath to draw quickly, cut into abutting pieces.

    Only QuPath sees the pieces. Each keeps the nest's measurements, but has an area of its own.
    """
    intricate = shapely.get_num_coordinates(objects.geometry.to_numpy()) > MOST_VERTICES
    parts = [objects[~intricate]]
    for row in np.flatnonzero(intricate):
        pieces = list(_halved(objects.geometry.iloc[row]))
        copies = objects.iloc[[row] * len(pieces)].reset_index(drop=True).set_geometry(pieces)
        copies["id"] = reproducible_ids(pieces, objects["id"].iloc[row])
        whole = copies["name"].fillna(copies["class"]).fillna("Object")
        copies["name"] = whole + [
            f", part {number + 1} of {len(pieces)}" for number in range(len(pieces))
        ]
        parts.append(
            copies.assign(**{"Area µm^2": shapely.area(pieces) * pixel_size[0] * pixel_size[1]})
        )
    return concat_objects(parts)


def _halved(shape: Geometry) -> Iterator[Geometry]:
    left, top, right, bottom = shape.bounds
    if shapely.get_num_coordinates(shape) <= MOST_VERTICES or max(right - left, bottom - top) < 4:
        yield shape
        return
    x, y = round((left + right) / 2), round((top + bottom) / 2)
    wide = right - left > bottom - top
    halves = (
        [(left, top, x, bottom), (x, top, right, bottom)]
        if wide
        else [(left, top, right, y), (left, y, right, bottom)]
    )
    for half in halves:
        piece = shapely.MultiPolygon(list(polygons_of(shape.intersection(shapely.box(*half)))))
        if not piece.is_empty:
            yield from _halved(piece)
