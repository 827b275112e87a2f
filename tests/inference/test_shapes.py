"""Outlines, peaks and splitting, against hand-worked answers and plain oracles."""

import numpy as np
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from skimage.measure import label

from qpmihc.core.outlines import mask_to_polygons, trace, united
from qpmihc.inference.peaks import find_peaks, refine, strongest
from qpmihc.inference.splitting import fill_holes, grow
from qpmihc.tasks.multiplex.ensembles import combine

SHAPES = array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=12)


def test_a_pixel_is_a_diamond_and_a_block_an_octagon():
    mask = np.zeros((6, 8), bool)
    mask[1, 1] = mask[2:5, 4:7] = True
    diamond, octagon = mask_to_polygons(mask)
    assert diamond.equals(shapely.Polygon([(1.5, 1), (2, 1.5), (1.5, 2), (1, 1.5)]))
    assert (octagon.area, len(octagon.exterior.coords)) == (8.5, 9)


@given(arrays(np.uint8, SHAPES, elements=st.integers(0, 2), fill=st.nothing()))
def test_outlines_are_valid_disjoint_and_hold_exactly_their_pixels(classes):
    labels = label(classes, connectivity=1)
    present, shapes = trace(labels)
    y, x = np.indices(labels.shape) + 0.5
    assert (
        shapely.is_valid(shapes).all()
        and shapely.is_valid(shapely.set_precision(shapes, 0.01)).all()
    )
    assert present.tolist() == list(range(1, labels.max() + 1))
    for number, shape in zip(present, shapes, strict=True):
        assert_array_equal(shapely.contains_xy(shape, x, y), labels == number)
    assert shapely.union_all(shapes).area == shapely.area(shapes).sum()


@given(st.integers(0, 2**32), st.floats(0.5, 0.9), st.integers(1, 19), st.integers(1, 19))
def test_pieces_cut_by_seams_unite_with_their_holes(seed, filled, column, row):
    mask = np.random.default_rng(seed).random((20, 20)) < filled
    pieces = np.concatenate(
        [
            shapely.transform(
                mask_to_polygons(mask[top:bottom, left:right]), lambda xy, at=(left, top): xy + at
            )
            for top, bottom in ((0, row), (row, 20))
            for left, right in ((0, column), (column, 20))
        ]
    )
    cut = pieces[(shapely.bounds(pieces) == (column, row) * 2).any(axis=1)]
    wholes, whole = united(cut)
    assert shapely.is_valid(wholes).all() and shapely.MultiPolygon(list(wholes)).equals(
        shapely.union_all(cut)
    )
    assert shapely.covers(wholes[whole], cut).all()
    assert len(pieces) - len(cut) + len(wholes) == label(mask, connectivity=1).max()


@given(
    arrays(np.float32, (14, 15), elements=st.integers(0, 6), fill=st.nothing()), st.floats(1.5, 4)
)
def test_peaks_equal_a_search_of_every_pixel(heat, distance):
    y, x, reach = *np.indices(heat.shape), int(distance)
    ranked = heat * 1000 - np.arange(heat.size).reshape(heat.shape)
    expected = [
        [column, row]
        for row in range(reach, 14 - reach)
        for column in range(reach, 15 - reach)
        if heat[row, column] >= 3
        and ranked[row, column] == ranked[np.hypot(x - column, y - row) <= distance].max()
    ]
    assert find_peaks(torch.from_numpy(heat), 3, distance).tolist() == expected


def test_a_peak_is_placed_between_pixels():
    y, x = np.indices((9, 9)) + 0.5
    heat = torch.from_numpy(-((x - 4.2) ** 2) - (y - 3.9) ** 2)
    assert_allclose(refine(heat, find_peaks(heat, -1, 2)), [(4.2, 3.9)])


@given(arrays(np.float32, (5, 4, 6), elements=st.integers(-2, 2), fill=st.nothing()))
def test_strongest_is_argmax(maps):
    assert_array_equal(strongest(torch.from_numpy(maps)), maps.argmax(axis=0))


@given(
    arrays(np.uint8, (16, 16), elements=st.integers(0, 2), fill=st.nothing()),
    st.sets(st.tuples(st.integers(1, 14), st.integers(1, 14)), max_size=6),
)
def test_every_centre_grows_into_one_connected_cell_of_its_class(classes, centres):
    xy = np.array(sorted(centres), int).reshape(-1, 2)
    labels = grow(classes, xy, np.ones(len(xy), int), 1.0)
    assert label(labels, connectivity=1).max() == len(xy)
    assert labels[xy[:, 1], xy[:, 0]].tolist() == list(range(1, len(xy) + 1))
    rows, columns = np.nonzero((labels > 0) & (classes != 1))
    assert (
        np.hypot(*(np.column_stack([columns, rows]) - xy[labels[rows, columns] - 1]).T) <= 1.5
    ).all()


def test_only_nucleus_sized_holes_are_filled():
    mask = np.ones((40, 60), bool)
    mask[5:15, 5:15] = mask[5:25, 30:50] = mask[35:, 5:8] = False
    assert (~fill_holes(mask, 1.0)).sum() == 20 * 20 + 5 * 3


def test_the_ensembles_pixel_by_pixel():
    colorae, unet = np.array([0, 1, 0, 1, 1], np.uint8), np.array([0, 0, 2, 1, 2], np.uint8)
    assert combine("intersection", colorae, unet).classes.tolist() == [0, 0, 0, 1, 0]
    assert combine("union", colorae, unet).classes.tolist() == [0, 1, 2, 1, 1]
    assert combine("union-anchor-unet", colorae, unet).classes.tolist() == [0, 1, 2, 1, 2]
    assert combine("union-anchor-ae", colorae, unet).anchor is colorae
