"""What an image's objects and regions give reason to doubt. `core.flags` says what each doubt withholds."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.flags import Flag
from qpmihc.core.geometry import centroids, union_of
from qpmihc.core.regions import TISSUE, UNCLASSIFIED
from qpmihc.inputs.occupied_area import occupied_area
from qpmihc.results.arrangement import ArrangedRegion, Arrangement
from qpmihc.spatial.fragments import Fragments, count_cores
from qpmihc.spatial.merging import merged

POSITIVE = "Positive"
FEWEST_CELLS = 100

_AUTOMATIC_NAMES = {"Detected tissue", "Whole image"}
_WHOLE = 0.9
"""A region that covers this much of its image takes in whatever lies on it."""
_FEWEST_CORES = 4
_SPARSE_PER_MM2, _LEAST_FILLED = 1000, 0.7
_SCARCE_SHARE, _NEGLIGIBLE_SHARE = 0.005, 0.0005
_SPECKS_SHOWN = 3
_SPECK_UM2 = 250.0
"""About two tumour cells."""


class _Unlike(NamedTuple):
    """How far a part's share must be from the rest's."""

    difference: float
    odds_ratio: float


class _OddPart(NamedTuple):
    fragment: int
    """The largest of the part's fragments, from 0."""
    share: float
    rest: float
    whole: float


_CONTROL_ADVICE = "It lies well apart, as an on-slide control does. Draw Ignore* round a control, or draw the region."
_FRAGMENT_ADVICE = "If either is not the patient's, draw an Ignore* annotation round it."
_UNLIKE_IN_A_SCORE = _Unlike(0.05, 2.0)
_UNLIKE_IN_A_PANEL = _Unlike(0.2, 4.0)
"""One of a panel's many classes nearly always differs a little between two cores of a biopsy."""
_LEAST_EFFECT = 0.005
"""How far a part must move the whole's share to matter."""


def featured_class(names: list[str]) -> str:
    """The class whose share a model is for."""
    return next((name for name in names if POSITIVE.casefold() in name.casefold()), names[0])


def is_automatic(arranged: Arrangement, region: ArrangedRegion) -> bool:
    """Whether the region is all the tissue of an image, so that nobody has chosen what is in it."""
    width, height = arranged.result.info.size
    is_undrawn = region.label.region_class == TISSUE and region.names <= _AUTOMATIC_NAMES
    return not region.label.case and (
        is_undrawn or shapely.area(region.drawn).sum() >= _WHOLE * width * height
    )


def of_image(whole: Arrangement) -> list[Flag]:
    return [*_unknown_classes(whole), *_undivided_array(whole), *_unknown_area(whole)]


def _unknown_classes(whole: Arrangement) -> Iterator[Flag]:
    """A correction may give an object a class that is not measured: on purpose, or as a slip for one that is."""
    others = whole.result.objects["class"][~(whole.is_cell | whole.is_area)].fillna(UNCLASSIFIED)
    if whole.result.info.is_imported or not len(others):
        return
    counts = others[~others.str.endswith("*")].value_counts().to_dict()
    own = {_bare(one.name): one.name for one in whole.result.info.classes}
    for name in list(counts):
        if meant := next(
            (own[_bare(part)] for part in name.split(":") if _bare(part) in own), None
        ):
            yield Flag(
                code="misnamed_class",
                message=f"{counts.pop(name)} objects have the class {name}, and so are not counted as {meant}. "
                f"If that is what they are, give them the class {meant} in QuPath.",
            )
    if counts:
        listed = ", ".join(f"{count} {name}" for name, count in counts.items())
        yield Flag(
            code="other_classes",
            message=f"Objects of a class that the model lacks are not counted: {listed}.",
        )


def _bare(class_name: str) -> str:
    """`CD8+ cells` and `cd8` are alike."""
    return re.sub(r"(only|cells?)$", "", re.sub(r"[\s_+]", "", class_name.casefold()))


def _has_flag(whole: Arrangement, code: str) -> bool:
    return any(flag.code == code for flag in whole.result.info.flags)


def _undivided_array(whole: Arrangement) -> Iterator[Flag]:
    """A TMA that was never dearrayed would pass for one patient."""
    pools = [pool.tissue for pool in whole.pools if not pool.label.case]
    if not pools:
        return
    tissue = (
        whole.tissue_of(whole.pools[0])
        if len(whole.pools) == 1
        else whole.outline(merged(np.concatenate(pools)))
    )
    if not len(tissue.vertices):
        return
    other_tissue = whole.outline(
        union_of([]) if _has_flag(whole, "estimated_area") else whole.result.unanalysed
    )
    if (cores := count_cores(tissue, other_tissue)) >= _FEWEST_CORES:
        yield Flag(
            code="possible_tma",
            message=f"The tissue lies in {cores} round pieces of one size, like a tissue microarray, and would be "
            "pooled as one patient. In QuPath, use TMA > TMA dearrayer, and give each core its case ID.",
        )


