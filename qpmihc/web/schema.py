"""What the API takes and gives. The server remembers nothing, so each request carries all that it needs."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from qpmihc.core.classes import ObjectClass
from qpmihc.core.flags import Flag
from qpmihc.core.scoring import Scoring
from qpmihc.spatial.shares import Verdict
from qpmihc.web.limits import MAX_CELLS, MAX_DRAWN_POINTS, MAX_SNAPSHOTS, Limits

Name = Annotated[str, Field(max_length=300)]
Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
Ring = Annotated[
    list[tuple[Coordinate, Coordinate]], Field(min_length=3, max_length=MAX_DRAWN_POINTS)
]
Wkt = Annotated[str, Field(pattern=r"^(MULTI)?POLYGON (EMPTY|[-+0-9.e(), ]+)$")]
Side = Annotated[int, Field(ge=1, le=10**8)]
Size = Annotated[float, Field(ge=1e-3, le=1e4)]
Area = Annotated[float, Field(ge=0, le=1e12)]
Likeness = Annotated[
    str,
    Field(pattern="^[0-9a-f]{512}$", description="A tiny thumbnail, to tell a repeated field by."),
]
Centres = Annotated[
    str,
    Field(
        pattern="^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
        max_length=6 * MAX_CELLS,
        description="The counted cells' places, packed, to tell overlapping fields by.",
    ),
]
Sharpness = Annotated[
    float, Field(ge=0, description="Of two takes of one field, the sharper counts.")
]
Thresholds = Annotated[
    tuple[float, float, float],
    Field(description="Of a DAB model: the least optical density of 1+, 2+ and 3+."),
]
Count = Annotated[int, Field(ge=0, le=MAX_CELLS)]
Grades = tuple[Count, Count, Count, Count]
Cutoff = Annotated[float, Field(gt=0, lt=100)]


class _Strict(BaseModel):
    # A misspelt key such as `exclusion` would otherwise be dropped, and the count be wrong.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ModelInfo(_Strict):
    name: str
    hash: str
    description: str
    classes: list[ObjectClass]
    positive: str | None = Field(
        description="The class whose share is reported unless another is chosen."
    )
    denominator: str = Field(description="Which cells the share is taken among.")
    cutoffs_percent: list[float] = Field(
        description="The cutoffs of that class's share, unless others are given."
    )
    scoring: Scoring | None = Field(
        description="How a DAB model grades its cells. Its cutoffs are the thresholds."
    )
    labels: dict[str, str] = Field(
        description="What each class is called on the page and in the table."
    )

    def named(self, kind: Literal["cells", "areas"]) -> list[str]:
        return [entry.name for entry in self.classes if entry.kind == kind]


class Offer(_Strict):
    """What this server can do."""

    models: list[ModelInfo]
    limits: Limits


class Cells(_Strict):
    """Columns of equal length, with one entry a cell. Places are in the file's pixels, as QuPath shows them."""

    x: list[Coordinate] = Field(max_length=MAX_CELLS)
    y: list[Coordinate] = Field(max_length=MAX_CELLS)
    classes: list[Name] = Field(max_length=MAX_CELLS)
    dab: list[float | None] | None = Field(
        default=None,
        max_length=MAX_CELLS,
        description="Of a DAB model: the optical density that is graded. Null for a cell that was added by hand.",
    )

    @model_validator(mode="after")
    def _require_equal_lengths(self) -> Self:
        if not len(self.x) == len(self.y) == len(self.classes):
            raise ValueError(
                f"x, y and classes have {len(self.x)}, {len(self.y)} and {len(self.classes)} entries"
            )
        if self.dab is not None and len(self.dab) != len(self.x):
            raise ValueError(f"x and dab have {len(self.x)} and {len(self.dab)} entries")
        return self


class Snapshot(_Strict):
    """What was found in one snapshot. Change its cells, or draw on it, and have it counted again."""

    fingerprint: Name = Field(
        description="Of the pixels. Snapshots with the same one count once in a case."
    )
    likeness: Likeness
    model: Name
    model_hash: Name
    size: tuple[Side, Side] = Field(description="Width and height in pixels.")
    pixel_size_um: tuple[Size, Size]
    cells: Cells
    thresholds: Thresholds | None = None
    areas: dict[Name, Wkt] = Field(
        default={}, description="For each class that has an area and no count, its outline as WKT."
    )
    tissue: Wkt = Field(description="The tissue as WKT. Densities are over it.")
    unreadable: dict[Name, Wkt] = Field(
        default={},
        description="The outlines of ink, blur and folds as WKT. Nothing in them counts.",
    )
    sharpness: Sharpness = 0
    flags: list[Flag] = []
    regions: list[Ring] = Field(
        default=[],
        description="Where to count, each as its corners. With none, the whole snapshot.",
    )
    exclusions: list[Ring] = Field(default=[], description="Areas to leave out.")


