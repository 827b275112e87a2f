"""The reader of QuPath's data files: its quick way, and damaged files."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qpmihc import InputError
from qpmihc.core.geometry import centroids
from qpmihc.qupath import repeated_objects as lookalikes
from qpmihc.qupath.damage import parsing
from qpmihc.qupath.qpdata import parse_qpdata
from tests.qupath.common import GOLDEN

LOOK_ALIKES = (GOLDEN / "look-alikes.qpdata").read_bytes()
EVERY_KIND = (GOLDEN / "qupath-0.7.0/project/data/1/data.qpdata").read_bytes()
HEADER = b"\xac\xed\x00\x05\x77\x15\x00\x13Data file version 3"


def parse(data, annotations_only=False):
    with parsing(GOLDEN, "a data file", ""):
        return parse_qpdata(data, annotations_only).objects.sort_values("id", ignore_index=True)


@pytest.mark.parametrize("annotations_only", [False, True])
@pytest.mark.parametrize("first_lesson", [1, 9])
def test_stepping_over_look_alikes_reads_the_same(monkeypatch, first_lesson, annotations_only):
    plain, skipped, look_alike = parse(LOOK_ALIKES, annotations_only), [], lookalikes.LookAlike
    monkeypatch.setattr(lookalikes, "_FIRST_LESSON", first_lesson)
    monkeypatch.setattr(
        lookalikes, "LookAlike", lambda *fields: skipped.append(1) or look_alike(*fields)
    )
    pd.testing.assert_frame_equal(parse(LOOK_ALIKES, annotations_only), plain, check_like=True)
    assert len(skipped) > 120


def test_look_alikes_are_what_qupath_was_given(monkeypatch):
    monkeypatch.setattr(lookalikes, "_FIRST_LESSON", 1)
    objects = parse(LOOK_ALIKES)
    numbered, numbers = objects[objects["Number"].notna()], np.arange(240)
    assert len(objects) == 1 + 240 + 30 and numbered["Half"].tolist() == (numbers / 2).tolist()
    assert centroids(numbered.geometry)[:, 0] == pytest.approx(
        np.where(numbers == 238, 150, numbers), abs=1e-3
    )
    assert numbered["class"].fillna("").tolist() == [
        f"C{n // 30}: {n % 2}" if n % 11 else "" for n in numbers
    ]
    assert numbered["z"].tolist() == [n % 3 if n % 4 == 1 else 0 for n in numbers]


def test_a_file_cut_anywhere_is_an_error():
    for size in [*range(0, len(EVERY_KIND), 37), *range(len(EVERY_KIND) - 12, len(EVERY_KIND))]:
        with pytest.raises(InputError):
            parse(EVERY_KIND[:size])


@settings(max_examples=300)
@given(
    st.integers(0, len(EVERY_KIND)),
    st.integers(0, 600) | st.integers(0, 2),
    st.binary(max_size=4),
    st.booleans(),
)
def test_a_damaged_file_is_an_error_or_has_all_its_objects(place, length, inserted, zeroed):
    try:
        objects = parse(
            EVERY_KIND[:place]
            + (bytes(length) if zeroed else inserted)
            + EVERY_KIND[place + length :]
        )
    except InputError:
        return
    assert len(objects) == 26


ARRAY = b"\x75\x72\x00\x02[%s" + bytes(8) + b"\x02\x00\x00\x78\x70"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (HEADER[:-1] + b"4", "format 4, which needs a newer qpmihc"),
        (HEADER + ARRAY % b"D" + b"\x7f\xff\xff\xff", "cut short"),
        (HEADER + ARRAY % b"L" + b"\x7f\xff\xff\xff\x70", "cut short"),
        (HEADER + ARRAY % b"L" + b"\0\0\0\1\x75\x71\x00\x7e\x00\x00" * 10_000, "nested too deeply"),
        (HEADER + b"\x74\x00\x03EOF", "missing"),
    ],
    ids=range(6),
)
def test_limits(data, reason):
    with pytest.raises(InputError, match=reason):
        parse(data)
