"""Small images, annotations and projects for the tests of the whole flow."""

import json

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from qpmihc.core.geometry import centroids
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.inputs.formats import read_objects, write_objects
from tests.inference.fakes import paint_cell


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


def file_builder(path, *args):
    return {
        "builderType": "uri",
        "providerClassName": "OpenslideServerBuilder",
        "uri": path.as_uri(),
        "args": args,
    }


def save_project(folder, *entries):
    """A project with nothing drawn. An entry is its name, its image file or builder, and its metadata."""
    images = [
        {
            "entryID": number,
            "imageName": name,
            "metadata": metadata,
            "serverBuilder": image if isinstance(image, dict) else file_builder(image),
        }
        for number, (name, image, metadata) in enumerate(entries, 1)
    ]
    folder.mkdir(exist_ok=True)
    path = folder / "project.qpproj"
    path.write_text(
        json.dumps(
            {"version": "0.5.1", "createTimestamp": 0, "uri": path.as_uri(), "images": images}
        ),
        encoding="utf-8",
    )
    return path


def painted(*cells, size=(200, 100), nest=(5, 5, 35, 35)):
    """Pale tissue with a red cell at each (x, y), and a blue nest."""
    pixels = np.full((*size[::-1], 3), (215, 235, 215), np.uint8)
    pixels[np.ix_(np.arange(size[1]) % 12 < 4, np.arange(size[0]) % 12 < 4)] = 140, 170, 140
    for x, y in cells:
        paint_cell(pixels, x, y)
    if nest:
        pixels[nest[1] : nest[3], nest[0] : nest[2]] = (
            60,
            60,
            200,
        )  # a vivid bar would be a scale bar
    return pixels


def long_slide(path, chunks=3):
    """A strip that spans several chunks, with a cell on each seam and a nest along it all."""
    width = 2048 * chunks - 100
    return save_image(
        path,
        pixels=painted(
            *((x, 60) for x in range(256, width, 256)), size=(width, 100), nest=(9, 9, width, 30)
        ),
    )


def cells_in(folder):
    objects = read_objects(folder / "detections.parquet")
    return centroids(objects.geometry[objects["class"] == "Red"])


def statuses(out):
    return {
        image["name"]: image["status"]
        for image in json.loads((out / "run.json").read_bytes())["images"]
    }


def tables(out):
    return {path.name: path.read_bytes() for path in out.glob("*.csv")}


def table(out, name):
    return pd.read_csv(out / f"{name}.csv")


def red_counts(out):
    """Each case's red cells, whatever its one class of region, and -1 where nothing could be counted."""
    return list(table(out, "cases").filter(regex="_Red_count$").iloc[:, 0].fillna(-1))
