"""The methods paragraph of a report, from what was really done."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from qpmihc.core.classes import CD3_ONLY, T_CELLS
from qpmihc.results.checks import featured_class
from qpmihc.results.cohort import Case, MeasuredImage
from qpmihc.results.compare import Comparison
from qpmihc.spatial.fragments import ENOUGH_IN_A_FIELD, FEWEST_IN_A_FIELD, FIELD_DIAMETER_UM

_MOST_NAMED = 5


def methods_text(cases: Sequence[Case], comparison: Comparison | None) -> str:
    """For a manuscript. At least one of the cases must have an image."""
    images = list(dict.fromkeys(image for case in cases for image in case.images))
    sentences = [
        *dict.fromkeys(image.info.methods for image in images if image.info.methods),
        *_regions(cases, images),
        *_shares(cases, images[0]),
        *_distances(images),
        *_tests(images[0]),
        *_left_out(cases),
        *_comparison(comparison),
        f"Measurements were made with qpmihc {version('qpmihc')}.",
    ]
    return " ".join(sentences)


def class_notes(image: MeasuredImage) -> Iterator[str]:
    """What the classes' names mean, where that is not plain."""
    members = image.header.members
    if CD3_ONLY in members:
        subsets = " and ".join(image.info.t_cells[1:])
        yield f"Each cell has one class, so {CD3_ONLY} is not all T cells: it leaves out the {subsets} cells."
    for name, parts in members.items():
        if name in image.header.settings.groups or (name == T_CELLS and len(parts) > 1):
            yield f"{name} is the total of {', '.join(map(image.info.reported_name, parts))}."
    if image.info.scoring and image.info.scoring.caveat:
        yield image.info.scoring.caveat
    if image.header.settings.include_derived:
        yield "Each class includes the classes derived from it."


def _regions(cases: Sequence[Case], images: Sequence[MeasuredImage]) -> Iterator[str]:
    if corrected := sum(sum(image.header.corrected.values()) for image in images):
        yield f"Corrections made in QuPath, to {corrected:,} objects, were applied."
    region_classes = ", ".join(sorted({name for case in cases for name in case.summaries}))
    yield (
        f"Cells were assigned to regions ({region_classes}) by their centroids, and regions of one class were pooled "
        "by their union."
    )
    for name, width_um in dict.fromkeys(image.info.margin for image in images if image.info.margin):
        yield (
            f"The invasive margin was the band {width_um:g} µm wide centred on the edge of the drawn {name}, and "
            f"{name} centre was what lay within it."
        )
    bases = dict.fromkeys(map(_area_basis, images))
    yield f"Densities are per mm² of {', or in some images of '.join(bases)}."
    if any(
        summary.totals["unreadable_area_mm2"] > 0
        for image in images
        for summary in image.summaries.values()
    ):
        yield "Areas that were automatically recognised as ink, blur or a dense fold held no cells and no area."
    if any(label.case for image in images if len(image.cases) > 1 for label in image.header.labels):
        yield "Each TMA core, and each case that shared an image, was measured by itself."


def _area_basis(image: MeasuredImage) -> str:
    codes = {flag.code for flag in image.info.flags}
    if "estimated_area" in codes:
        return "an area estimated from where the cells lay"
    return (
        "the regions as drawn"
        if "drawn_area" in codes
        else "the regions' tissue, without glass, tears and lumens"
    )


def _shares(cases: Sequence[Case], image: MeasuredImage) -> Iterator[str]:
    yield from class_notes(image)
    units = dict.fromkeys(
        "a case's snapshots"
        if one.info.is_snapshot and len(pooled) > 1
        else "up to 16 blocks of tissue in an image"
        for pooled in (case.pooled_images for case in cases)
        for one in pooled
    )
    yield f"Shares are of {image.info.shares_of.rstrip('.')}."
    if units:
        yield f"Their 95% intervals are Korn-Graubard intervals, with a jackknife variance over {' or '.join(units)}."
    if image.info.scoring:
        yield (
            "The H-score is the percentage of 1+ cells, plus twice that of 2+ and three times that of 3+. The hot spot "
            f"is the circle of {image.header.settings.hot_spot_cells:,} cells with the highest share of 1+ or more."
        )
    if image.info.scores_a_share and (names := [one.name for one in image.header.cell_classes]):
        yield (
            f"The hottest high-power field is the circle {FIELD_DIAMETER_UM:g} µm across with the highest share of "
            f"{featured_class(names)} cells, among those with at least half the cells of the image's fullest "
            f"(or {ENOUGH_IN_A_FIELD}, if that is fewer), and never under {FEWEST_IN_A_FIELD}."
        )


