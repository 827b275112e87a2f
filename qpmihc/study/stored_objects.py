"""The objects of one of qpmihc's own results, as corrected in QuPath, to be measured again."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.flags import parse_accepted
from qpmihc.core.objects import Objects
from qpmihc.core.regions import drawn_areas, on_plane
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.object_sources import Contents
from qpmihc.inputs.settings import Settings
from qpmihc.results import corrections
from qpmihc.results.folder import image_folder
from qpmihc.results.pictures import read_pictures
from qpmihc.results.record import ImageRecord, Record
from qpmihc.results.store import DETECTIONS, read_image, read_info, read_regions
from qpmihc.results.tallies import read_header
from qpmihc.study.choices import Choices
from qpmihc.study.fingerprint import digest, objects_digest
from qpmihc.study.measuring import Inventory, ObjectsSource
from qpmihc.study.placing import Placed


def stored_source(
    result_dir: Path, record: Record, choices: Choices, roi: Path | None
) -> ObjectsSource:
    """A result's finished images as a source. `roi` holds outlines that may serve as the target."""
    if not choices.regions.chooses_no_regions:
        raise InputError(
            f"The regions of {result_dir} are fixed. Choose others with `qpmihc run`, which reuses what it has found."
        )
    folders = sorted(image_folder(result_dir, row) for row in record.having("done"))
    if not folders:
        raise InputError(
            f"{result_dir} holds no finished image. Give its `qpmihc run` command again."
        )
    if roi and len(folders) > 1:
        raise InputError(
            f"{result_dir} holds {len(folders)} finished images, and --roi is for one."
        )
    new_key, missing = choices.regions.case_key, record.having("failed", "skipped", "pending")
    if new_key:
        missing = [_in_new_case(row, record, new_key) for row in missing]
    settings = choices.regions.model_copy(update={"case_key": new_key or record.settings.case_key})
    found = [StoredObjects(_image_of(folder, roi), folder, new_key) for folder in folders]
    if read_info(folders[0]).gates:  # so that a gate's name means what it meant in the result
        choices = replace(
            choices, spatial=choices.spatial.model_copy(update={"include_derived": True})
        )
    return ObjectsSource(found, replace(choices, regions=settings), result_dir, missing)


def _in_new_case(row: ImageRecord, record: Record, case_key: str) -> ImageRecord:
    """An image with no result has to be named in the row of its new case."""
    with suppress(InputError):
        images = open_inputs(record.source or "", entries=[row.key])
        return row.model_copy(update={"case": case_of(images[0], case_key)})
    with suppress(InputError):
        return row.model_copy(update={"case": case_of(ImageInput(row.name, None), case_key)})
    return row


@dataclass(frozen=True)
class _StoredImage(ImageInput):
    folder_name: str = ""

    @property
    def key(self) -> str:
        return self.folder_name


def _image_of(folder: Path, roi: Path | None) -> ImageInput:
    info = read_info(folder)
    return _StoredImage(info.name, None, info.metadata, roi=roi, folder_name=folder.name)


@dataclass(frozen=True)
class StoredObjects:
    image: ImageInput
    folder: Path
    case_key: str | None
    """A new rule for its case."""

    def inventory(self, keep: bool) -> Inventory:
        info, drawn = read_info(self.folder), self._drawn()
        edits = corrections.stored(self.folder)
        state = digest([info.model_dump(), objects_digest(edits), objects_digest(drawn)])
        count = pq.read_metadata(self.folder / DETECTIONS).num_rows
        return Inventory(Contents(info.classes, drawn, info.target), state, count)

    def placed(self, classes: list[ObjectClass], settings: Settings) -> Placed:
        result, header = read_image(self.folder), read_header(self.folder)
        case = case_of(self.image, self.case_key) if self.case_key else result.info.case
        accepted = parse_accepted([*result.info.accepted, *settings.accept])
        result = replace(
            result,
            info=result.info.model_copy(update={"case": case, "accepted": accepted}),
            objects=corrections.corrected(self.folder, result.objects),
        )
        if (self.folder / corrections.CORRECTIONS).exists():
            corrected = corrections.counts(self.folder)
        else:
            corrected = header.corrected if header else {}
        if settings.gates and corrected:
            corrected = corrected | {"reclassified": 0}  # the gates give every cell its class anew
        return Placed(result, self._drawn(), read_pictures(self.folder), corrected)

    def _drawn(self) -> Objects:
        """The area annotations as they are in the project now; without one, the regions stand in."""
        result = read_regions(self.folder)
        if self.image.roi:
            drawn = drawn_areas(self.image.roi_objects())
        elif entry := corrections.find_entry(result.info):
            drawn = drawn_areas(entry.annotations())
        else:
            drawn = result.regions.drop(columns="tissue")
        return on_plane(drawn, (result.info.z, result.info.t))
