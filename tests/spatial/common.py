"""Results built by hand, and their tables."""

import pandas as pd
import shapely
from typer.testing import CliRunner

from qpmihc.cli import app
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.inputs.formats import write_objects
from qpmihc.results.export import export
from qpmihc.results.measure import measure
from qpmihc.results.pictures import write_pictures
from qpmihc.results.store import write_image

FRAME = shapely.box(0, 0, 1000, 1000)


def exported(out, *results, settings=None, failures=()):
    for number, result in enumerate(results):
        measured = measure(result, settings)
        write_pictures(out / "images" / str(number), measured, None)
        write_image(out / "images" / str(number), measured)
    export(out, failures)
    return out


def table(out, name, **where):
    rows = pd.read_csv(out / f"{name}.csv")
    for column, value in where.items():
        rows = rows[rows[column.rstrip("_")] == value]
    return rows


def row(out, name, **where):
    rows = table(out, name, **where)
    assert len(rows) == 1
    return rows.iloc[0]


def spatial(*arguments, status=0):
    """Run the command in this process, and return what it said. Bad input raises its InputError."""
    ended = CliRunner().invoke(app, ["spatial", *map(str, arguments)], catch_exceptions=False)
    assert ended.exit_code == status, ended.output
    return ended.output


def write_geojson(path, detections, annotations=None):
    """Each maps a class to its shapes."""
    parts = [
        make_objects(shapes, {"class": name, "object_type": kind})
        for kind, classes in (("detection", detections), ("annotation", annotations or {}))
        for name, shapes in classes.items()
    ]
    write_objects(concat_objects(parts), path)
    return path