def _distances(images: Sequence[MeasuredImage]) -> Iterator[str]:
    header = images[0].header
    settings, target = header.settings, header.target
    if not (target or settings.all_pairs):
        return
    ways = dict.fromkeys(
        "outline to outline (0 for objects that touch or overlap)"
        if image.header.cells_have_outlines and not settings.centroids
        else "from the cells' centroids"
        for image in images
        if any(summary.totals["cell_count"] > 0 for summary in image.summaries.values())
    )
    pairs = "between every two classes" if settings.all_pairs else f"to and from {target}"
    yield f"Distances {pairs} were measured to the nearest object, {' or, in some images, '.join(ways)}."
    yield (
        "A distance was taken as censored where unanalysed tissue or the image's edge was nearer than the target; "
        "observed and Kaplan-Meier medians are reported, with the share censored and the shares within "
        f"{_numbers(settings.radii_um)} µm."
    )
    if target:
        edges = [edge for edge in settings.band_edges_um if header.target_is_area or edge >= 0]
        distance = (
            f"signed distance of their centroids from the edge of {target} (negative inside)"
            if header.target_is_area
            else f"distance of their centroids from the nearest {target} centroid"
        )
        yield f"Cells were binned by the {distance}, with band limits at {_numbers(edges)} µm."
        yield "Enrichment is the count in a band over that expected from the band's share of the tissue in each image."


def _tests(image: MeasuredImage) -> Iterator[str]:
    settings = image.header.settings
    if settings.shifts:
        yield (
            "Cross-type G was estimated by the Kaplan-Meier method, and K and L with translation edge correction in "
            f"the regions' true shape. Association within {settings.test_radius_um:g} µm was tested with "
            f"{settings.shifts} random shifts of one class over the other (seed {settings.seed}), with a variance "
            "correction for the part shifted out of the regions; p-values are two-sided and unadjusted."
        )


def _left_out(cases: Sequence[Case]) -> Iterator[str]:
    yield "A case's values come from its pooled cells and areas."
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for case in cases:
        for failure in case.failures:
            reason = "had nothing to analyse" if failure.skipped else "could not be analysed"
            names[f"Images that {reason} were left out"][failure.image] = None
        for doubt in case.doubts:
            code = doubt.flag.code
            if doubt.is_accepted:
                names[f"The flag {code} was overruled by the user"][doubt.image] = None
            elif doubt.flag.excludes:
                names[f"Images flagged {code} were left out"][doubt.image] = None
            elif doubt in case.withheld and case.images:
                names[f"The values affected by the flag {code} were withheld"][case.name] = None
    for what, whom in names.items():
        yield f"{what} ({', '.join(whom) if len(whom) <= _MOST_NAMED else f'{len(whom)} in all'})."


def _comparison(comparison: Comparison | None) -> Iterator[str]:
    if comparison:
        groups = ", ".join(
            f"{name} (n = {len(members)})" for name, members in comparison.groups.items()
        )
        overall = (
            " and over all groups by the Kruskal-Wallis test" if len(comparison.groups) > 2 else ""
        )
        yield (
            f"Cases were grouped by {comparison.key}: {groups}. Each of {len(comparison.rows)} measures was compared "
            f"between groups by the two-sided Mann-Whitney test{overall}, with Holm's adjustment for all the tests of "
            "a kind. The effect size is the Hodges-Lehmann difference, with its distribution-free 95% interval."
        )


def _numbers(values: Iterable[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)
