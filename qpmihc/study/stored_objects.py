"""A result of qpmihc's own, measured again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from qpmihc.core.classes import ObjectClass
from qpmihc.core.errors import InputError
from qpmihc.core.objects import Objects
from qpmihc.core.progress import say
from qpmihc.core.regions import drawn_areas, on_plane
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.formats import read_objects
from qpmihc.inputs.images import ImageInput, open_inputs
from qpmihc.inputs.object_sources import Contents
from qpmihc.inputs.settings import Settings
from qpmihc.results import corrections
from qpmihc.results.export import export
from qpmihc.results.folder import claim
from qpmihc.results.pictures import read_pictures
from qpmihc.results.record import ImageRecord, Record
from qpmihc.results.store import image_folders, read_image, read_info, read_regions
from qpmihc.results.tallies import read_header
from qpmihc.study.choices import Choices
from qpmihc.study.measuring import analyse
from qpmihc.study.placing import Placed


def analyse_result(result_dir: Path, out: Path, choices: Choices, roi: Path | None = None) -> Record:
    """Measure a result's objects again, as corrected in QuPath. Into the same folder, it only renews the tables."""
    in_place = out.exists() and out.samefile(result_dir)
    if in_place and (roi or choices != Choices()):
        raise InputError(
            f"{result_dir} keeps the measurements that it was made with. Give these options another --out."
        )
    if choices.regions != Settings(case_key=choices.regions.case_key):
        raise InputError(
            f"The regions of {result_dir} are fixed. Choose others with `qpmihc run`, which reuses what it has found."
        )
    with claim(result_dir) as record:
        assert record is not None
        folders = image_folders(result_dir)
        for folder in folders if record.model else ():
            corrections.collect(folder)
        if in_place:
            export(result_dir, record.failures())
            say("The tables are up to date. For all pairs of classes and the tests, give another --out.")
            return record
        if not folders or (roi and len(folders) > 1):
            raise InputError(
                f"{result_dir} holds {len(folders)} finished images{', and --roi is for one' * bool(roi)}."
            )
        missing = record.having("failed", "skipped", "pending")
        if choices.regions.case_key and missing:
            missing = [_recased(row, record, choices.regions.case_key) for row in missing]
        regions = choices.regions if choices.regions.case_key else Settings(case_key=record.settings.case_key)
        sources = _sources(folders, roi, choices.regions.case_key)
        return analyse(sources, out, replace(choices, regions=regions), origin=result_dir, missing=missing)


def _recased(row: ImageRecord, record: Record, case_key: str) -> ImageRecord:
    """An image with no result has to be named in the row of its new case."""
    with suppress(InputError):
        images = open_inputs(record.source or "", entries=[row.key])
        return row.model_copy(update={"case": case_of(images[0], case_key)})
    with suppress(InputError):
        return row.model_copy(update={"case": case_of(ImageInput(row.name, None), case_key)})
    return row


def _sources(folders: Sequence[Path], roi: Path | None, case_key: str | None) -> list:
    infos = [read_info(folder) for folder in folders]
    return [
        ResultSource(_Keyed(info.name, None, info.metadata, roi=roi, own_key=folder.name), folder, case_key)
        for folder, info in zip(folders, infos, strict=True)
    ]


@dataclass
class ResultSource:
    image: ImageInput
    folder: Path
    case_key: str | None
    """A new rule for its case."""

    def contents(self) -> Contents:
        info = read_info(self.folder)
        return Contents(info.classes, self._drawn(), info.target)

    def placed(self, classes: list[ObjectClass], settings: Settings) -> Placed:
        result, header = read_image(self.folder), read_header(self.folder)
        case = case_of(self.image, self.case_key) if self.case_key else result.info.case
        result = replace(
            result,
            info=result.info.model_copy(update={"case": case}),
            objects=corrections.corrected(self.folder, result.objects),
        )
        edited = (self.folder / corrections.CORRECTIONS).exists()
        corrected = corrections.counts(self.folder) if edited else header.corrected if header else {}
        return Placed(result, self._drawn(), read_pictures(self.folder), corrected)

    def release(self) -> None:
        pass

    def _drawn(self) -> Objects:
        """As they are in the project now; without one, the regions stand in."""
        result = read_regions(self.folder)
        if self.image.roi:
            return on_plane(drawn_areas(read_objects(self.image.roi)), (result.info.z, result.info.t))
        entry = corrections.find_entry(result.info)
        drawn = drawn_areas(entry.annotations()) if entry else result.regions.drop(columns="tissue")
        return on_plane(drawn, (result.info.z, result.info.t))


@dataclass(frozen=True)
class _Keyed(ImageInput):
    own_key: str = ""

    @property
    def key(self) -> str:
        return self.own_key
