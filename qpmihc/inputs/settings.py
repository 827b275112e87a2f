"""What the user chose for a run."""

from typing import Any, Self

from pydantic import BaseModel, model_validator

from qpmihc.core.errors import InputError


class Settings(BaseModel, frozen=True):
    roi_classes: tuple[str, ...] = ()
    exclude_classes: tuple[str, ...] = ()
    whole_image: bool = False
    tissue: bool = False
    case_key: str | None = None
    method: str | None = None
    tile_size: int | None = None
    device: str = "auto"

    @classmethod
    def of_options(
        cls, roi_class: list[str] | None, exclude_class: list[str] | None, whole_image: bool, tissue: bool, **rest: Any
    ) -> Self:
        classes = {"roi_classes": roi_class or (), "exclude_classes": exclude_class or ()}
        return cls.model_validate({**classes, "whole_image": whole_image, "tissue": tissue, **rest})

    @model_validator(mode="after")
    def _one_kind_of_region(self) -> Self:
        chosen = {"--roi-class": self.roi_classes, "--whole-image": self.whole_image, "--tissue": self.tissue}
        if len(given := [option for option, value in chosen.items() if value]) > 1:
            raise InputError(f"{' and '.join(given)} each say what the regions are. Give one of them.")
        return self

    def same_results(self, other: "Settings") -> bool:
        """Whether the two differ at most in where and in what portions the work is done."""
        speed_only = {"tile_size", "device"}
        return self.model_dump(exclude=speed_only) == other.model_dump(exclude=speed_only)
