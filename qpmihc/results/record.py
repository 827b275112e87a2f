"""`run.json`: what was run, on what, and how each image fared."""

import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.inputs.cases import case_of
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.tma import cases_of_cores, cores_with_cases
from qpmihc.results.store import FORMAT_VERSION, Failure

RECORD = "run.json"

Status = Literal["pending", "done", "failed", "skipped", "outdated"]
"""An `outdated` image has left the input, or was analysed with another model or settings. It is in no table."""


class ImageRecord(BaseModel):
    name: str
    key: str
    """The entry's number in a project, or else the file's name."""
    folder: str = Field(pattern=r"^[^\\/:.][^\\/:]*$")
    """Its folder under `images/`, which it keeps from run to run."""
    case: str = ""
    core_cases: list[str] = []
    """The cases of its TMA cores, whose rows must name the image if it has no result."""
    status: Status = "pending"
    message: str = ""
    reused: bool = False
    """Whether an earlier run's result was still right."""
    seconds: dict[str, float] = {}
    """Time in each stage, summed over the threads or workers."""

    def note_cases(self, image: ImageInput, case_key: str | None) -> None:
        """Whose image it is, as far as that can be told before it is done."""
        with suppress(InputError):
            self.case = case_of(image, case_key)
        with suppress(InputError, OSError):
            self.core_cases = cases_of_cores(cores_with_cases(image.annotations(), image, case_key))


def _versions() -> dict[str, str]:
    libraries = ("qpmihc", "torch", "numpy", "shapely", "pandas", "openslide-python", "tifffile")
    return {"python": platform.python_version(), **{name: version(name) for name in libraries}}


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    versions: dict[str, str] = Field(default_factory=_versions)
    source: str | None = None
    """The project, or the folder of images."""
    model: str = ""
    model_hash: str = ""
    settings: Settings = Settings()
    device: str = ""
    precision: str = ""
    """What the networks computed in. It changes borderline cells, so a result never blends two."""
    started: datetime = Field(default_factory=lambda: datetime.now().astimezone())
    seconds: dict[str, float] = {}
    images: list[ImageRecord] = []

    def having(self, *statuses: Status) -> list[ImageRecord]:
        return [image for image in self.images if image.status in statuses]

    def add_missing(self, rows: Sequence[ImageRecord]) -> None:
        """List images that another result lacks. Their keys are kept apart from those of this one's own images."""
        missing = {f"missing {row.key}": row for row in rows}
        self.images = [row for row in self.images if row.key not in missing]
        self.images += [row.model_copy(update={"key": key}) for key, row in missing.items()]

    def is_made_like(self, other: "Record") -> bool:
        """Whether the two runs' images can share a table."""
        own, others = (
            (each.model_hash, each.precision, each.versions["qpmihc"]) for each in (self, other)
        )
        return own == others and self.settings.same_results(other.settings)

    @property
    def exit_status(self) -> int:
        return 1 if self.having("failed", "pending") else 0

    def failures(self) -> list[Failure]:
        """The images that the tables must list as missing."""
        return [
            Failure(
                image=image.name,
                case=image.case or image.name,
                core_cases=image.core_cases,
                reason=image.message or "The run ended before this image was finished.",
                skipped=image.status == "skipped",
            )
            for image in self.having("failed", "skipped", "pending")
        ]


def write_record(out: Path, record: Record) -> None:
    write_text(out / RECORD, record.model_dump_json(indent=2))


def read_record(out: Path) -> Record | None:
    path = out / RECORD
    if not path.exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if "qpmihc" in fields["versions"] and (found := fields["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {found}, from a newer qpmihc. Upgrade qpmihc."
            )
        return Record.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged, or is not qpmihc's. Give --out a new or empty folder."
        ) from None
