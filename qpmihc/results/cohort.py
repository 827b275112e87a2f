"""A result's images and cases: their pooled numbers, their doubts, and what those withhold.

Only a few images' cells are in memory at a time.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qpmihc.core.flags import EFFECTS, Flag
from qpmihc.results.checks import FEWEST_CELLS
from qpmihc.results.statistics import Summary, summarise
from qpmihc.results.store import Failure, ImageInfo
from qpmihc.results.tallies import (
    Origin,
    PooledTallies,
    RegionLabel,
    Tally,
    TallyHeader,
    read_values,
)
from qpmihc.results.withholding import withhold

Summaries = dict[str, Summary]
"""One for each class of region."""

_IMAGES_IN_MEMORY = 4
_MOST_CENSORED = 0.5


@dataclass(eq=False)
class MeasuredImage:
    folder: Path
    info: ImageInfo
    header: TallyHeader
    name: str
    """Tells it from any other image of the same name."""
    summaries: Summaries = field(default_factory=dict)
    regions: list[tuple[RegionLabel, Summary]] = field(default_factory=list)

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(label.case for label in self.header.labels)) or [self.info.case]

    @property
    def flags(self) -> list[Flag]:
        return [*self.info.flags, *self.header.flags, *_thin_evidence(self.summaries, self.header)]

    @property
    def is_excluded(self) -> bool:
        return all(map(self.is_left_out_of, self.cases))

    def doubts(self, case: str) -> list["Doubt"]:
        """Those that bear on one of its cases."""
        flags = [
            flag
            for flag in (*self.info.flags, *self.header.flags)
            if not flag.cases or case in flag.cases
        ]
        names = (self.name, self.info.name, case)
        return [
            Doubt(self.name, flag, flag.is_accepted(self.info.accepted, *names)) for flag in flags
        ]

    def is_left_out_of(self, case: str) -> bool:
        return any(doubt.flag.excludes and doubt.is_unsettled for doubt in self.doubts(case))

    def summarise(self, pool: PooledTallies, region_class: str) -> Summary:
        """What was measured, however doubtful. Only a class that was never measured is empty."""
        unmeasured = [flag for flag in self.info.flags if not EFFECTS[flag.code].can_accept]
        return withhold(summarise(pool, self.header), unmeasured, region_class, self.header)


class Doubt(NamedTuple):
    image: str
    """Empty if the doubt is about a case's pooled numbers."""
    flag: Flag
    is_accepted: bool = False

    @property
    def is_unsettled(self) -> bool:
        return bool(self.flag.withholds) and not self.is_accepted

    @property
    def remedy(self) -> str:
        if not (self.is_unsettled and EFFECTS[self.flag.code].can_accept):
            return ""
        return f"If the numbers are right, give --accept {self.flag.code}."

    def __str__(self) -> str:
        said = f"{self.image}: {self.flag.message}" if self.image else self.flag.message
        return f"{said} {self.remedy}".strip()


@dataclass
class Case:
    name: str
    images: list[MeasuredImage] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    summaries: Summaries = field(default_factory=dict)
    """With the numbers that are withheld left empty."""
    doubts: list[Doubt] = field(default_factory=list)
    withheld: list[Doubt] = field(default_factory=list)
    """Those of the doubts that leave some numbers empty."""

    @property
    def pooled_images(self) -> list[MeasuredImage]:
        return [image for image in self.images if not image.is_left_out_of(self.name)]

    @property
    def metadata(self) -> list[dict[str, str]]:
        """Of each of its images and TMA cores."""
        labels = (label for image in self.images for label in image.header.labels)
        own = [label.metadata for label in labels if label.case == self.name and label.is_on_a_core]
        return [image.info.metadata for image in self.images] + own


