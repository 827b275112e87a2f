"""A result written into a closed project, by QuPath's own code through paquo.

Only `data.qpdata` files and the list of classes change. Each is written beside the old one, read back and compared,
backed up, and then renamed into place, so that a kill at any moment leaves either the old file or the new one.
"""

import json
import os
import shutil
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic, write_text
from qpmihc.core.objects import concat_objects
from qpmihc.core.progress import say
from qpmihc.inputs.images import open_inputs
from qpmihc.qupath.cache import file_state
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.ids import among
from qpmihc.qupath.project import Entry, Project, open_project
from qpmihc.qupath.qpdata import STAND_IN_PREFIX, read_qpdata
from qpmihc.qupath_link.delivery import make_parcel, read_data
from qpmihc.qupath_link.install import SHARED
from qpmihc.qupath_link.link import entry_of
from qpmihc.qupath_link.parcel import Parcel, write_parcel
from qpmihc.qupath_link.regions import check_regions, pair_results, require_record
from qpmihc.results.folder import claim

_SET_UP = (
    'Install the extra with pip install ".[paquo]" in the qpmihc folder, and set PAQUO_QUPATH_DIR to the folder of '
    "your QuPath. Or open the project in QuPath and run the script Import results, which needs neither."
)


def write_back(results: Path, project_path: Path | None = None, bands: bool = False) -> int:
    """Returns how many images failed. If any image's regions have changed, nothing is written."""
    record = require_record(results)
    if not (project_path or str(record.source).lower().endswith(".qpproj")):
        raise InputError(
            f"{results} was not made from a QuPath project. Import its detections.geojson files instead."
        )
    project = open_project(project_path or str(record.source))
    with claim(results):
        pairs = pair_results(results, record, open_inputs(project.path))
        states = [file_state(entry_of(image).data_path) for _, image in pairs]
        for folder, image in pairs:
            check_regions(folder, image, record.settings)
        writer, failed = Writer(project), 0
        for (folder, image), state in zip(pairs, states, strict=True):
            try:
                parcel = make_parcel(folder, entry_of(image), bands)
                writer.write(entry_of(image), parcel, state)
                say(
                    f"{image.label}: {len(parcel.add):,} objects written, {len(parcel.remove):,} replaced."
                )
            except InputError as error:
                failed += 1
                say(f"Failed, and left as it was: {image.label}. {error}")
    if writer.backups.exists():
        say(f"The files as they were: {writer.backups}")
    return failed


def check_version(project: Project, running: str) -> None:
    """Nothing promises that one QuPath reads the data files of a later one, or that an earlier one loses nothing."""
    wanted, at_hand = ((text or "").split(".")[:2] for text in (project.version, running))
    if wanted != at_hand:
        raise InputError(
            f"{project.path} belongs to QuPath {project.version}, which might not read what QuPath {running} writes. "
            f"Set PAQUO_QUPATH_DIR to a QuPath {'.'.join(wanted)}, or save the project in QuPath {running} first."
        )
    if at_hand in (["0", minor] for minor in "234"):
        raise InputError(
            f"write-back needs QuPath 0.5 or later, and this is {running}. Import the GeoJSON files instead."
        )


class Writer:
    def __init__(self, project: Project) -> None:
        self._java = _start_qupath()
        check_version(project, str(self._java.qupath_version))
        self._folder = project.path.parent
        self.backups = self._folder / "qpmihc" / "backups" / f"{datetime.now():%Y-%m-%d_%H%M%S_%f}"
        # paquo's own project class saves on closing, which would stamp the project file. This one is only read.
        self._project = self._java.ProjectIO.loadProject(
            self._java.File(str(project.path)), self._java.BufferedImage
        )
        loader = self._java.JClass("groovy.lang.GroovyClassLoader")()
        self._importer = self._java.JClass(
            loader.parseClass(self._java.File(str(SHARED / "Importer.groovy")))
        )

    def write(self, entry: Entry, parcel: Parcel, state: object) -> None:
        """`state` is that of the data file before anything was read from it."""
        path = entry.data_path
        for left_by_a_kill in path.parent.glob(f".part-*-{path.name}"):
            left_by_a_kill.unlink()
        with tempfile.TemporaryDirectory(prefix="qpmihc-") as folder, atomic(path) as scratch:
            write_parcel(parcel, Path(folder))
            try:
                importer = self._importer(folder)
                self._save(importer, entry, scratch)
            except self._java.JClass("java.lang.Throwable") as error:
                _refuse_if_saved(path, state)
                raise InputError(f"QuPath says: {error.getMessage()}") from error
            _refuse_if_saved(path, state)
            _compare(entry, parcel, scratch)
            self._add_classes(importer)
            self._back_up(path)
            _refuse_if_saved(path, state)

    def _save(self, importer: Any, entry: Entry, scratch: Path) -> None:
        java = self._java
        own = next(
            own for own in self._project.getImageList() if own.getID() == str(entry.entry_id)
        )
        if entry.path:  # the project may have moved
            own.updateURIs({uri: java.File(str(entry.path)).toURI() for uri in own.getURIs()})
        image_data = own.readImageData()
        importer.apply(image_data)
        with java.JClass("java.io.FileOutputStream")(str(scratch)) as stream:
            java.PathIO.writeImageData(stream, image_data)
        with scratch.open(
            "rb+"
        ) as written:  # now, so that no wait lies between the last check and the renaming
            os.fsync(written.fileno())

    def _add_classes(self, importer: Any) -> None:
        path = self._folder / "classifiers" / "classes.json"
        with parsing(
            path,
            "a list of classes",
            "Open the project in QuPath and close it, which writes it again.",
        ):
            stored = json.loads(path.read_bytes()) if path.exists() else {"pathClasses": []}
            listed = [
                self._java.PathClass.fromString(known["name"]) for known in stored["pathClasses"]
            ]
        if missing := importer.missingClasses(listed):
            stored["pathClasses"] += [
                {"name": str(own), "color": int(own.getColor())} for own in missing
            ]
            self._back_up(path)
            write_text(path, json.dumps(stored, indent=2, ensure_ascii=False))

    def _back_up(self, path: Path) -> None:
        backup = self.backups / path.relative_to(self._folder)
        if path.exists() and not backup.exists():
            with atomic(backup) as scratch:
                shutil.copy2(path, scratch)


def _start_qupath() -> Any:
    try:
        from paquo import java
    except ModuleNotFoundError as error:
        raise InputError(f"write-back needs paquo, which is not installed. {_SET_UP}") from error
    except (ValueError, OSError, RuntimeError, TypeError, ImportError) as error:
        raise InputError(
            f"write-back needs QuPath, which paquo could not start ({error}). {_SET_UP}"
        ) from error
    java.LogManager.setError()
    return java


def _refuse_if_saved(path: Path, state: object) -> None:
    if file_state(path) != state:
        raise InputError(
            "Someone saved it in QuPath meanwhile. Close the project there, and write back again."
        )


def _compare(entry: Entry, parcel: Parcel, written: Path) -> None:
    """Every object that was to stay or to come must be there, with its class, and no other."""
    before, after = read_data(entry).objects, read_qpdata(written).objects
    expected = concat_objects([before[~among(before["id"], parcel.remove)], parcel.add])
    with_ids = expected["id"][~expected["id"].str.startswith(STAND_IN_PREFIX)]
    wanted, found = (
        objects.groupby(["object_type", "class"], dropna=False).size()
        for objects in (expected, after)
    )
    if not wanted.equals(found) or not among(with_ids, after["id"]).all():
        raise InputError(
            f"QuPath wrote {len(after):,} objects, which are not the {len(expected):,} that were due."
        )
