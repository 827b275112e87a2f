"""A model's channels over a brightfield slide, as a slide: predicted fluorescence, or each chromogen's amount."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpmihc.core.classes import to_hex
from qpmihc.core.errors import InputError
from qpmihc.core.geometry import Geometry, polygons_of, scale
from qpmihc.inference.engine import Detector
from qpmihc.models.card import DEFAULT_METHOD, ModelCard
from qpmihc.models.readable import require_readable
from qpmihc.models.stains import stain_colors, stain_names
from qpmihc.slides.pyramid import Level, Pyramid
from qpmihc.slides.resample import by_planes, extend
from qpmihc.slides.slide import Channel, Patch, Slide, Window

if TYPE_CHECKING:
    from torch import Tensor


FULL_STRENGTH = 100


class VirtualStain(Pyramid):
    """Predicts what is read, at the model's pixel size, in 8 bits.

    A stain model's full scale is 255. For a multiplex model, `FULL_STRENGTH` is a stain as dark as its own colour.
    Nothing is imaged outside `area`, which is in the brightfield slide's pixels.
    """

    def __init__(self, slide: Slide, detector: Detector, area: Geometry | None = None) -> None:
        card = detector.model.card
        if card.traits.maps is None:
            raise InputError(
                f"{card.name} has no channels. Give --model a multiplex model, or one from qpmihc train stain."
            )
        require_readable(slide, card.pixel_size_um, card.traits.input_channels)
        self._slide, self._detector, self._as_maps = slide, detector, card.traits.maps
        x, y = slide.downsample(card.pixel_size_um)
        self.area = None if area is None else scale(area, (1 / x, 1 / y))
        """In this slide's own pixels."""
        self.name, self.size = f"{slide.name} (predicted)", slide.grid((x, y))[2:]
        self.pixel_size_um, self.levels = (
            (card.pixel_size_um, card.pixel_size_um),
            [Level(self.size)],
        )
        self.channels = _channels(card)

    def read_level(self, index: int, window: Window) -> Patch:
        from qpmihc.inference.device import choose_device, own_cores, upload
        from qpmihc.inference.tiles import tiler_for

        if not (inside := self._inside(window)).any():
            return self.blank(window)
        detector, device = self._detector, choose_device(self._detector.device)
        card = detector.model.card
        tilers = {name: tiler_for(detector.model, name, device) for name in card.networks}
        networks = [tiler.network for tiler in tilers.values()]
        # One output pixel more, so that enlarging it sees the same neighbours in every window.
        covered = _bounds(inside, window).grown(max(network.output_stride for network in networks))
        covered = covered.aligned(max(network.stride for network in networks))
        read = covered.grown(max(tiler.halo for tiler in tilers.values()))
        patch = self._slide.read(read, card.pixel_size_um)
        pixels = upload(patch.pixels, device)

        def predict(name: str) -> "Tensor":
            return tilers[name].predict(
                pixels[covered.grown(tilers[name].halo).slices_in(read)], detector.tile_size
            )

        with own_cores(1):
            maps = self._as_maps(predict, detector.method or DEFAULT_METHOD)
        values = extend(as_channels(maps, covered.width), covered, window)
        imaged = extend(patch.imaged[..., None], read, window)[..., 0] & inside
        return Patch(values * imaged[..., None], imaged)

    def _inside(self, window: Window) -> NDArray[np.bool_]:
        x, y, width, height = window
        if self.area is None:
            return np.ones((height, width), bool)
        part = shapely.MultiPolygon(
            list(polygons_of(shapely.clip_by_rect(self.area, x, y, x + width, y + height)))
        )
        if part.area in (0, width * height):
            return np.full((height, width), part.area > 0)
        shapely.prepare(part)
        rows, columns = np.ogrid[y : y + height, x : x + width]
        return shapely.contains_xy(part, columns + 0.5, rows + 0.5)


def _bounds(mask: NDArray[np.bool_], window: Window) -> Window:
    """The part of a window that holds all of its mask."""
    return Window(*cv2.boundingRect(mask.view(np.uint8))).moved(window.x, window.y)


def as_channels(maps: "Tensor", width: int) -> NDArray[np.uint8]:
    """From a network's (channels, rows, columns) to 8-bit (height, width, channels) at the input's resolution."""
    values, factor = (
        (maps.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy(),
        width / maps.shape[-1],
    )
    return by_planes(
        lambda planes: cv2.resize(
            planes, None, fx=factor, fy=factor, interpolation=cv2.INTER_LINEAR_EXACT
        ),
        values,
    )


def _channels(card: ModelCard) -> tuple[Channel, ...]:
    if card.stains is None:
        return tuple(Channel(each.name, each.color) for each in card.classes)
    # Channels are shown on black, so each colour is raised to full brightness. Glass stays dim, or it hides the rest.
    colors = stain_colors(card.stains) + 1
    colors = np.vstack(
        [255 * colors[:-1] // colors[:-1].max(axis=1, keepdims=True), [24] * 3]
    ).tolist()
    return tuple(
        Channel(f"{name} (estimated)", to_hex(color))
        for name, color in zip(stain_names(card), colors, strict=True)
    )