def _unknown_area(whole: Arrangement) -> Iterator[Flag]:
    """Without the image's pixels, a gap among the cells may be glass, or tissue that has none of them."""
    is_estimated = _has_flag(whole, "estimated_area")
    is_whole_frame = _has_flag(whole, "drawn_area") and any(
        pool.names <= _AUTOMATIC_NAMES for pool in whole.pools
    )
    if not ((is_estimated or is_whole_frame) and whole.is_cell.any()):
        return
    area = union_of(whole.result.regions.geometry.to_numpy())
    if is_estimated:
        is_sparse = whole.is_cell.sum() < _SPARSE_PER_MM2 * area.area * whole.pixel_um2 / 1e6
        is_unknown = is_sparse and area.area < _LEAST_FILLED * area.convex_hull.area
    else:
        occupied = occupied_area(
            whole.shapes[whole.is_cell], whole.shapes[whole.is_area], whole.pixel_size_um
        )
        is_unknown = occupied.area < _LEAST_FILLED * area.area
    if is_unknown:
        yield Flag(
            code="unknown_area",
            message="The cells leave wide gaps, which may be glass or tissue, so the area of tissue is unknown. "
            "Draw the tissue's outline, and give it with --roi.",
        )


def of_targets(arranged: Arrangement, tissue_um2: float) -> Iterator[Flag]:
    """In a tumour that lacks the marker, a few false specks would give every cell a distance."""
    if arranged.result.info.is_imported:
        return
    for name in arranged.area_names:
        is_measured_to = arranged.settings.all_pairs or name == arranged.target
        if is_measured_to and not arranged.is_drawn(name):
            yield from _specks(arranged, name, tissue_um2)


def _specks(arranged: Arrangement, target: str, tissue_um2: float) -> Iterator[Flag]:
    sizes_um2 = shapely.area(arranged.cover(target)) * arranged.pixel_um2
    if not (len(sizes_um2) and arranged.regions):
        return
    share = sizes_um2.sum() / max(tissue_um2, sizes_um2.sum())
    is_mostly_specks = sizes_um2[sizes_um2 < _SPECK_UM2].sum() > sizes_um2.sum() / 2
    if share < (_SCARCE_SHARE if is_mostly_specks else _NEGLIGIBLE_SHARE):
        largest = arranged.cover(target)[np.argsort(-sizes_um2)[:_SPECKS_SHOWN]]
        yield Flag(
            code="scarce_target",
            message=f"{target} covers only {share:.2%} of the tissue, and its largest piece is {sizes_um2.max():,.0f} "
            "µm², so every distance to it could rest on a false speck. Look at the report's crops, and delete "
            "what is not real.",
            classes=tuple({one.name: names for one, names in arranged.members.items()}[target]),
            cases=tuple(filter(None, [arranged.regions[0].label.case])),
            places_um=(centroids(shapely.point_on_surface(largest)) * arranged.pixel_size_um)
            .round()
            .tolist(),
        )


def of_fragments(
    arranged: Arrangement, region: ArrangedRegion, fragments: Fragments, hits: Mapping[str, NDArray]
) -> Iterator[Flag]:
    """An on-slide control lies well apart from the specimen, and has a share of its own.

    `hits` has each fragment's cells of each class.
    """
    scores_a_share = arranged.result.info.scores_a_share
    names = [featured_class(arranged.cell_names)] if scores_a_share and hits else list(hits)
    limits = _UNLIKE_IN_A_SCORE if scores_a_share else _UNLIKE_IN_A_PANEL
    every_fragment = np.arange(1, len(fragments.cells) + 1)
    for code, parts, applies, advice in (
        ("possible_control", fragments.islands, is_automatic(arranged, region), _CONTROL_ADVICE),
        ("unlike_fragments", every_fragment, scores_a_share, _FRAGMENT_ADVICE),
    ):
        for name in names if applies else ():
            if odd := _odd_part(fragments, parts, hits[name], limits):
                centre = fragments.centres[odd.fragment]
                own_cells = arranged.points[arranged.cells_of(region)][
                    fragments.of_cell == odd.fragment
                ]
                nearest = min(own_cells, key=lambda cell: abs(cell - centre), default=centre)
                yield Flag(
                    code=code,
                    message=f"Fragment {odd.fragment + 1}, at x = {centre.real:,.0f} µm, y = {centre.imag:,.0f} µm, is "
                    f"{odd.share:.1%} {name} and the rest of the tissue {odd.rest:.1%}; together they are "
                    f"{odd.whole:.1%}. {advice}",
                    cases=tuple(filter(None, [region.label.case])),
                    places_um=((round(nearest.real), round(nearest.imag)),),
                )
                return


def _odd_part(
    fragments: Fragments, parts: NDArray[np.intp], hits: NDArray, limits: _Unlike
) -> _OddPart | None:
    """The part of the tissue whose share is most unlike the rest's, unless all are alike.

    `parts` gives each fragment's part, from 1. Those of part 0 only ever belong to the rest.
    """
    own_hits, own_cells = np.bincount(parts, hits), np.bincount(parts, fragments.cells)
    other_cells = own_cells.sum() - own_cells
    with np.errstate(divide="ignore", invalid="ignore"):
        own, rest, whole = (
            own_hits / own_cells,
            (hits.sum() - own_hits) / other_cells,
            hits.sum() / own_cells.sum(),
        )
        log_odds_ratio = np.abs(np.log(own / (1 - own) * (1 - rest) / rest))
    stands_out = (np.abs(own - rest) >= limits.difference) & (
        log_odds_ratio >= np.log(limits.odds_ratio)
    )
    matters = (
        (own_cells >= FEWEST_CELLS)
        & (own_cells <= other_cells)
        & (np.abs(whole - rest) >= _LEAST_EFFECT)
    )
    candidates = np.flatnonzero((stands_out & matters)[1:]) + 1
    if not len(candidates):
        return None
    part = max(candidates, key=lambda part: (abs(own[part] - rest[part]), own[part]))
    return _OddPart(int(np.argmax(parts == part)), own[part], rest[part], whole)
