import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from qpmihc import open_slide
from qpmihc.slides.isolated import Crash, in_helper
from tests.slides.files import write_scn
from tests.slides.images import noise


def test_a_helper_is_kept_until_it_dies_and_what_it_prints_is_no_reply():
    first = in_helper(os.getpid)
    assert in_helper(os.write, 1, b"noise") == 5
    with pytest.raises(RuntimeError, match="invalid literal"):
        in_helper(int, "x")
    assert in_helper(os.getpid) == first != os.getpid()
    with pytest.raises(Crash):
        in_helper(os._exit, 1)
    assert in_helper(os.getpid) != first


def test_threads_get_their_own_windows_and_a_replaced_file_its_new_pixels(tmp_path):
    for seed in (0, 1):
        pixels = noise(128, 256, seed=seed)
        slide = pickle.loads(
            pickle.dumps(open_slide(write_scn(tmp_path / "a.scn", pixels, (3, 9), (900, 900))))
        )
        windows = list(slide.grid().blocks(32))
        with ThreadPoolExecutor(2) as pool:
            for window, patch in zip(windows, pool.map(slide.read_scaled, windows), strict=True):
                np.testing.assert_array_equal(patch.pixels, pixels[window.slices_in(slide.grid())])
