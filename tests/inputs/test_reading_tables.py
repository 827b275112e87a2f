import io

import numpy as np
import pandas as pd
import pytest

from qpmihc import InputError
from qpmihc.core.spreadsheets import csv_text
from qpmihc.core.tables import numbers, read_table
from qpmihc.inputs.cell_tables import TableOptions, read_cell_table


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n12.5,3\n1000,4\n",
        "x;y\n12,5;3\n1\xa0000;4\n",
        "\ufeff X ; Y ;\r\n12,5;3;\r\n;;\r\n1000;4\r\n",
        "Counts, June\n\nx\ty\t\n12,5\t3\n\n1.000,0\t4",
        'sep=,\n"x", "y"\n"12.5", 3\n"1,000.0",4\n',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(saved, text):
    path = saved(text)
    table = read_table(path, "x", "y")
    assert (numbers(table, "x", path).tolist(), numbers(table, "y", path).tolist()) == (
        [12.5, 1000],
        [3, 4],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n7;1\n1,234;2\n", "line 3: x '1,234' could have a decimal mark"),
        ("x;y\n2.774;1\n774;2\n", "line 2: x '2.774' could have a decimal mark"),
        ("x,y\n12,5,3\n", "line 2, has more fields"),
        ("x,y\n1,2\nabc,3\n", "line 3: x 'abc' is not a number"),
        ("x,y\ninf,3\n", "not a number"),
        ("x,y\n,3\n", "line 2: x '' is not a number"),
        ("x,z\n1,2\n", "column 'y'. Found: x, z"),
        ("x,y,X\n1,2,3\n", "two columns named 'x'"),
        ('x,y\n1,"2\n3,4\n', "stray quotation mark"),
        ('x\ty\tname\n1\t2\t"a\n3\t4\tb\n', "stray quotation mark"),
        ("name,x,y\na,1,2\nTotal,1,2\n", "line 3, is a row of totals"),
        ("", "Found: nothing"),
    ],
)
def test_a_bad_table_is_refused_with_its_line_and_value(saved, text, message):
    path = saved(text)
    with pytest.raises(InputError, match=message):
        numbers(read_table(path, "x", "y"), "x", path)


@pytest.mark.parametrize(
    ("separator", "written", "value"),
    [
        (";", "2.774;1", 2774),
        ("\t", "2.774\t1", 2774),
        ("\t", "2,774\t1", 2774),
        (";", "2.774;1.5", 2.774),
    ],
)
def test_a_mark_among_whole_numbers_separates_thousands_unless_the_table_has_decimals(
    saved, separator, written, value
):
    rows = [f"x{separator}y", written, *(f"{x}{separator}1" for x in (12, 305, 77, 940, 8))]
    path = saved("\n".join(rows))
    assert numbers(read_table(path, "x", "y"), "x", path)[0] == value


def test_any_name_comes_back_from_our_own_table(saved):
    names = ["a\rb", "c\r\nd", "e\nf", "Total"]
    text = csv_text(pd.DataFrame({"case": names, "count": 1}))
    assert pd.read_csv(io.StringIO(text, newline=""))["case"].tolist() == names
    assert read_table(saved(text), "case", refuse_totals=False)["case"].tolist() == names


def test_another_encoding_is_refused_with_the_remedy(saved):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(saved("x µm,y µm\n", "cp1252"), "x µm")


def test_halo_gives_box_centres_and_classes_from_its_markers(saved):
    path = saved(
        "Image Location,Object Id,XMin,XMax,YMin,YMax,DAPI Positive Classification,CD3 Positive Classification,"
        "CD3 Positive Nucleus Classification,CD8 Positive Classification\n"
        "C:\\slides\\a.qptiff,0,10,20,30,50,1,1,0,1\nC:\\slides\\a.qptiff,1,0,2,0,2,1,0,1,0\n"
        "C:\\slides\\b.qptiff,0,4,6,4,6,1,1,0,0\n"
    )
    first, second = read_cell_table(path, TableOptions((0.5, 0.5)))
    assert (first.name, second.name, first.objects.geometry[0].coords[0]) == (
        "a.qptiff",
        "b.qptiff",
        (15, 40),
    )
    assert [*first.objects["class"], *second.objects["class"]] == ["CD3: CD8", "Negative", "CD3"]
    with pytest.raises(InputError, match="--pixel-size"):
        list(read_cell_table(path, TableOptions()))


def test_inform_in_microns_needs_no_pixel_size_and_joins_its_phenotypes(saved):
    path = saved(
        "Sample Name\tPhenotype-CD3\tPhenotype-CK\tCell X Position\tCell Y Position\tNucleus Area (square microns)\n"
        "a\tCD3+\tOther\t8\t9\t30\na\tCD3-\tCK+\t1\t2\t30\n"
    )
    (image,) = read_cell_table(path, TableOptions())
    assert (image.pixel_size_um, image.objects["class"].tolist()) == ((1, 1), ["CD3+", "CK+"])
    assert next(read_cell_table(path, TableOptions((0.5, 0.25)))).objects.geometry[0].coords[0] == (
        16,
        36,
    )


def test_a_marker_is_never_negative_for_being_spelled_another_way(saved):
    options, header = TableOptions(class_columns=("CD3", "CK")), "x µm;y µm;CD3;CK\n"
    (image,) = read_cell_table(
        saved(header + "1;1;Yes;no\n2;2;Negative;Positive\n3;3;1,0;Tumor\n4;4;0;other\n"), options
    )
    assert image.objects["class"].tolist() == ["CD3", "CK", "CD3: Tumor", "Negative"]
    with pytest.raises(InputError, match=r"line 3.*0\.7.*neither positive nor negative"):
        list(read_cell_table(saved(header + "1;1;1;0\n2;2;0.7;0\n"), options))


def test_real_inform_exports_read_alike_with_decimal_points_and_commas(shared):
    (points,), (commas,) = (
        read_cell_table(
            shared / f"data/inform/FIHC4__0929309_HP_IM3_2_{kind}cell_seg_data.txt",
            TableOptions((0.5, 0.5), measurements=True),
        )
        for kind in ("", "comma_")
    )
    assert points.objects.geometry[0].coords[0] == (268, 6)
    assert points.objects.geometry.equals(commas.objects.geometry)
    column = "Nucleus Cy3 Mean (Normalized Counts, Total Weighting)"
    np.testing.assert_array_equal(points.objects[column], commas.objects[column])


def test_measurements_are_kept_however_their_numbers_are_written(saved):
    path = saved(
        "x µm;y µm;class;Area;Shift;Block\n1;2;A;1 200,5;−1,5;21-42\n3;4;A;null;2E-1;21-43\n"
    )
    (image,) = read_cell_table(path, TableOptions(measurements=True))
    assert image.objects[["Area", "Shift"]].fillna(0).to_numpy().tolist() == [
        [1200.5, -1.5],
        [0, 0.2],
    ]
    assert "Block" not in image.objects
