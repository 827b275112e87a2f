"""Small images, annotations and projects for the tests of the whole flow."""

import json

import numpy as np
import shapely
from PIL import Image

from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.formats import write_objects


def drawn(class_name, shape, **columns):
    """One annotation. A tuple is a rectangle's bounds, and a list is a set of dots."""
    if isinstance(shape, tuple):
        shape = shapely.box(*shape)
    elif isinstance(shape, list):
        shape = shapely.MultiPoint(shape)
    return make_objects([shape], {"class": class_name, "object_type": "annotation", **columns})


def core(name, bounds, **metadata):
    return drawn(None, bounds, object_type="tma_core", name=name, metadata=metadata or None)


def annotations(*each):
    return concat_objects(each)


def save_image(path, *beside, pixels=None):
    """An image, 200 × 100 and blank unless given, with its annotations beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((100, 200, 3), 200, np.uint8) if pixels is None else pixels).save(path)
    if beside:
        write_objects(annotations(*beside), path.with_suffix(".geojson"))
    return path


def save_project(folder, *entries):
    """A project with nothing drawn. An entry is its name, its image file and its metadata."""
    images = [
        {
            "entryID": number,
            "imageName": name,
            "metadata": metadata,
            "serverBuilder": {"builderType": "uri", "providerClassName": "ImageJ", "uri": path.as_uri(), "args": []},
        }
        for number, (name, path, metadata) in enumerate(entries, 1)
    ]
    folder.mkdir(exist_ok=True)
    path = folder / "project.qpproj"
    path.write_text(
        json.dumps({"version": "0.5.1", "createTimestamp": 0, "uri": path.as_uri(), "images": images}), encoding="utf-8"
    )
    return path
