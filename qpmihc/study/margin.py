"""An invasive margin round a drawn tumour, as a region like any other."""

from dataclasses import replace

import geopandas as gpd
import shapely

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag
from qpmihc.core.geometry import Geometry, Shapes, scale, union_of
from qpmihc.core.objects import Objects, concat_objects, make_objects, reproducible_ids
from qpmihc.core.regions import CASE_ID
from qpmihc.core.units import PixelSize
from qpmihc.inputs.tma import CORE, specimens
from qpmihc.results.compartments import MARGIN, WHOLLY_ANALYSED
from qpmihc.results.store import ImageResult

_SMOOTHING = 0.001
"""As a share of the margin's width."""
_LEAST_ANALYSED = 0.5


def with_margin(result: ImageResult, outlines: Shapes, name: str, width_um: float) -> ImageResult:
    """Add two regions within those analysed: a margin centred on the outlines' edge, and the centre that it leaves.

    Each case or TMA core gets them from the outlines on its own regions, and never from a neighbour's.
    """
    centre_name = f"{name} centre"
    regions = result.regions[~result.regions["class"].isin([MARGIN, centre_name])]
    groups, added, flags = specimens(regions), [], []
    pieces = shapely.get_parts(union_of(outlines))
    analysed = missed = 0.0
    for group in groups:
        own = regions.iloc[group]
        metadata = {
            key: value
            for key, value in (own["metadata"].iloc[0] or {}).items()
            if key in (CASE_ID, CORE)
        }
        cases = tuple(filter(None, [metadata.get(CASE_ID)]))
        tumour = shapely.MultiPolygon(list(pieces))
        if cases or len(groups) > 1:
            tumour = union_of(
                pieces[
                    shapely.area(shapely.intersection(pieces, union_of(own.geometry.to_numpy())))
                    > 0
                ]
            )
        if tumour.is_empty:
            flags.append(
                Flag(
                    code="no_margin",
                    message=f"No {name} is drawn, so there is no margin.",
                    cases=cases,
                )
            )
            continue
        outer, centre = _grown_and_shrunk(tumour, width_um / 2, result.info.pixel_size_um)
        added.append(_within(own, {MARGIN: outer - centre, centre_name: centre}, metadata))
        beyond = outer - tumour
        own_analysed, own_missed = (
            (union_of(own["tissue"].to_numpy()) & beyond).area,
            (result.unanalysed & beyond).area,
        )
        if own_analysed < WHOLLY_ANALYSED * (own_analysed + own_missed):
            message = _partial(name, own_analysed / (own_analysed + own_missed))
            flags.append(
                Flag(code="partial_margin", message=message, region_classes=(MARGIN,), cases=cases)
            )
        analysed, missed = analysed + own_analysed, missed + own_missed
    if analysed < _LEAST_ANALYSED * (analysed + missed):
        raise InputError(f"{result.info.name}: {_partial(name, analysed / (analysed + missed))}")
    earlier = [
        flag for flag in result.info.flags if flag.code not in ("no_margin", "partial_margin")
    ]
    info = result.info.model_copy(update={"flags": earlier + flags, "margin": (name, width_um)})
    return replace(result, info=info, regions=concat_objects([regions, *added]))


def _partial(name: str, share: float) -> str:
    return (
        f"Only {share:.0%} of the margin outside {name} lies in the regions. Draw a region that takes in the whole "
        "margin, or give --tissue or --whole-image, when the cells are found and here."
    )


def _grown_and_shrunk(
    tumour: Geometry, by_um: float, pixel_size_um: PixelSize
) -> tuple[Geometry, Geometry]:
    in_um = shapely.simplify(scale(tumour, pixel_size_um), 2 * by_um * _SMOOTHING)
    to_pixels = (1 / pixel_size_um[0], 1 / pixel_size_um[1])
    return scale(in_um.buffer(by_um, quad_segs=32), to_pixels), scale(
        in_um.buffer(-by_um, quad_segs=32), to_pixels
    )


def _within(regions: Objects, zones: dict[str, Geometry], metadata: dict[str, str]) -> Objects:
    drawn, tissue = (
        [union_of(union_of(regions[column].to_numpy()) & zone) for zone in zones.values()]
        for column in ("geometry", "tissue")
    )
    salt = "".join(metadata.values())
    columns = {
        "class": list(zones),
        "name": list(zones),
        "id": [
            reproducible_ids([shape], name + salt)[0]
            for name, shape in zip(zones, drawn, strict=True)
        ],
        "object_type": "annotation",
        "metadata": metadata or None,
        "tissue": gpd.GeoSeries(tissue),
    }
    return make_objects(drawn, columns | {axis: regions[axis].iloc[0] for axis in "zt"})
