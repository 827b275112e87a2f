"""What version 0.3.0 stored from a synthetic image with ink on it. These files are never written again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import qpmihc

STORED = Path(__file__).with_name("format-2") / "result"


@pytest.mark.parametrize("measured_anew", [False, True])
def test_a_result_with_an_unreadable_area_gives_the_table_that_it_gave(tmp_path, measured_anew):
    result = shutil.copytree(STORED, tmp_path / "result")
    if measured_anew:
        (result / "images/inked/tallies.parquet").unlink()
    qpmihc.measure(result, result)
    then, now = (pd.read_csv(folder / "cases.csv") for folder in (STORED, result))
    assert then["Tissue_unreadable_area_mm2"][0] > 0
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-4)
