"""The models that QuPath offers, and the one that suits an image."""

import re
from contextlib import suppress
from pathlib import Path

from qpmihc.core.errors import InputError
from qpmihc.inputs.images import ImageInput
from qpmihc.models.folder import CARD, Model, bundled_models, load_model
from qpmihc.results.folder import slug
from qpmihc.results.record import RECORD, read_record

_MARKERS = {
    "cd138": "cd[ _-]?138",
    "dab-nuclear": "ki[ _-]?67|mib[ _-]?1|p53|(?-i:ER|PR|PgR)",
    "dab-membrane": "cd[ _-]?(?:3|4|8|20|45)",
}


def offered_models(home: Path) -> dict[str, Model]:
    """The bundled models and then the project's, by the names that `find_model` takes."""
    models = {model.name: model for model in bundled_models()}
    for card in sorted(home.glob(f"models/*/{CARD}")):
        with suppress(InputError):  # its fault is told to whoever names it
            models[card.parent.name] = load_model(card.parent)
    return models


def find_model(name: str, home: Path) -> Model:
    own = home / "models" / name
    return load_model(own if name and own.is_dir() else name)


def results_of(model: Model, home: Path) -> Path:
    return home / "results" / slug(model.name)


def model_for(image: ImageInput, is_h_and_e: bool, home: Path) -> str | None:
    """The model that last analysed the image, or else the one for the only stain that its name and metadata give."""
    for path in sorted(home.glob(f"results/*/{RECORD}"), key=lambda path: -path.stat().st_mtime):
        with suppress(InputError):
            record = read_record(path.parent)
            if record and any(row.key == image.key for row in record.having("done")):
                return record.model
    text = " ".join([image.name, *image.metadata.values()])
    named = [
        model
        for model, markers in _MARKERS.items()
        for _ in {
            found.casefold()
            for found in re.findall(rf"(?<![a-z\d])(?:{markers})(?![a-z\d])", text, re.I)
        }
    ]
    if len(named) == 1:
        return named[0]
    return "nuclei" if is_h_and_e and not named else None