class Tally(_Strict):
    """What lies in the counted part of one snapshot."""

    fingerprint: Name
    likeness: Likeness
    model: Name
    model_hash: Name
    pixel_size_um: tuple[Size, Size]
    blocks: dict[Name, Annotated[list[Count], Field(max_length=64)]] = Field(
        description="Each class's count in each of a few compact blocks of the snapshot."
    )
    grades: Grades | None = Field(default=None, description="Cells of grade 0 to 3+.")
    thresholds: Thresholds | None = None
    areas_mm2: dict[Name, Area]
    tissue_mm2: Area
    unreadable_mm2: Area = 0
    centres: Centres = ""
    sharpness: Sharpness = 0
    flags: list[Flag]


class Detection(_Strict):
    snapshot: Snapshot
    outlines: list[str] | None = Field(
        description="Each cell's outline as WKT, if the model draws outlines."
    )
    tally: Tally


class Member(_Strict):
    """One snapshot of a case."""

    name: Name = ""
    tally: Tally
    corrections: Count = Field(default=0, description="How many edits were made, for the record.")
    included: bool | None = Field(
        default=None,
        description="By default it is pooled, unless a flag withholds its numbers or it repeats another's cells. "
        "False leaves it out. True accepts every such doubt.",
    )
    accept: list[Name] = Field(
        default=[],
        max_length=32,
        description="The codes of flags that the user has checked and accepts, as with qpmihc run --accept.",
    )


class Case(_Strict):
    name: Name = ""
    snapshots: list[Member] = Field(min_length=1, max_length=MAX_SNAPSHOTS)
    positive: Name | None = Field(
        default=None, description="The class whose share is wanted. By default, the model's."
    )
    cutoffs_percent: list[Cutoff] | None = Field(
        default=None, max_length=8, description="By default the model's, if the class is its own."
    )


class PrintedCase(Case):
    pictures: list[
        Annotated[str, Field(pattern=r"^data:image/(jpeg|png);base64,[A-Za-z0-9+/=]+$")]
    ] = Field(
        default=[],
        max_length=MAX_SNAPSHOTS,
        description="Data URLs, in the order of the snapshots.",
    )


class Position(_Strict):
    cutoff_percent: float
    verdict: Verdict
    text: str


class Repeat(_Strict):
    """Why a snapshot is left out: it shows cells that are counted in another."""

    of: int = Field(description="The other snapshot's place in the case, from 0.")
    outline: Ring | None = Field(
        description="Round the shared cells, if the rest is worth counting: an exclusion."
    )


class Numbers(_Strict):
    """Of one snapshot, or pooled. A value that cannot be known, or is withheld, is null."""

    name: str
    included: bool
    fields: int = Field(description="How many snapshots with cells the numbers rest on.")
    counts: dict[str, int | None]
    cells: int | None
    tissue_mm2: float | None
    unreadable_mm2: float | None = Field(
        description="Ink, blur and folds, which hold no cells and no tissue."
    )
    per_mm2: dict[str, float | None]
    percent_of_tissue: dict[str, float | None] = Field(
        description="For each class that has an area and no count."
    )
    positive_percent: float | None
    interval_percent: tuple[float, float] | None = Field(
        description="95%, from the variation between the fields or, if there is only one, between its blocks."
    )
    positions: list[Position]
    percent_by_grade: tuple[float, float, float] | None = Field(
        default=None, description="Of 1+, 2+ and 3+."
    )
    h_score: float | None = Field(default=None, description="From 0 to 300.")
    notes: list[str]
    withheld_by: list[str] = Field(
        default=[], description="The codes of the flags that withhold numbers here."
    )
    acceptable: list[str] = Field(default=[], description="Those of them that the user can accept.")
    accepted: list[str] = Field(
        default=[], description="The codes of the flags that the user has accepted."
    )
    repeat: Repeat | None = None


class Summary(_Strict):
    model: str
    model_hash: str
    positive: str | None
    thresholds: Thresholds | None
    case: Numbers
    snapshots: list[Numbers]


class Refusal(_Strict):
    detail: str
