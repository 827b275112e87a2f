"""The conversation with `groovy/shared/Session.groovy`, a JSON line at a time.

QuPath orders an action. Python then makes calls, which QuPath answers, and ends with `done`.
"""

import io
import json
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.inputs.images import ImageInput
from qpmihc.qupath.builders import Stored
from qpmihc.qupath.project import Entry, StoredEntry, make_entry
from qpmihc.qupath_link.outcome import Outcome
from qpmihc.qupath_link.parcel import Parcel, write_parcel
from qpmihc.qupath_link.pixels import LiveEntry
from qpmihc.qupath_link.wording import in_qupaths_words

_ATTEMPTS = 3


def entry_of(image: ImageInput) -> Entry:
    assert image.entry is not None, "every image that QuPath knows has an entry"
    return image.entry


class State(Stored):
    """How things stood in QuPath when the script started."""

    project: Path | None
    project_uri: str | None
    images: list[StoredEntry]
    current: int | None
    """The entry number of the script's image: 0 outside a project."""
    open: list[int]
    selected: list[str]
    view: tuple[float, float, float, float, int, int] | None
    """What the viewer shows: left, top, right, bottom, z and t."""
    image_type: str | None
    gui: bool
    args: list[str]
    batch_index: int
    batch_size: int
    batch_saves: bool

    @property
    def is_last(self) -> bool:
        """Whether no image of a batch follows."""
        return self.batch_index >= self.batch_size - 1


@dataclass
class Batch:
    """What the images of one "Run for project" share."""

    answers: dict[str, str] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)


class Pipes(io.TextIOBase):
    """Also stands in for stderr, so that each message reaches QuPath in its turn and in its words."""

    def __init__(self, to_qupath: IO[str], from_qupath: IO[str]) -> None:
        self._to, self._from = to_qupath, from_qupath
        self._writing, self._calling = threading.RLock(), threading.Lock()
        self._unsaid, self.has_window = "", False

    def send(self, name: str, **arguments: Any) -> None:
        with self._writing:
            print(json.dumps({"call": name, **arguments}, default=str), file=self._to, flush=True)

    def receive(self) -> Any:
        """None once QuPath has closed the pipe."""
        return json.loads(self._from.readline() or "null")

    def call(self, name: str, **arguments: Any) -> Any:
        with self._calling:
            self.send(name, **arguments)
            reply = self.receive()
        if "error" in reply:
            raise InputError(f"QuPath says: {reply['error']}")
        return reply["value"]

    def write(self, text: str) -> int:
        with self._writing:
            *lines, self._unsaid = (self._unsaid + text).split("\n")
            for line in lines:
                self.send("say", text=in_qupaths_words(line, self.has_window))
        return len(text)


class Link:
    """One action's view of QuPath."""

    def __init__(self, pipes: Pipes, scratch: Path) -> None:
        self.call, self.batch = pipes.call, Batch()
        self.scratch = scratch
        """A folder that QuPath removes afterwards, however Python ends."""
        self.state = State.model_validate(self.call("state"))

    @cached_property
    def home(self) -> Path:
        """Where the results and models go: in the project's folder, or beside an image that is in no project."""
        if self.state.project:
            return self.state.project.parent / "qpmihc"
        if (path := self.images()[0].path) is None:
            raise InputError(
                "This image is not a file, so its results need a project. Create one, and add the image."
            )
        return path.with_name(f"{path.name}-qpmihc")

    def is_current(self, image: ImageInput) -> bool:
        return entry_of(image).entry_id == self.state.current

    def in_scope(self, scope: str) -> list[ImageInput]:
        """The project's images, or for any other scope the current one, as they stand."""
        return [self.as_it_stands(image) for image in self.images(only_current=scope != "project")]

    def images(self, only_current: bool = False) -> list[ImageInput]:
        """The images with the names, metadata and pixel sizes that QuPath has now, saved or not."""
        state = self.state
        if not state.images or (only_current and state.current is None):
            raise InputError("No image is open. Open one in QuPath, and try again.")
        project = state.project or self.scratch / "no project"
        entries = [make_entry(stored, project, state.project_uri) for stored in state.images]
        live = [LiveEntry(**vars(entry), call=self.call, scratch=self.scratch) for entry in entries]
        names = Counter(entry.name for entry in live)
        images = [
            ImageInput(e.name, e.path, e.metadata, state.project, e, has_namesake=names[e.name] > 1)
            for e in live
        ]
        return [image for image in images if not only_current or self.is_current(image)]

    def as_it_stands(self, image: ImageInput) -> ImageInput:
        """An open image with its unsaved objects. They are written again only if they have changed."""
        if (number := entry_of(image).entry_id) not in self.state.open:
            return image
        snapshot = self.scratch / f"{number}.qpdata"
        self.call("snapshot", entry=number, path=snapshot)
        return replace(image, entry=replace(entry_of(image), data_path=snapshot))

    def deliver(
        self, image: ImageInput, make: Callable[[ImageInput], Parcel | None]
    ) -> Parcel | None:
        """Make a parcel for the image as it stands and have QuPath apply it; again, if it was edited meanwhile."""
        for _ in range(_ATTEMPTS):
            current = self.as_it_stands(image)
            entry, folder = entry_of(current), self.scratch / "parcel"
            saved_at = entry.data_path.stat().st_mtime_ns // 10**6 if entry.is_saved() else 0
            if (parcel := make(current)) is None:
                return None
            write_parcel(parcel, folder)
            if self.call("deliver", entry=entry.entry_id, path=folder, savedAt=saved_at):
                if self.is_current(image) and not (self.state.gui or self.state.batch_saves):
                    say(
                        f"QuPath will not keep these objects in {image.label} unless it is run with --save."
                    )
                return parcel
        raise InputError(
            f"{image.label} kept changing during the import. Try again, and let it finish."
        )
