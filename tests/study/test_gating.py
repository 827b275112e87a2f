"""`--gate`, on a model's objects and on other tools' tables."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely

import qpmihc
from qpmihc.core.objects import concat_objects, make_objects
from tests.inference.fakes import paint_cell
from tests.study.helpers import drawn, painted, save_image, table, tables

MARKERS = ["CD3 = CD3: Cell: Mean > 10", "CD8 = CD8: Cell: Mean > 5"]


def counts(result, prefix):
    return {
        name[len(prefix) : -6]: list(column)
        for name, column in result.cases.filter(regex="_count$").items()
    }


def save_cells(path, cd3, cd8):
    places = shapely.points([(20 + 30 * number, 50) for number in range(len(cd3))])
    cells = make_objects(places, {"CD3: Cell: Mean": cd3, "CD8: Cell: Mean": cd8})
    qpmihc.write_objects(concat_objects([cells, drawn("Tumor", (0, 0, 200, 100))]), path)


def test_a_gate_counts_its_double_positives_too_and_an_absent_class_is_zero(tmp_path):
    save_cells(tmp_path / "in/a.geojson", [20.0, 20, 20, 0, 0], [9.0, 9, 0, 9, 0])
    save_cells(tmp_path / "in/b.geojson", [20.0, 0], [0.0, 0])
    result = qpmihc.measure(
        tmp_path / "in", tmp_path / "out", pixel_size_um=1, shifts=0, gates=MARKERS
    )
    expected = {
        "cell": [5, 2],
        "CD3": [3, 1],
        "CD8": [3, 0],
        "CD3: CD8": [2, 0],
        "Negative": [1, 1],
    }
    assert expected.items() <= counts(result, "Tumor_").items()
    assert list(result.objects("a")["class"]) == ["CD3: CD8", "CD3: CD8", "CD3", "CD8", "Negative"]
    assert "absent_class" not in result.cases["flags"].str.cat()
    again = qpmihc.measure(result.folder, tmp_path / "again", shifts=0)
    assert expected.items() <= counts(again, "Tumor_").items()


def test_cells_without_the_measurement_are_flagged_and_not_negative(tmp_path):
    save_cells(tmp_path / "a.geojson", [20.0, np.nan, 0], [0.0, 0, 0])
    result = qpmihc.measure(
        tmp_path / "a.geojson", tmp_path / "out", pixel_size_um=1, shifts=0, gates=MARKERS
    )
    assert list(result.objects("a")["class"].fillna("none")) == ["CD3", "none", "Negative"]
    assert "many_ungated" in result.cases["flags"][0]


def test_a_misspelt_measurement_is_refused(tmp_path):
    save_cells(tmp_path / "a.geojson", [20.0], [0.0])
    with pytest.raises(qpmihc.InputError, match="The nearest are: CD8: Cell: Mean"):
        qpmihc.measure(
            tmp_path / "a.geojson", tmp_path / "out", pixel_size_um=1, gates="CD8 = CD8 Mean > 1"
        )


@pytest.mark.parametrize("name", ["2", "2_comma"])
def test_an_inform_export_is_gated_as_pandas_would(shared, tmp_path, name):
    path = str(shared / "data/inform/FIHC4__0929309_HP_IM3_{}_cell_seg_data.txt")
    column = "Nucleus FITC Mean (Normalized Counts, Total Weighting)"
    values = pd.read_csv(path.format(2), sep="\t")[column]
    gate = f"High = {column} > {values.median()}"
    result = qpmihc.measure(
        path.format(name), tmp_path / "out", pixel_size_um=0.5, shifts=0, gates=gate
    )
    assert (
        result.cases.filter(regex="_High_count$").iloc[0, 0] == (values > values.median()).sum() > 0
    )


def test_gating_a_models_cells_keeps_its_nests_and_runs_no_network_again(
    run, qpmihc, processed, tmp_path
):
    pixels = painted((60, 50), (100, 50))
    paint_cell(pixels, 150, 50, radius=14)
    path, out = save_image(tmp_path / "a.png", pixels=pixels), tmp_path / "out"
    assert run(path) == 0
    before = tables(out)
    for _ in range(2):
        assert run(path, "--gate", "Large = area um2 > 100") == 0
        row = table(out, "cases").rename(columns=lambda name: name.split("_", 1)[-1]).iloc[0]
        assert (row["Large_count"], row["Negative_count"]) == (1, 2) and row[
            "Large_to_Blue_median_um"
        ] > 50
        assert (
            "Large = area um2 > 100"
            in json.loads((out / "images/a/image.json").read_bytes())["methods"]
        )
    assert run(path) == 0 and tables(out) == before
    assert processed == ["a.png"]
    assert (
        run(path, "--gate", "Blue = Confidence > 0.5") == 2
        and "name of a class of areas" in qpmihc.err
    )
    assert run(path, "--threshold", "0.3") == 2 and "grades none" in qpmihc.err
    assert tables(out) == before


def test_a_table_needs_no_classes_of_its_own(tmp_path):
    rows = "Centroid X µm;Centroid Y µm;CD3: Cell: Mean;CD8: Cell: Mean\n1;1;10,5;5,5\n30;9;9,5;0\n9;40;10,5;0\n"
    (tmp_path / "a.csv").write_text(rows, encoding="utf-8")
    result = qpmihc.measure(tmp_path / "a.csv", tmp_path / "out", shifts=0, gates=MARKERS)
    assert list(result.objects("a")["class"]) == ["CD3: CD8", "Negative", "CD3"]
