"""The tables of a result, from its images' tallies. Only a few images' cells are in memory at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import pandas as pd

from qpmihc.core.flags import Flag
from qpmihc.results.columns import Column, dictionary
from qpmihc.results.statistics import Row, Summary, summarise
from qpmihc.results.store import Failure, ImageInfo
from qpmihc.results.tallies import RegionLabel, Tally, TallyHeader, pool, read_values

LONG_TABLES = ("distances", "bands", "curves", "tests", "fragments")
TABLES = ("cases", "images", "regions", *LONG_TABLES, "columns")

_ALWAYS_WRITTEN = ("distances", "bands")
_IMAGES_IN_MEMORY = 4
_WideRow = dict[Column, object]


@dataclass(frozen=True, eq=False)
class MeasuredImage:
    folder: Path
    info: ImageInfo
    header: TallyHeader
    name: str
    """Tells it from any other image of the same name."""
    summaries: dict[str, Summary] = field(default_factory=dict)
    """One for each class of region."""

    @property
    def flags(self) -> list[Flag]:
        return self.info.flags + self.header.flags

    @property
    def is_excluded(self) -> bool:
        return any(flag.excludes for flag in self.flags)

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(place.case for place in self.header.places)) or [self.info.case]


@dataclass
class Case:
    name: str
    images: list[MeasuredImage] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    summaries: dict[str, Summary] = field(default_factory=dict)
    """One for each class of region."""

    @property
    def flags(self) -> list[tuple[MeasuredImage, Flag]]:
        return [(image, flag) for image in self.images for flag in image.flags]


def name_images(found: Sequence[tuple[Path, ImageInfo, TallyHeader]]) -> list[MeasuredImage]:
    names = Counter(info.name for _, info, _ in found)
    return [
        MeasuredImage(
            folder, info, header.in_case(info.case), info.name if names[info.name] == 1 else _namesake(folder, info)
        )
        for folder, info, header in found
    ]


def _namesake(folder: Path, info: ImageInfo) -> str:
    return f"{info.name} (entry {info.entry_id})" if info.entry_id else f"{info.name} ({folder.name})"


class Tables:
    def __init__(self, images: Sequence[MeasuredImage], failures: Sequence[Failure]) -> None:
        self.cases = _group(images, failures)
        self._long: dict[str, list[Row]] = defaultdict(list)
        self._wide: dict[str, list[_WideRow]] = {"cases": [], "images": [], "regions": []}
        self._values = lru_cache(_IMAGES_IN_MEMORY)(lambda image: read_values(image.folder, image.header))
        for case in self.cases:
            for image in case.images:
                if case.name == min(image.cases):
                    self._add_image(image)
            self._add_case(case)
        self._wide["images"] += map(_failed_row, failures)
        self._values.cache_clear()

    def frames(self) -> dict[str, pd.DataFrame]:
        """Each table that has something to say, and last the dictionary of their columns."""
        tables = {name: _wide_frame(rows) for name, rows in self._wide.items()}
        for name in LONG_TABLES:
            if self._long[name] or name in _ALWAYS_WRITTEN:
                frame = pd.DataFrame(self._long[name] or {"level": [], "case": []})
                tables[name] = [Column(column) for column in frame], frame
        return {name: frame for name, (_, frame) in tables.items()} | {"columns": dictionary(tables)}

    def _add_image(self, image: MeasuredImage) -> None:
        image.summaries.update(summaries := self._summarise([image], None))
        about = {"case": "; ".join(image.cases), "image": image.name}
        row = about | {"folder": image.folder.name, "status": "excluded" if image.is_excluded else "done"}
        row |= {"message": " ".join(flag.message for flag in image.flags), **_provenance([image])}
        sizes = dict(zip(("pixel_width_um", "pixel_height_um"), image.info.pixel_size_um, strict=True))
        self._wide["images"].append(
            _labels(row | sizes, [image.info.metadata]) | _measurements(summaries, image.header)
        )
        self._add_long({"level": "image", **about}, summaries, LONG_TABLES, image)
        for place, tally in zip(image.header.places, self._values(image), strict=True):
            if place.region_id is not None:
                self._wide["regions"].append(_region_row(image, place, tally))

    def _add_case(self, case: Case) -> None:
        used = [image for image in case.images if not image.is_excluded]
        is_one_image = len(used) == 1 and used[0].cases == [case.name]
        case.summaries = used[0].summaries if is_one_image else self._summarise(used, case.name)
        row = {
            "case": case.name,
            "image_count": len(used),
            "images": "; ".join(image.name for image in used),
            "excluded_images": "; ".join(image.name for image in case.images if image.is_excluded),
            "failed_images": "; ".join(failure.image for failure in case.failures if not failure.skipped),
            "skipped_images": "; ".join(failure.image for failure in case.failures if failure.skipped),
            **_provenance(case.images),
        }
        cores = [place for image in case.images for place in image.header.places if place.object_type == "tma_core"]
        metadata = [image.info.metadata for image in case.images] + [p.metadata for p in cores if p.case == case.name]
        measured = _measurements(case.summaries, used[0].header, everything=True) if used else {}
        self._wide["cases"].append(_labels(row, metadata) | measured)
        self._add_long({"level": "case", "case": case.name, "image": ""}, case.summaries, LONG_TABLES[:-1])

    def _summarise(self, images: Sequence[MeasuredImage], case: str | None) -> dict[str, Summary]:
        by_class: dict[str, list[Tally]] = defaultdict(list)
        for image in images:
            for place, tally in zip(image.header.places, self._values(image), strict=True):
                if place.region_id is None and case in (None, place.case):
                    by_class[place.region_class].append(tally)
        return {name: summarise(pool(by_class[name]), images[0].header) for name in sorted(by_class)}

    def _add_long(
        self, about: Row, summaries: dict[str, Summary], tables: Iterable[str], image: MeasuredImage | None = None
    ) -> None:
        flags = {"excluded": int(bool(image and image.is_excluded))}
        for region_class, summary in summaries.items():
            for table in tables:
                rows = getattr(summary, table)
                self._long[table] += [{**about, "region_class": region_class, **row, **flags} for row in rows]


def _group(images: Sequence[MeasuredImage], failures: Sequence[Failure]) -> list[Case]:
    names = {name for image in images for name in image.cases} | {name for one in failures for name in one.cases}
    cases = {name: Case(name) for name in sorted(names)}
    for image in images:
        for name in image.cases:
            cases[name].images.append(image)
    for failure in failures:
        for name in failure.cases:
            cases[name].failures.append(failure)
    return list(cases.values())


def _provenance(images: Sequence[MeasuredImage]) -> Row:
    row: Row = {
        "flags": _joined(flag.code for image in images for flag in image.flags),
        "model": _joined(image.info.model for image in images),
        "model_hash": _joined(image.info.model_hash for image in images),
        "denominator": _joined(image.info.denominator or "all classified cells" for image in images),
    }
    for kind in ("reclassified", "deleted", "added") if images else ():
        row[f"{kind}_count"] = sum(image.header.corrected.get(kind, 0) for image in images)
    return row


def _failed_row(failure: Failure) -> _WideRow:
    status = "skipped" if failure.skipped else "failed"
    about = {"case": "; ".join(failure.cases), "image": failure.image}
    return _labels({**about, "status": status, "message": failure.reason}, [])


def _region_row(image: MeasuredImage, place: RegionLabel, tally: Tally) -> _WideRow:
    row = {
        "case": place.case,
        "image": image.name,
        "region_class": place.region_class,
        "region": place.name,
        "region_id": place.region_id,
        "region_type": place.object_type,
        "excluded": int(image.is_excluded),
        "flags": _joined(flag.code for flag in image.flags),
    }
    measured = _measurements({"": summarise(tally, image.header)}, image.header)
    return _labels(row, [image.info.metadata | place.metadata]) | measured


def _labels(row: Row, metadata: Sequence[dict[str, str]]) -> _WideRow:
    keys = dict.fromkeys(key for entries in metadata for key in entries)
    carried = {Column("metadata", (key,)): _joined(entries.get(key, "") for entries in metadata) for key in keys}
    return {Column(name): value for name, value in row.items()} | carried


def _measurements(summaries: dict[str, Summary], header: TallyHeader, everything: bool = False) -> _WideRow:
    return {
        Column(statistic, (region_class, *subject) if region_class else subject): value
        for region_class, summary in summaries.items()
        for subject, row in _subjects(summary, header, everything)
        for statistic, value in row.items()
    }


def _subjects(summary: Summary, header: TallyHeader, everything: bool) -> Iterator[tuple[tuple[str, ...], Row]]:
    yield (), summary.totals
    for row in summary.composition:
        yield (row["class"],), _without(row, "class")
    for row in summary.distances:
        if everything or row["to_class"] == header.target:
            numbers = _without(row, "from_class", "to_class", "object_count", "measured_count", "target_area_share")
            yield (
                (row["from_class"], "to", row["to_class"]),
                _without(numbers, "lower_quartile_um", "upper_quartile_um"),
            )
    for row in summary.bands if everything else ():
        yield (
            (row["class"], row["target"], row["band"]),
            {name: row[name] for name in ("density_per_mm2", "enrichment")},
        )
    for row in summary.tests if everything else ():
        yield (row["from_class"], row["zone"], row["to_class"]), {key: row[key] for key in ("effect_ratio", "p_value")}


def _wide_frame(rows: list[_WideRow]) -> tuple[list[Column], pd.DataFrame]:
    """Labels come first, then metadata, then measurements."""
    found = dict.fromkeys(key for row in rows for key in row) or {Column("case"): None}
    keys = sorted(found, key=lambda key: key.section)
    own = {key.name.casefold() for key in keys if key.statistic != "metadata"}
    keys_named = [key.name if key.statistic != "metadata" else _metadata_name(key, own) for key in keys]
    return keys, pd.DataFrame([[row.get(key) for key in keys] for row in rows], columns=keys_named)


def _metadata_name(key: Column, taken: set[str]) -> str:
    return f"metadata_{key.name}" if key.name.casefold() in taken else key.name


def _without(row: Row, *names: str) -> Row:
    return {name: value for name, value in row.items() if name not in names}


def _joined(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))
