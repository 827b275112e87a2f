"""Which images a model can read at all. `qpmihc inspect` asks too, so this imports nothing heavy."""

from qpmihc.core.errors import InputError
from qpmihc.models.task import RGB
from qpmihc.slides.slide import Slide

_COARSEST_UM = 1.5


def require_readable(
    slide: Slide, model_pixel_size_um: float = 0.5, input_channels: int = RGB
) -> None:
    """An image too coarse to show cells would give a confident zero. The defaults are the bundled models'."""
    if input_channels == RGB:
        slide.require_rgb()
    if (own := max(slide.require_pixel_size())) > (
        limit := max(_COARSEST_UM, 2 * model_pixel_size_um)
    ):
        raise InputError(
            f"{slide.name} has {own:.3g} µm a pixel, too coarse to show cells: the limit is {limit:g}. "
            "Give the full-resolution scan, or correct the pixel size."
        )
