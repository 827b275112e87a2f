"""An invasive margin round a drawn tumour, as a region like any other."""

from dataclasses import replace

import geopandas as gpd
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry, Shapes, scale, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects, reproducible_ids
from qpmihc.core.regions import CASE_ID
from qpmihc.results.store import ImageResult

MARGIN = "Invasive margin"

_SMOOTHING = 0.001
"""As a share of the margin's width."""
_LEAST_ANALYSED, _WHOLLY_ANALYSED = 0.5, 0.9


def with_margin(result: ImageResult, outlines: Shapes, name: str, width_um: float) -> ImageResult:
    """Add two regions within those analysed: a margin centred on the outlines' edge, and the centre that it leaves."""
    if not len(outlines):
        return _flagged(result, Flag(code="no_margin", message=f"No {name} is drawn on it, so it has no margin."))
    x_um, y_um = result.info.pixel_size_um
    tumour = shapely.simplify(scale(union_of(outlines), (x_um, y_um)), width_um * _SMOOTHING)
    outer, centre = (scale(tumour.buffer(side * width_um / 2, quad_segs=32), (1 / x_um, 1 / y_um)) for side in (1, -1))
    zones = {MARGIN: outer - centre, f"{name} centre": centre}
    regions = result.regions[~result.regions["class"].isin(list(zones))]
    cases = [(metadata or {}).get(CASE_ID, "") for metadata in regions["metadata"]]
    added = [_within(own, zones, str(case)) for case, own in regions.groupby(cases)]
    result = replace(result, regions=concat_objects([regions, *added]))

    beyond = outer - union_of(outlines)
    analysed, missed = (union_of(regions["tissue"].to_numpy()) & beyond).area, (result.unanalysed & beyond).area
    if analysed >= _WHOLLY_ANALYSED * (analysed + missed):
        return result
    message = (
        f"Only {analysed / (analysed + missed):.0%} of the margin outside {name} lies in the regions. Draw a region "
        "that takes in the whole margin, or give --tissue or --whole-image, when the cells are found and here."
    )
    if analysed < _LEAST_ANALYSED * (analysed + missed):
        raise InputError(f"{result.info.name}: {message}")
    return _flagged(result, Flag(code="partial_margin", message=message))


def _within(regions: Objects, zones: dict[str, Geometry], case: str) -> Objects:
    drawn, tissue = (
        [union_of(union_of(regions[column].to_numpy()) & zone) for zone in zones.values()]
        for column in ("geometry", "tissue")
    )
    columns = {
        "class": list(zones),
        "name": list(zones),
        "id": [reproducible_ids([shape], name + case)[0] for name, shape in zip(zones, drawn, strict=True)],
        "object_type": "annotation",
        "metadata": {CASE_ID: case} if case else None,
        "tissue": gpd.GeoSeries(tissue),
    }
    return make_objects(drawn, columns | {axis: regions[axis].iloc[0] for axis in "zt"})


def _flagged(result: ImageResult, flag: Flag) -> ImageResult:
    return replace(result, info=result.info.model_copy(update={"flags": [*result.info.flags, flag]}))
