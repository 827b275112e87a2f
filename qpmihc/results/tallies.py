"""What was measured in one image, in a form that pools: counts and areas that add up, and distances that join.

Every number in the tables is worked out from a tally, so a case's come from its pooled cells and areas.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel

from qpmihc.core.classes import ObjectClass
from qpmihc.core.files import atomic
from qpmihc.core.flags import Flag
from qpmihc.inputs.tma import CORE
from qpmihc.spatial.settings import SpatialSettings

TALLIES = "tallies.parquet"
VERSION = 2

Tally = dict[tuple[str, ...], NDArray[np.float64]]
"""Flat arrays, one for each quantity, under its name and then the classes that it is about. Lengths are in µm.

| Key | Values |
|---|---|
| `drawn_um2`, `tissue_um2`, `unreadable_um2` | one area |
| `covered_um2`, class | the tissue that an area class covers |
| `block_cells`; `block_cells`, class | the cells in each block of tissue: all, and those of a class |
| `distance`, from, to; `border`, from | each object's distance to the nearest target, and to the border |
| `band_um2` | each band's area |
| `band_cells`, `band_expected`, `band_censored`, `band_outlines`, each with a class | its counts in each band |
| `pairs_expected`, from, to; `pairs`, from, to | pairs expected in a µm²; edge-corrected pairs within each radius |
| `shift_` and a field of `ShiftSums`, from, to, zone | that sum for each shift |
| `fragment_um2`, `fragment_x_um`, `fragment_y_um` | each fragment's area and centre |
| `fragment_cells`; `fragment_cells`, class | its cells: all, and those of a class |
| `field_hits`, `field_cells`, `field_um2`, `field_x_um`, `field_y_um`, each with a class | its hottest field, if any |
| `dab_histogram`; `grade_cells`, class | the cells in each bin of DAB; those of each grade, from 0 |
| `hot_spot_` and a field of `HotSpot`, class | its hot spot, if any |
"""

_JOINED = {
    *("block_cells", "distance", "border"),
    *("fragment_um2", "fragment_x_um", "fragment_y_um", "fragment_cells"),
    *("field_hits", "field_cells", "field_um2", "field_x_um", "field_y_um"),
    *("hot_spot_share", "hot_spot_x", "hot_spot_y", "hot_spot_radius"),
}
"""When tallies are pooled, these are put end to end. All others are added up."""


class RegionLabel(BaseModel):
    """Says what a tally is of: one region, or (with no id) a pool of one class in one case or TMA core."""

    case: str = ""
    """A TMA core's case. Any other region has its image's, which can change without a new measurement."""
    region_class: str
    region_id: str | None = None
    name: str = ""
    object_type: str = ""
    metadata: dict[str, str] = {}

    @property
    def is_on_a_core(self) -> bool:
        return self.object_type == "tma_core" or CORE in self.metadata

    def pooled(self) -> "RegionLabel":
        return RegionLabel(case=self.case, region_class=self.region_class)


class TallyHeader(BaseModel):
    """How an image was measured, and what each of its tallies is of."""

    version: int = 1
    """Tallies that are older than `VERSION` are measured again from the stored objects, with these settings."""
    settings: SpatialSettings
    classes: list[ObjectClass]
    """The image's classes as the tables name them, then the groups of them."""
    members: dict[str, list[str]] = {}
    """For each of those, the classes of objects that it takes in."""
    target: str | None
    cells_have_outlines: bool = False
    labels: list[RegionLabel] = []
    flags: list[Flag] = []
    corrections: str = ""
    """A digest of the corrections that were applied."""
    corrected: dict[str, int] = {}
    """How many objects they reclassified, deleted and added."""

    def in_case(self, case: str) -> "TallyHeader":
        """With the image's case in every label that has none of its own."""
        labels = [label.model_copy(update={"case": label.case or case}) for label in self.labels]
        return self.model_copy(update={"labels": labels})

    @property
    def cell_classes(self) -> list[ObjectClass]:
        return [one for one in self.classes if one.kind == "cells"]

    @property
    def target_is_area(self) -> bool:
        return any(one.name == self.target and one.kind == "areas" for one in self.classes)

    def is_group(self, name: str) -> bool:
        return len(self.members[name]) > 1


@dataclass(frozen=True)
class ImageTallies:
    header: TallyHeader
    values: list[Tally]
    """One for each of the header's labels."""


class Origin(NamedTuple):
    """The image that a tally is from."""

    image: str = ""
    is_snapshot: bool = False


class PooledTallies(Tally):
    """Several tallies as one, which remembers the image that each joined value is from."""

    def __init__(self, parts: Iterable[tuple[Origin, Tally]]) -> None:
        self.parts = list(parts)
        by_key = defaultdict(list)
        for _, tally in self.parts:
            for key, values in tally.items():
                by_key[key].append(values)
        for key, arrays in by_key.items():
            self[key] = np.concatenate(arrays) if key[0] in _JOINED else np.sum(arrays, axis=0)

    def total(self, *key: str) -> float:
        return float(self[key].sum())

    def origins(self, *key: str) -> list[Origin]:
        """One for each value of a joined quantity."""
        return [origin for origin, tally in self.parts for _ in tally.get(key, ())]

    def subjects(self, quantity: str) -> list[tuple[str, ...]]:
        """The classes, or pairs of them, for which there is this quantity."""
        return [key[1:] for key in self if key[0] == quantity]


def write_tallies(folder: Path, tallies: ImageTallies) -> None:
    rows = [
        (at, key, values)
        for at, tally in enumerate(tallies.values)
        for key, values in tally.items()
    ]
    flat = np.concatenate([np.empty(0), *(values for _, _, values in rows)])
    columns = {
        "label": pa.array([at for at, _, _ in rows], pa.int32()),
        "key": pa.array([key for _, key, _ in rows], pa.list_(pa.string())),
        "values": pa.LargeListArray.from_arrays(
            np.cumsum([0, *(len(values) for _, _, values in rows)]), flat
        ),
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
    values: list[Tally] = [{} for _ in header.labels]
    for at, key, numbers in zip(
        table["label"].to_pylist(), table["key"].to_pylist(), table["values"], strict=True
    ):
        values[at][tuple(key)] = numbers.values.to_numpy()
    return values
