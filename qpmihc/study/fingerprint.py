"""Digests that change when an image's inputs do, and cost next to nothing on a network drive."""

import hashlib
import json
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

import shapely

from qpmihc.core.objects import Objects
from qpmihc.inputs.survey import Survey
from qpmihc.models.folder import Model
from qpmihc.slides.companions import companions

VERSION = version("qpmihc")

_SAMPLES, _SAMPLE_BYTES = 8, 2**14


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def describe_inputs(survey: Survey, model: Model) -> dict[str, str]:
    """A digest of each thing that a result depends on. The tile size and the device change no result."""
    settings = survey.settings
    automatic = None if len(survey.drawn) else (settings.whole_image, settings.tissue)
    return {
        "image": digest(_pixels(survey)),
        "model": digest([model.hash, settings.method]),
        "qpmihc version": VERSION,
        "regions": digest([automatic, _shapes(survey.drawn), _shapes(survey.cores), survey.excluded.wkb_hex]),
    }


def _pixels(survey: Survey) -> list[Any]:
    """A slide is known by its files' sizes and dates, a sample of its bytes, and how it is placed in the frame."""
    image, slide = survey.image, survey.slide
    if image.pixels is not None:
        stored = getattr(image.pixels, "fingerprint", None) or uuid.uuid4()
    else:
        files = [image.path, *companions(image.path)] if image.path else []
        stored = [(stat.st_size, int(stat.st_mtime)) for stat in map(Path.stat, files)]
        stored += [_sample(image.path)] if image.path else []
    return [stored, image.entry and image.entry.placement, slide.size, slide.pixel_size_um, survey.plane]


def _sample(path: Path) -> str:
    """A camera's uncompressed files all have one size, and one date if they were copied together."""
    found, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb") as file:
        for number in range(_SAMPLES):
            file.seek(size * number // _SAMPLES)
            found.update(file.read(_SAMPLE_BYTES))
    return found.hexdigest()


def _shapes(objects: Objects) -> list[Any]:
    outlines = shapely.to_wkb(objects.geometry.to_numpy(), hex=True)
    return sorted(
        map(digest, zip(outlines, *(objects[name] for name in ("class", "name", "id", "metadata")), strict=True))
    )
