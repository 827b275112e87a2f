"""Digests that change when an image's inputs do, and cost next to nothing on a network drive."""

import hashlib
import json
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import shapely
from geopandas import GeoSeries

from qpmihc.core.objects import Objects
from qpmihc.inputs.images import ImageInput
from qpmihc.inputs.survey import Survey
from qpmihc.models.folder import Model
from qpmihc.slides.companions import companions
from qpmihc.slides.staining import Staining

VERSION = version("qpmihc")

_SAMPLES, _SAMPLE_BYTES = 8, 2**14


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def describe_inputs(
    survey: Survey, model: Model, precision: str, staining: Staining | None
) -> dict[str, str]:
    """Each thing that a model's result depends on, or a digest of it. The tile size changes no result."""
    settings, image, slide = survey.settings, survey.image, survey.slide
    automatic = None if len(survey.drawn) else (settings.whole_image, settings.tissue)
    given_pixels = image.pixels and (getattr(image.pixels, "fingerprint", None) or uuid.uuid4())
    return {
        "classes": digest([settings.cutoffs, settings.gates, settings.hot_spot_cells]),
        "compartments": digest([settings.roi_model, settings.margin_um]),
        "file": file_digest(image),
        "image": digest([given_pixels, slide.size, slide.pixel_size_um, survey.plane]),
        "model": digest([model.hash, settings.method, settings.keep_unreadable]),
        "precision": precision,
        "qpmihc version": VERSION,
        "regions": digest(
            [automatic, _shapes(survey.drawn), _shapes(survey.cores), survey.excluded.wkb_hex]
        ),
        "stains": digest(staining),
    }


def file_digest(image: ImageInput) -> str:
    """Of a slide's files' sizes and dates, a sample of its bytes, and how it is placed in the frame."""
    files = [image.path, *companions(image.path)] if image.path and image.path.is_file() else []
    stats = [(stat.st_size, int(stat.st_mtime)) for stat in map(Path.stat, files)]
    return digest([stats, files and _sample(files[0]), image.entry and image.entry.placement])


def objects_digest(objects: Objects) -> str:
    """Of every vertex, label and measurement."""
    found = hashlib.sha256(repr(list(objects.columns)).encode())
    for name, column in objects.items():
        if isinstance(column, GeoSeries):
            found.update(shapely.get_num_coordinates(column.to_numpy()).tobytes())
            found.update(shapely.get_coordinates(column.to_numpy()).tobytes())
        else:
            values = column.dropna().map(repr) if name == "metadata" else column
            found.update(pd.util.hash_pandas_object(values).to_numpy().tobytes())
    return found.hexdigest()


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
        map(
            digest,
            zip(
                outlines,
                *(objects[name] for name in ("class", "name", "id", "metadata")),
                strict=True,
            ),
        )
    )
