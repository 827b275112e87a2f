"""Olympus VSI and Zeiss CZI, through slideio."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import slideio

from qpmihc.core.errors import InputError
from qpmihc.slides.array import numbered_channels
from qpmihc.slides.file import FileSlide, StoredImage, check_plane, choose_series, stated_pixel_size
from qpmihc.slides.pyramid import stored_level
from qpmihc.slides.slide import Channel, Patch, Window

_IMAGE_SIZE_TAG, _TILE_ORIGIN_TAG = 2053, 2410


class SlideioSlide(FileSlide):
    def __init__(
        self, path: Path, series: int | None, z: int, t: int, size: tuple[int, int] | None
    ) -> None:
        super().__init__(path)
        self._z, self._t, is_vsi = z, t, path.suffix.lower() == ".vsi"
        slide = self._open()
        stored = map(slide.get_scene, range(slide.num_scenes))
        scenes = [StoredImage(index, one.name, one.size) for index, one in enumerate(stored)]
        if is_vsi and not scenes:
            raise InputError(
                f"{self.name} holds no scan. Copy the folder _{path.stem}_ along with it."
            )
        self._series = choose_series(
            self.name, scenes, self._by_size(scenes, size) if is_vsi and size else series
        )
        scene = slide.get_scene(self._series)
        check_plane(self.name, z, t, scene.num_z_slices, scene.num_t_frames)
        self.size, self.dtype = scene.size, np.dtype(scene.get_channel_data_type(0))
        self.pixel_size_um = stated_pixel_size(
            lambda: [metres * 1e6 for metres in scene.resolution]
        )
        sizes = [scene.get_zoom_level_info(index).size for index in range(scene.num_zoom_levels)]
        self.levels = [stored_level((one.width, one.height), self.size) for one in sizes]
        self.is_pyramid = len(self.levels) > 1
        self._describe_channels(scene, is_vsi)
        if is_vsi:
            self.bounds = self._vsi_frame(slide.raw_metadata)

    def _by_size(self, scenes: list[StoredImage], size: tuple[int, int]) -> int:
        """QuPath numbers a VSI file's images in another way than slideio does, with its label and overview."""
        alike = [scene.series for scene in scenes if scene.size == size]
        if len(alike) != 1:
            raise InputError(
                f"{self.name} has {len(alike)} scans of {size[0]} × {size[1]} pixels, so this entry matches none. "
                "Remove it from the project if it is a label or an overview, or else export it as OME-TIFF."
            )
        return alike[0]

    def _describe_channels(self, scene: Any, is_vsi: bool) -> None:
        names = [scene.get_channel_name(index) for index in range(scene.num_channels)]
        # The three samples of one colour channel share its name: CZI adds ":1" to ":3", and VSI names only the first.
        is_colour = (
            len(names) == 3 and len({re.sub(r":[123]$", "", name) for name in names} - {""}) <= 1
        )
        is_colour &= is_vsi or all(
            name.endswith(f":{index + 1}") for index, name in enumerate(names)
        )
        # slideio hands over a CZI's samples as they are stored, blue first.
        self._order = [2, 1, 0] if is_colour and not is_vsi else []
        if not is_colour:
            numbered = numbered_channels(len(names))
            self.channels = tuple(
                Channel(name or own.name) for name, own in zip(names, numbered, strict=True)
            )

    def _vsi_frame(self, metadata: str) -> Window | None:
        """QuPath moves the tiles by their stated origin, and slideio does not."""
        origins = {
            origin
            for size, origin in _tile_origins(json.loads(metadata or "{}"))
            if size == self.size
        }
        if len(origins) > 1:
            raise InputError(
                f"{self.name} has scans of one size that cannot be told apart. Export them as OME-TIFF."
            )
        x, y = origins.pop() if origins else (0, 0)
        return Window(-x, -y, *self.size)

    def _open(self) -> Any:
        return slideio.open_slide(str(self.path), self.path.suffix[1:].upper())

    def _connect(self) -> Any:
        slide = self._open()
        return slide, slide.get_scene(self._series)

    def _read(self, index: int, window: Window) -> Patch:
        _, scene = self.handle
        planes = {"slices": (self._z, self._z + 1), "frames": (self._t, self._t + 1)}
        with self._lock:
            block = scene.read_block_from_level(
                index, tuple(window), channel_indices=self._order, **planes
            )
        pixels = block.reshape(window.height, window.width, -1)
        imaged = np.ones(pixels.shape[:2], bool)
        if self.dtype == np.uint8 and not self.is_rgb:
            # slideio fills 8-bit gaps with white, which in fluorescence would be the brightest signal.
            imaged = (pixels < 255).any(axis=2) if pixels.shape[2] > 1 else imaged
            pixels[~imaged] = 0
        return Patch(pixels, imaged)


def _tile_origins(node: dict[str, Any]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The size and the tile origin of each volume in a VSI file's tree of tags."""
    children = node["value"] if isinstance(node.get("value"), list) else []
    tags = {child["tag"]: child.get("value") for child in children}
    if _IMAGE_SIZE_TAG in tags and _TILE_ORIGIN_TAG in tags:
        box, origin = (
            tuple(map(int, re.findall(r"-?\d+", tags[tag])))
            for tag in (_IMAGE_SIZE_TAG, _TILE_ORIGIN_TAG)
        )
        yield box[2:4], origin[:2]
    for child in children:
        yield from _tile_origins(child)
