"""A registration, and the file that stores it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from qpmihc.alignment.transform import Transform
from qpmihc.alignment.warp import Warped
from qpmihc.core.errors import InputError
from qpmihc.core.files import write_text
from qpmihc.core.units import PixelSize
from qpmihc.inputs.registered import FILE_NAME
from qpmihc.slides.slide import Slide

FORMAT_VERSION = 1

Method = Literal["automatic", "control points, refined", "control points"]


class Image(NamedTuple):
    name: str
    size: tuple[int, int]
    pixel_size_um: PixelSize | None
    is_brightfield: bool
    path: str | None = None
    project: str | None = None
    entry: str | None = None


@dataclass(frozen=True)
class Registration:
    """How a moving image lies on a fixed one. Positions are (n, 2) arrays of full-resolution pixels.

    `transform_points(xy)` takes positions on the moving image to the fixed one, `local_error_um(xy)`
    gives the misalignment near positions on the fixed one, and `warp(slide)` moves a whole slide.
    """

    fixed: Image
    moving: Image
    transform: Transform
    method: Method
    errors_px: NDArray
    """(rows, columns): the misalignment that remains at each node, in fixed pixels along x. It is infinite where the
    images do not match, and NaN where they have no tissue in common."""
    error_spacing: tuple[float, float]
    masks: dict[str, float | None]
    """Sensitivity, specificity, PPV and NPV of the moving tissue against the fixed tissue."""

    def transform_points(self, xy: ArrayLike) -> NDArray:
        """From full-resolution pixels of the moving image to those of the fixed image."""
        return self.transform.to_fixed(xy)

    def warp(self, moving: Slide) -> Slide:
        """The moving image, or any slide in its frame, in the frame of the fixed image."""
        if moving.size != self.moving.size:
            raise InputError(
                f"{moving.name} is not the size of {self.moving.name}, which was registered. Register it."
            )
        return Warped(moving, self.transform, self.fixed.size, self.fixed.pixel_size_um)

    def local_error_um(self, xy: ArrayLike) -> NDArray:
        """The misalignment near positions on the fixed image, infinite where the images could not be matched."""
        if self.fixed.pixel_size_um is None:
            raise InputError(
                f"{self.fixed.name} was registered with no pixel size. Register it with --pixel-size."
            )
        last = np.array(self.errors_px.shape[::-1]) - 1
        column, row = np.moveaxis(
            np.clip(np.round(np.divide(xy, self.error_spacing)), 0, last).astype(int), -1, 0
        )
        return (
            np.nan_to_num(self.errors_px[row, column], nan=np.inf, posinf=np.inf)
            * self.fixed.pixel_size_um[0]
        )

    @property
    def error_unit(self) -> tuple[str, float]:
        """Its name, and how many of it make a fixed pixel."""
        return ("µm", self.fixed.pixel_size_um[0]) if self.fixed.pixel_size_um else ("px", 1.0)

    @property
    def matched_share(self) -> float:
        """Of the tissue that both images show."""
        return int(np.isfinite(self.errors_px).sum()) / max(int((self.errors_px >= 0).sum()), 1)

    def typical_errors(self) -> tuple[float, float] | None:
        """The median and the 95th percentile of the local error where the images match, in `error_unit`."""
        errors = self.errors_px[np.isfinite(self.errors_px)] * self.error_unit[1]
        return (float(np.median(errors)), float(np.percentile(errors, 95))) if len(errors) else None

    def summary(self) -> dict[str, float | None]:
        """The share of the common tissue that matches, the local error there, and the agreement of the masks."""
        unit = self.error_unit[0].replace("µ", "u")
        median, worst = self.typical_errors() or (None, None)
        errors = {f"median_error_{unit}": median, f"p95_error_{unit}": worst}
        return {"matched_share": self.matched_share, **errors, **self.masks}

    def save(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "fixed": self.fixed._asdict(),
            "moving": self.moving._asdict(),
            "method": self.method,
            "summary": self.summary(),
            "affine": self.transform.affine.tolist(),
            "displacement_spacing_px": self.transform.spacing,
            "displacement_px": self.transform.displacement.round(3).tolist(),
            "error_spacing_px": self.error_spacing,
            "error_px": np.where(np.isinf(self.errors_px), -1, self.errors_px).round(2).tolist(),
        }
        write_text(
            folder / FILE_NAME, orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY).decode()
        )


def load_registration(folder: Path | str) -> Registration:
    """Load what `qpmihc register` stored.

    Parameters
    ----------
    folder : str or Path
        The command's `--out` folder, which holds `registration.json`.

    Returns
    -------
    Registration
        As `qpmihc.register` returns it.
    """
    path = Path(folder) / FILE_NAME
    try:
        stored = orjson.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {stored['format_version']}. Update qpmihc to read it."
            )
        affine, displacement, errors = (
            np.array(stored[key], float) for key in ("affine", "displacement_px", "error_px")
        )
        return Registration(
            _image(stored["fixed"]),
            _image(stored["moving"]),
            Transform(affine.reshape(2, 3), displacement, tuple(stored["displacement_spacing_px"])),
            stored["method"],
            np.where(errors < 0, np.inf, errors),
            tuple(stored["error_spacing_px"]),
            {
                name: stored["summary"][name]
                for name in ("sensitivity", "specificity", "ppv", "npv")
            },
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a registration ({error}). Run `qpmihc register` again."
        ) from error


def _image(stored: dict) -> Image:
    image = Image(**stored)
    return image._replace(
        size=tuple(stored["size"]),
        pixel_size_um=image.pixel_size_um and tuple(stored["pixel_size_um"]),
    )
