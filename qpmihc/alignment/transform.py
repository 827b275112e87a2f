"""The map between two images: an affine, after a smooth displacement."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

_MOST_STRAIN = 0.7


@dataclass(frozen=True)
class Transform:
    """Fixed position p lies at affine(p + displacement(p)) on the moving image. All is in full-resolution pixels."""

    affine: NDArray
    """(2, 3)."""
    displacement: NDArray = field(default_factory=lambda: np.zeros((1, 1, 2)))
    """(rows, columns, 2): x and y at nodes, linear between them and constant beyond."""
    spacing: tuple[float, float] = (1.0, 1.0)
    """Node (row, column) is at (column, row) × spacing."""

    def to_moving(self, xy: ArrayLike) -> NDArray:
        return apply(self.affine, np.asarray(xy, float) + self.displacement_at(xy))

    def to_fixed(self, xy: ArrayLike) -> NDArray:
        target = found = apply(invert(self.affine), np.asarray(xy, float))
        for _ in range(200):
            miss = found + self.displacement_at(found) - target
            if not (np.abs(miss) > 1e-4).any():
                break
            found = found - 0.7 * miss
        return found

    def displacement_at(self, xy: ArrayLike) -> NDArray:
        nodes = np.moveaxis(np.asarray(xy, float) / self.spacing, -1, 0)[::-1]
        planes = np.moveaxis(self.displacement, -1, 0)
        flat = nodes.reshape(2, -1)
        return np.stack(
            [ndimage.map_coordinates(one, flat, order=1, mode="nearest") for one in planes], -1
        ).reshape(np.shape(xy))

    def then_moved(self, further: NDArray, spacing: tuple[float, float]) -> "Transform":
        """With a further displacement of the fixed image's nodes, or as much of it as cannot fold the map."""
        for share in (1, 0.5, 0.25):
            places = nodes(further.shape, spacing) + share * further
            moved = Transform(self.affine, share * further + self.displacement_at(places), spacing)
            if moved.strain < _MOST_STRAIN:
                return moved
        return self

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.affine[:, :2]) < 0)

    @property
    def strain(self) -> float:
        """The displacement's steepest slope. Below 1 the map cannot fold."""
        if min(self.displacement.shape[:2]) < 2:
            return 0.0
        in_nodes = self.displacement / self.spacing
        slopes = np.stack(
            [np.diff(in_nodes, axis=1)[:-1], np.diff(in_nodes, axis=0)[:, :-1]], axis=-1
        )
        return float(np.linalg.norm(slopes, 2, axis=(-2, -1)).max())


def apply(affine: NDArray, xy: NDArray) -> NDArray:
    return xy[..., :1] * affine[:, 0] + xy[..., 1:] * affine[:, 1] + affine[:, 2]


def invert(affine: NDArray) -> NDArray:
    return np.linalg.inv(np.vstack([affine, (0, 0, 1)]))[:2]


def fit_affine(source: NDArray, target: NDArray) -> NDArray:
    return np.linalg.lstsq(np.column_stack([source, np.ones(len(source))]), target)[0].T


def nodes(shape: tuple[int, ...], spacing: tuple[float, float]) -> NDArray:
    """The (rows, columns, 2) positions of a grid's nodes."""
    return np.moveaxis(np.indices(shape[:2])[::-1], 0, -1) * np.array(spacing)
