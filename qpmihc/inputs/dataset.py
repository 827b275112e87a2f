"""What DATA means to `train` and `evaluate`: labelled images, registered pairs, or plain regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry
from qpmihc.core.units import PixelSizeLike
from qpmihc.inputs.images import open_inputs
from qpmihc.inputs.labels import LabelledImage, read_labelled
from qpmihc.inputs.settings import Settings
from qpmihc.inputs.stain_pairs import Pair, read_pairs
from qpmihc.inputs.strokes import read_strokes
from qpmihc.inputs.survey import survey
from qpmihc.slides.slide import Slide


class Section(NamedTuple):
    """An image with no labels, and the area to use, in its pixels."""

    name: str
    slide: Slide
    area: Geometry


@dataclass(frozen=True)
class Dataset:
    """Nothing is read until a task asks for the form that it needs."""

    source: str | Path | Sequence[LabelledImage]
    """A QuPath project, an image or a folder; or images whose labels were read already."""
    pixel_size_um: PixelSizeLike | None = None
    roi_classes: Sequence[str] = ()
    whole_image: bool = False
    case_key: str | None = None

    @property
    def path(self) -> Path:
        if not isinstance(self.source, str | Path):
            raise InputError(
                "This needs the path of a QuPath project, an image or a folder, and not a list of images."
            )
        return Path(self.source)

    def labelled(self) -> list[LabelledImage]:
        """The images that have dots or outlines in a labelled area."""
        if not isinstance(self.source, str | Path):
            return list(self.source)
        return read_labelled(
            self.path, self.pixel_size_um, self.roi_classes, self.whole_image, self.case_key
        )

    def strokes(self, classes: Sequence[str] = ()) -> list[LabelledImage]:
        """The images that have area annotations of these classes, or of any."""
        if not isinstance(self.source, str | Path):
            return list(self.source)
        images = open_inputs(self.path, self.pixel_size_um)
        return read_strokes(images, classes, self.roi_classes, self.whole_image, self.case_key)

    def pairs(self) -> list[Pair]:
        """Brightfield images, each with its registered fluorescence."""
        if self.roi_classes:
            raise InputError(
                "Pairs are used wherever both images show tissue. Leave out --roi-class."
            )
        return read_pairs(self.path, self.pixel_size_um, self.case_key)

    def sections(self) -> list[Section]:
        """Every image with its regions, which are chosen as for `run`."""
        settings = Settings(roi_classes=tuple(self.roi_classes), whole_image=self.whole_image)
        surveys = [survey(image, settings) for image in open_inputs(self.path, self.pixel_size_um)]
        return [Section(each.image.label, each.slide, each.area) for each in surveys]
