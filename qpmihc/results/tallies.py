"""What was measured in one image, in a form that pools: counts and areas that add up, and distances that join.

Every number in the tables is worked out from a tally, so a case's come from its pooled cells and areas.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel

from qpmihc.core.classes import ObjectClass
from qpmihc.core.files import atomic
from qpmihc.core.flags import Flag
from qpmihc.spatial.settings import SpatialSettings

TALLIES = "tallies.parquet"

Tally = dict[tuple[str, ...], NDArray[np.float64]]
"""Flat arrays, each under its kind and then the classes that it is about. Lengths are in µm.

| Key | Values |
|---|---|
| `area` | drawn, tissue |
| `covered`, class | the tissue that an area class covers |
| `blocks`; `blocks`, class | the cells in each block of tissue: all, and those of a class |
| `distance`, from, to; `border`, from | each object's distance to the nearest target, and to the border |
| `band_areas`; `bands`, class | each band's area; its cells, expected cells, censored cells and outline distances |
| `pairs`, from, to | the pairs expected in a µm², then the edge-corrected pairs within each radius |
| `shifts`, from, to, zone | `Shifts.sums` |
| `fragments`; `fragments`, class | each fragment's area, x, y and cells; its cells of a class |
| `field`, class | the hottest field's cells of a class, all its cells, its tissue, x and y |
"""

_JOINED = {"blocks", "distance", "border", "fragments", "field"}


class RegionLabel(BaseModel):
    """One region, or all of an image's regions of one class and case."""

    case: str = ""
    """A TMA core's case. Any other place has its image's, which can change without a new measurement."""
    region_class: str
    region_id: str | None = None
    name: str = ""
    object_type: str = ""
    metadata: dict[str, str] = {}

    def pooled(self) -> "RegionLabel":
        return RegionLabel(case=self.case, region_class=self.region_class)


class TallyHeader(BaseModel):
    settings: SpatialSettings
    classes: list[ObjectClass]
    """The image's classes, then the groups of them."""
    target: str | None
    places: list[RegionLabel]
    flags: list[Flag] = []
    corrections: str = ""
    """A digest of the corrections that were applied."""
    corrected: dict[str, int] = {}
    """How many objects they reclassified, deleted and added."""

    def in_case(self, case: str) -> "TallyHeader":
        """With the image's case in every place that has none of its own."""
        places = [place.model_copy(update={"case": place.case or case}) for place in self.places]
        return self.model_copy(update={"places": places})

    @property
    def cell_classes(self) -> list[ObjectClass]:
        return [one for one in self.classes if one.kind == "cells"]

    @property
    def target_is_area(self) -> bool:
        return any(one.name == self.target and one.kind == "areas" for one in self.classes)


@dataclass(frozen=True)
class ImageTallies:
    header: TallyHeader
    values: list[Tally]
    """One for each of the header's places."""


def pool(tallies: Iterable[Tally]) -> Tally:
    parts = defaultdict(list)
    for tally in tallies:
        for key, values in tally.items():
            parts[key].append(values)
    return {key: np.concatenate(some) if key[0] in _JOINED else np.sum(some, axis=0) for key, some in parts.items()}


def write_tallies(folder: Path, tallies: ImageTallies) -> None:
    rows = [(at, key, values) for at, tally in enumerate(tallies.values) for key, values in tally.items()]
    flat = np.concatenate([np.empty(0), *(row[2] for row in rows)])
    columns = {
        "place": pa.array([row[0] for row in rows], pa.int32()),
        "key": pa.array([row[1] for row in rows], pa.list_(pa.string())),
        "values": pa.LargeListArray.from_arrays(np.cumsum([0, *(len(row[2]) for row in rows)]), flat),
    }
    with atomic(folder / TALLIES) as scratch:
        table = pa.table(columns, metadata={"qpmihc": tallies.header.model_dump_json()})
        pq.write_table(table, scratch, use_dictionary=False, write_statistics=False)


def read_header(folder: Path) -> TallyHeader | None:
    """None if the tallies are missing or damaged: they can be measured again."""
    try:
        with pq.ParquetFile(folder / TALLIES) as stored:
            return TallyHeader.model_validate_json(stored.schema_arrow.metadata[b"qpmihc"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read_values(folder: Path, header: TallyHeader) -> list[Tally]:
    with pq.ParquetFile(folder / TALLIES) as stored:
        table = stored.read(use_threads=False)
    values: list[Tally] = [{} for _ in header.places]
    for place, key, numbers in zip(table["place"].to_pylist(), table["key"].to_pylist(), table["values"], strict=True):
        values[place][tuple(key)] = numbers.values.to_numpy()
    return values
