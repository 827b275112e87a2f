"""A model, and the folder that stores it: `model.json` and `weights.safetensors`. Nothing in it is ever run."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from qpmihc.core.errors import InputError
from qpmihc.core.files import atomic, visible_in, write_text
from qpmihc.models.card import FORMAT_VERSION, ModelCard

CARD, WEIGHTS = "model.json", "weights.safetensors"
_LOCK = ".lock"
_BUNDLED = Path(__file__).with_name("bundled")


@dataclass(frozen=True, eq=False)
class Model:
    card: ModelCard
    weights: bytes = field(repr=False)
    """Safetensors, with each key prefixed by its network's name."""

    @property
    def name(self) -> str:
        return self.card.name

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(
            self.card.model_dump_json(exclude_defaults=True).encode() + self.weights
        ).hexdigest()[:16]

    def __hash__(self) -> int:
        return int(self.hash, 16)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.hash == other.hash


class _Versioned(BaseModel):
    format_version: int


def load_model(name_or_dir: str | Path) -> Model:
    """Load a bundled model, or one that was trained.

    Parameters
    ----------
    name_or_dir : str or Path
        A name that `qpmihc models` lists, such as "cd138", or a model's folder.

    Returns
    -------
    Model
        For `detect`, `run`, `evaluate` and `train`. Its `card` holds the classes and thresholds.
    """
    bundled = {folder.name: folder for folder in _bundled_folders()}
    folder = Path(name_or_dir)
    if isinstance(name_or_dir, str) and name_or_dir.lower() in bundled:
        if (folder / CARD).is_file():
            raise InputError(
                f"{name_or_dir} is both a bundled model and a folder here. Write ./{name_or_dir} for the folder, or "
                "rename the folder to use the bundled model."
            )
        return _bundled_model(bundled[name_or_dir.lower()])
    if folder.name in (CARD, WEIGHTS):
        folder = folder.parent
    if not ((folder / CARD).is_file() and (folder / WEIGHTS).is_file()):
        raise InputError(
            f"{name_or_dir} is not a model. Give a folder with {CARD} and {WEIGHTS}, or one of: {', '.join(bundled)}."
        )
    return Model(_read_card(folder / CARD), (folder / WEIGHTS).read_bytes())


def as_model(given: str | Path | Model) -> Model:
    return given if isinstance(given, Model) else load_model(given)


def bundled_models() -> list[Model]:
    return [_bundled_model(folder) for folder in _bundled_folders()]


def save_model(model: Model, folder: Path) -> None:
    with atomic(folder / WEIGHTS) as scratch:
        scratch.write_bytes(model.weights)
    write_text(folder / CARD, model.card.model_dump_json(indent=2) + "\n")


@contextmanager
def claim_model_folder(folder: Path) -> Iterator[None]:
    """Lock a new or empty folder for one training. A folder that was made for it and stays empty is removed.

    A trained model may be the only record of how a study's numbers came about, so none is ever overwritten.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new folder.")
    is_new = not folder.exists()
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another training is writing to {folder}. Give --out another folder."
        ) from None
    try:
        if visible_in(folder):
            raise InputError(
                f"{folder} is not empty. Give --out a new folder, or delete this one first."
            )
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            if is_new:
                folder.rmdir()


def _bundled_folders() -> list[Path]:
    return sorted(card.parent for card in _BUNDLED.glob(f"*/{CARD}"))


def _bundled_model(folder: Path) -> Model:
    """A card that is `based_on` another holds only what differs, and shares its weights."""
    own = json.loads((folder / CARD).read_bytes())
    base = _BUNDLED / own.pop("based_on", folder.name)
    card = ModelCard.model_validate(json.loads((base / CARD).read_bytes()) | own)
    return Model(card, (base / WEIGHTS).read_bytes())


def _read_card(path: Path) -> ModelCard:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        if (version := _Versioned.model_validate_json(text).format_version) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, from a newer qpmihc. Upgrade qpmihc to use this model."
            )
        return ModelCard.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "its text"
        raise InputError(
            f"{path} is damaged at {place}: {fault['msg']}. Copy the model again, or train it again."
        ) from None
