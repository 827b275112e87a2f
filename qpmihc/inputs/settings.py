"""What the user chose for a run."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, field_validator, model_validator

from qpmihc.core.errors import InputError
from qpmihc.core.flags import parse_accepted
from qpmihc.core.gates import Gate
from qpmihc.spatial.settings import HOT_SPOT_CELLS

Names = str | Sequence[str] | None
"""What an option that may be repeated is in Python."""


def as_names(given: Names) -> tuple[str, ...]:
    return (str(given),) if isinstance(given, str | int) else tuple(map(str, given or ()))


class Settings(BaseModel, frozen=True):
    roi_classes: tuple[str, ...] = ()
    exclude_classes: tuple[str, ...] = ()
    whole_image: bool = False
    tissue: bool = False
    case_key: str | None = None
    accept: tuple[str, ...] = ()
    compare: str | None = None
    cutoffs: tuple[float, ...] = ()
    """Of DAB, in place of the model's."""
    gates: tuple[Gate, ...] = ()
    hot_spot_cells: int = HOT_SPOT_CELLS
    keep_unreadable: bool = False
    roi_model: str | None = None
    """The name and hash of the model that divides the tissue into compartments."""
    strokes: tuple[str, ...] = ()
    """The keys of the annotations that taught a regions model. They are no regions, unless their class is named."""
    margin_um: float | None = None
    method: str | None = None
    tile_size: int | None = None
    device: str = "auto"

    @classmethod
    def of_options(
        cls,
        roi_class: list[str] | None,
        exclude_class: list[str] | None,
        whole_image: bool,
        tissue: bool,
        **rest: Any,
    ) -> Self:
        classes = {"roi_classes": roi_class or (), "exclude_classes": exclude_class or ()}
        return cls.model_validate({**classes, "whole_image": whole_image, "tissue": tissue, **rest})

    @field_validator("accept")
    @classmethod
    def _known_flags(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return parse_accepted(texts)

    @model_validator(mode="after")
    def _one_kind_of_region(self) -> Self:
        chosen = {
            "--roi-class": self.roi_classes,
            "--whole-image": self.whole_image,
            "--tissue": self.tissue,
        }
        if len(given := [option for option, value in chosen.items() if value]) > 1:
            raise InputError(
                f"{' and '.join(given)} each say what the regions are. Give one of them."
            )
        return self

    @property
    def chooses_no_regions(self) -> bool:
        return not (self.roi_classes or self.exclude_classes or self.whole_image or self.tissue)

    def same_results(self, other: "Settings") -> bool:
        """Whether the two differ at most in how the work is spread, and in what the tables show of it."""
        harmless = {"tile_size", "device", "accept", "compare"}
        return self.model_dump(exclude=harmless) == other.model_dump(exclude=harmless)