def name_images(found: Sequence[tuple[Path, ImageInfo, TallyHeader]]) -> list[MeasuredImage]:
    uses = Counter(info.name for _, info, _ in found)

    def name(folder: Path, info: ImageInfo) -> str:
        if uses[info.name] == 1:
            return info.name
        return (
            f"{info.name} (entry {info.entry_id})"
            if info.entry_id
            else f"{info.name} ({folder.name})"
        )

    return [
        MeasuredImage(folder, info, header.in_case(info.case), name(folder, info))
        for folder, info, header in found
    ]


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts P2 before P10."""
    parts = re.split(r"(\d{1,30})", name.casefold())
    return [*(int(part) if at % 2 else part for at, part in enumerate(parts)), -1, name]


def pool_cases(images: Sequence[MeasuredImage], failures: Sequence[Failure]) -> list[Case]:
    """Summarise each image, and each case from its images."""
    names = {name for image in images for name in image.cases} | {
        name for one in failures for name in one.cases
    }
    cases = {name: Case(name) for name in sorted(names, key=natural_order)}
    for image in images:
        for name in image.cases:
            cases[name].images.append(image)
    for failure in failures:
        for name in failure.cases:
            cases[name].failures.append(failure)

    @lru_cache(_IMAGES_IN_MEMORY)
    def tallies_of(image: MeasuredImage) -> list[tuple[RegionLabel, Tally]]:
        return list(zip(image.header.labels, read_values(image.folder, image.header), strict=True))

    done = set()
    for case in cases.values():
        for image in case.images:
            if image not in done:
                _summarise_image(image, tallies_of)
                done.add(image)
        _summarise_case(case, tallies_of)
    return list(cases.values())


_TalliesOf = Callable[[MeasuredImage], list[tuple[RegionLabel, Tally]]]


def _pools(
    images: Sequence[MeasuredImage], tallies_of: _TalliesOf, case: str | None = None
) -> dict[str, PooledTallies]:
    """For each class of region, the tallies of one case or of all."""
    parts = defaultdict(list)
    for image in images:
        for label, tally in tallies_of(image):
            if label.region_id is None and case in (None, label.case):
                parts[label.region_class].append(
                    (Origin(image.name, image.info.is_snapshot), tally)
                )
    return {name: PooledTallies(parts[name]) for name in sorted(parts)}


def _summarise_image(image: MeasuredImage, tallies_of: _TalliesOf) -> None:
    image.summaries = {
        name: image.summarise(pool, name) for name, pool in _pools([image], tallies_of).items()
    }
    image.regions = [
        (label, image.summarise(PooledTallies([(Origin(image.name), tally)]), label.region_class))
        for label, tally in tallies_of(image)
        if label.region_id is not None
    ]


def _summarise_case(case: Case, tallies_of: _TalliesOf) -> None:
    failed = list(_failed_images(case))
    case.doubts = [*failed, *(doubt for image in case.images for doubt in image.doubts(case.name))]
    if not case.images:
        case.withheld = failed
        return
    # If every image is left out, they still give the row its columns, and their flags then empty all of them.
    images = case.pooled_images or case.images
    header = images[0].header
    if len(images) == 1 and images[0].cases == [case.name]:
        measured = images[0].summaries
    else:
        measured = {
            name: summarise(pool, header)
            for name, pool in _pools(images, tallies_of, case.name).items()
        }
    doubts = [*failed, *(doubt for image in images for doubt in image.doubts(case.name))]
    case.withheld = [doubt for doubt in doubts if doubt.is_unsettled]
    flags = [doubt.flag for doubt in case.withheld]
    case.summaries = {
        name: withhold(summary, flags, name, header) for name, summary in measured.items()
    }
    case.doubts += [Doubt("", flag) for flag in _thin_evidence(case.summaries, header)]


def _failed_images(case: Case) -> Iterator[Doubt]:
    """Until an image that failed is analysed, its case's numbers are those of only a part of it."""
    accepted = {text for image in case.images for text in image.info.accepted}
    for failure in case.failures:
        if not failure.skipped:
            flag = Flag(code="failed_image", message=f"It could not be analysed. {failure.reason}")
            yield Doubt(failure.image, flag, flag.is_accepted(accepted, failure.image, case.name))


def _thin_evidence(summaries: Summaries, header: TallyHeader) -> Iterator[Flag]:
    """Doubts that make no number wrong, about an image's or a case's pooled cells."""
    target = header.target
    sources = [one.name for one in header.cell_classes if not header.is_group(one.name)]
    for region_class, summary in summaries.items():
        where = f"In {region_class}: " if len(summaries) > 1 else ""
        if sources and (cells := summary.totals["cell_count"]) < FEWEST_CELLS:
            message = (
                f"{where}The regions hold only {cells:.0f} cells, so shares and medians are rough."
            )
            yield Flag(code="few_cells", message=message)
        rows = [
            row
            for row in summary.distances
            if row["to_class"] == target and row["from_class"] in sources
        ]
        rows = [row for row in rows if row["object_count"] > 0 and row["from_class"] != target]
        count, measured = (
            sum(row[name] for row in rows) for name in ("object_count", "measured_count")
        )
        if count and not measured:
            yield Flag(
                code="no_target",
                message=f"{where}There is no {target}, so no cell has a distance to it.",
            )
            continue
        if measured < count:
            message = f"{where}{1 - measured / count:.0%} of the cells are in an image or a core with no {target}."
            yield Flag(
                code="no_target",
                message=f"{message} They have no distance, and are not in the medians.",
            )
        censored = np.dot(
            [row["share_censored"] for row in rows], [row["object_count"] for row in rows]
        )
        if censored > _MOST_CENSORED * count:
            yield Flag(
                code="mostly_censored",
                message=f"{where}{censored / count:.0%} of the cells are nearer to the image's edge or to unanalysed "
                f"tissue than to {target}, so their distances may be too long. Analyse a larger region.",
            )
