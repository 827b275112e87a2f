"""A project entry's `serverBuilder`: which file it reads, and how it crops, turns and mirrors it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt
from pydantic.alias_generators import to_camel

from qpmihc.core.errors import InputError
from qpmihc.core.units import PixelSize
from qpmihc.slides.slide import Slide, Window

_READABLE = ("uri", "rotated", "cropped", "flipped", "pyramidize", "sliced")
_HAND_OVER = "Run the script in QuPath, which hands over the pixels, or export the image from QuPath as OME-TIFF."


class Stored(BaseModel):
    """A part of `project.qpproj`."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, coerce_numbers_to_str=True)


class _Length(Stored):
    value: float
    unit: str


class _Calibration(Stored):
    pixel_width: _Length
    pixel_height: _Length


class _Metadata(Stored):
    width: PositiveInt
    height: PositiveInt
    size_z: int = 1
    pixel_calibration: _Calibration | None = None


class _Region(Stored):
    x: int
    y: int
    width: PositiveInt
    height: PositiveInt


class Builder(Stored, extra="allow"):
    builder_type: str
    builder: "Builder | None" = None
    metadata: _Metadata | None = None
    uri: str = ""
    provider_class_name: str = ""
    args: Annotated[list[str], BeforeValidator(lambda args: args or [])] = []
    rotation: Literal["ROTATE_NONE", "ROTATE_90", "ROTATE_180", "ROTATE_270"] = "ROTATE_NONE"
    flip: Literal["NONE", "HORIZONTAL", "VERTICAL", "BOTH"] = "NONE"
    region: _Region | None = None
    z_start: int = 0
    z_step: int = 1
    t_start: int = 0
    t_step: int = 1

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.metadata.width, self.metadata.height) if self.metadata else None

    @property
    def pixel_size_um(self) -> PixelSize | None:
        from qpmihc.slides.file import stated_pixel_size

        if not (calibration := self.metadata and self.metadata.pixel_calibration):
            return None
        sides = calibration.pixel_width, calibration.pixel_height
        return stated_pixel_size(
            lambda: [side.value for side in sides if side.unit in ("µm", "μm", "um")]
        )

    def steps(self) -> Iterator["Builder"]:
        """From what QuPath shows down to the file."""
        yield self
        if self.builder:
            yield from self.builder.steps()

    def placement(self) -> list[dict[str, Any]]:
        """What decides which pixel is where, without the file's path."""
        return [
            step.model_dump(exclude={"builder", "metadata", "uri"}, exclude_defaults=True)
            for step in self.steps()
        ]

    def check_readable(self) -> None:
        for step in self.steps():
            if step.builder_type not in _READABLE:
                raise InputError(
                    f"It is a '{step.builder_type}' image, which only QuPath can build. {_HAND_OVER}"
                )
            if option := step.option("--dims", "--name", "-n", "--bfOptions"):
                raise InputError(
                    f"It is opened with the option '{option}', which only QuPath knows. {_HAND_OVER}"
                )

    def option(self, *names: str) -> str | None:
        """The value of `--name value` or `--name=value` in the arguments."""
        words = [word for argument in self.args for word in re.split("[= ]", argument, maxsplit=1)]
        return next((value for name, value in pairwise(words) if name in names), None)

    def open(self, path: Path, z: int, t: int) -> Slide:
        if self.builder is None:
            slide = self._file(path, z, t)
        else:
            source = self.builder.open(
                path, self.z_start + z * self.z_step, self.t_start + t * self.t_step
            )
            slide = self._view(source)
        if self.size not in (None, slide.size):
            recorded, found = (
                " × ".join(map(str, size)) for size in (self.size, slide.size) if size
            )
            raise InputError(
                f"The project records {recorded} pixels, but {path} gives {found}, so the annotations would lie in "
                f"the wrong place. If the file was replaced, put the original back. Otherwise: {_HAND_OVER}"
            )
        slide.pixel_size_um = self.pixel_size_um or slide.pixel_size_um
        return slide

    def _file(self, path: Path, z: int, t: int) -> Slide:
        from qpmihc.slides.open import OPENSLIDE_SUFFIXES, open_slide

        by_openslide = "openslide" in self.provider_class_name.lower()
        if self.metadata and self.metadata.size_z > 1 and path.suffix.lower() in OPENSLIDE_SUFFIXES:
            raise InputError(
                f"It has {self.metadata.size_z} z-slices, which only QuPath can tell apart. {_HAND_OVER}"
            )
        series = "0" if by_openslide else self.option("--series", "-s")
        if series is not None and not re.fullmatch("-1|[0-9]{1,9}", series):
            raise InputError(
                f"Its series is '{series}', which is not a number. Add the image to the project again."
            )
        number = None if series in (None, "-1") else int(series)
        crop = by_openslide and "--no-crop" not in self.args
        slide = open_slide(path, series=number, z=z, t=t, crop_to_bounds=crop, size=self.size)
        if not (by_openslide or self.size) and slide.bounds not in (None, slide.grid()):
            raise InputError(
                f"The project does not say which part of {path.name} its reader shows. {_HAND_OVER}"
            )
        return slide

    def _view(self, source: Slide) -> Slide:
        from qpmihc.slides.views import Cropped, Flipped, Rotated

        if self.region:
            return Cropped(source, Window(**self.region.model_dump()))
        if self.rotation != "ROTATE_NONE":
            return Rotated(source, int(self.rotation.removeprefix("ROTATE_")))
        if self.flip != "NONE":
            return Flipped(source, self.flip != "VERTICAL", self.flip != "HORIZONTAL")
        return source
