"""The conversation with `groovy/shared/Session.groovy`: requests on stdout, replies on stdin, a JSON line each."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from qpmihc.core.errors import InputError
from qpmihc.core.progress import say
from qpmihc.inputs.images import ImageInput
from qpmihc.qupath.builders import Stored
from qpmihc.qupath.project import Entry, StoredEntry, make_entry
from qpmihc.qupath_link.parcel import Parcel, write_parcel
from qpmihc.qupath_link.pixels import LiveEntry

_ATTEMPTS = 3


def entry_of(image: ImageInput) -> Entry:
    assert image.entry is not None, "every image that QuPath knows has an entry"
    return image.entry


class State(Stored):
    """How things stood in QuPath when the script started."""

    pid: int
    project: Path | None
    project_uri: str | None
    images: list[StoredEntry]
    current: int | None
    """The entry number of the script's image: 0 outside a project."""
    open: list[int]
    selected: list[str]
    gui: bool
    args: list[str]
    batch_index: int
    batch_size: int
    batch_saves: bool


class Link:
    def __init__(self, requests: IO[str], replies: IO[str], scratch: Path) -> None:
        self._requests, self._replies, self._lock = requests, replies, threading.Lock()
        self.scratch = scratch
        """A folder that QuPath removes afterwards, however Python ends."""
        self.state = State.model_validate(self.call("state"))

    def call(self, name: str, **arguments: Any) -> Any:
        with self._lock:
            print(json.dumps({"call": name, **arguments}, default=str), file=self._requests, flush=True)
            reply = json.loads(self._replies.readline())
        if "error" in reply:
            raise InputError(f"QuPath says: {reply['error']}")
        return reply["value"]

    def images(self, only_current: bool = False) -> list[ImageInput]:
        """The images with the names, metadata and pixel sizes that QuPath has now, saved or not."""
        state = self.state
        if not state.images or (only_current and state.current is None):
            raise InputError("No image is open. Open one in QuPath, and run the script again.")
        project = state.project or self.scratch / "no project"
        entries = [make_entry(stored, project, state.project_uri) for stored in state.images]
        live = [LiveEntry(**vars(entry), call=self.call, scratch=self.scratch) for entry in entries]
        names = Counter(entry.name for entry in live)
        images = [
            ImageInput(e.name, e.path, e.metadata, state.project, e, has_namesake=names[e.name] > 1) for e in live
        ]
        return [image for image in images if not only_current or entry_of(image).entry_id == state.current]

    def as_it_stands(self, image: ImageInput) -> ImageInput:
        """An open image with its unsaved objects. They are written again only if they have changed."""
        if (number := entry_of(image).entry_id) not in self.state.open:
            return image
        snapshot = self.scratch / f"{number}.qpdata"
        self.call("snapshot", entry=number, path=snapshot)
        return replace(image, entry=replace(entry_of(image), data_path=snapshot))

    def deliver(self, image: ImageInput, make: Callable[[ImageInput], Parcel]) -> Parcel:
        """Make a parcel for the image as it stands and have QuPath apply it; again, if it was edited meanwhile."""
        for _ in range(_ATTEMPTS):
            current = self.as_it_stands(image)
            saved_at = entry_of(current).data_path.stat().st_mtime_ns // 10**6 if entry_of(current).is_saved() else 0
            write_parcel(parcel := make(current), self.scratch / "parcel")
            if self.call("deliver", entry=entry_of(image).entry_id, path=self.scratch / "parcel", savedAt=saved_at):
                if entry_of(image).entry_id == self.state.current and not (self.state.gui or self.state.batch_saves):
                    say(f"QuPath will not keep these objects in {image.label} unless it is run with --save.")
                return parcel
        raise InputError(f"{image.label} kept changing during the import. Run the script again, and let it finish.")
