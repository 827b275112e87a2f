import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

import qpmihc
from qpmihc.cli.evaluate import command
from qpmihc.core.errors import InputError
from qpmihc.core.objects import concat_objects, make_objects
from qpmihc.evaluation.reported import read_reported, score_reported
from qpmihc.inputs.formats import write_objects
from tests.common import run_cli


@pytest.fixture
def table(tmp_path):
    def write(*rows):
        (tmp_path / "reports.csv").write_text(
            "\n".join(["Marrows", "", "Case;Reported", *rows]), encoding="utf-8"
        )
        return tmp_path / "reports.csv"

    return write


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("7,5", [7.5, 7.5]),
        ("5–10 %", [5, 10]),
        ("5% to 10%", [5, 10]),
        ("About 60%", [60, 60]),
        ("< 5", [0, 5]),
        ("less than 5%", [0, 5]),
        ("≥90%", [90, 100]),
        ("Not  increased", [0, 5]),
        ("0.5%", [0.5, 0.5]),
    ],
)
def test_percentages_as_reports_give_them(table, text, bounds):
    assert read_reported(table(f"a;{text}"))[["low", "high"]].iloc[0].tolist() == bounds


@pytest.mark.parametrize(
    "text", ["10-May", "05/10/2026", "2026-05-10", "10-5", "46152", "-3", "many", "0.25"]
)
def test_what_could_be_misread_is_refused_by_its_line(table, text):
    with pytest.raises(InputError, match=f"line 4.*{text}"):
        read_reported(table(f"a;{text}"))


def test_cases_against_ranges_worked_by_hand(table):
    measured = pd.Series(
        {"A.svs": 6.0, "007": 40.0, "c": 3.0, "unreported": 9.0, "empty": float("nan")}
    )
    measured = measured.to_frame("percent").assign(is_withheld=False)
    report = score_reported(
        measured, table("a;5-10", "007;60-70%", "c;normal", "absent;20", "empty;5")
    )
    assert report.tables["reported"]["points_outside"].tolist() == [0, -20, 0]
    scores = report.tables["scores"].set_index("score")["value"]
    assert scores["mean error, points"] == pytest.approx((-1.5 - 25 + 0.5) / 3)
    assert "absent, empty, unreported" in report.notes[-1]
    for rows, cause in (
        (["x;5"], "--case-key"),
        (["c;5", "C;6"], "twice"),
        (["a;5", "a.svs;6"], "twice"),
    ):
        with pytest.raises(InputError, match=cause):
            score_reported(measured, table(*rows))


def test_a_runs_cases_are_compared_by_one_class_of_region(tmp_path, table, capsys):
    for case, marrow, control in ("a", 2, 20), ("b", 10, 20):
        xy = np.mgrid[10:210:10, 20:200:100].reshape(2, -1).T
        classes = np.where(
            xy[:, 0] <= 10 * np.where(xy[:, 1] < 100, marrow, control), "Positive", "Negative"
        )
        regions = make_objects(
            shapely.box(0, [0, 100], 220, [100, 200]),
            {"class": ["Marrow", "Control"], "object_type": "annotation"},
        )
        (tmp_path / "cells").mkdir(exist_ok=True)
        cv2.imwrite(
            str(tmp_path / "cells" / f"{case}.png"),
            np.full((200, 220, 3), (200, 150, 150), np.uint8),
        )
        write_objects(
            concat_objects([regions, make_objects(shapely.points(xy), {"class": classes})]),
            tmp_path / "cells" / f"{case}.geojson",
        )
    assert (
        run_cli(
            "spatial", tmp_path / "cells", "--pixel-size", 1, "--out", tmp_path / "run"
        ).returncode
        == 0
    )
    reports = table("a;5-10", "b;60")
    with pytest.raises(InputError, match="--roi-class"):
        command(tmp_path / "run", against=reports)
    command(tmp_path / "run", against=reports, roi_class=["marrow"], out=tmp_path / "scores")
    assert pd.read_csv(tmp_path / "scores" / "reported.csv")["measured"].tolist() == [10, 50]
    assert (tmp_path / "scores" / "agreement.png").is_file()


def test_a_case_named_total_is_compared_and_a_withheld_share_is_not(tmp_path, table):
    rows = [
        "case,withheld,Marrow_cell_count,Marrow_Positive_share",
        "Total,,100,0.08",
        "b,possible_control,,",
    ]
    (tmp_path / "cases.csv").write_text("\n".join(rows), encoding="utf-8")
    evaluation = qpmihc.evaluate(tmp_path, against=table("Total;5-10", "b;5"))
    assert evaluation.tables["reported"][["case", "measured"]].to_numpy().tolist() == [["Total", 8]]
    assert evaluation.notes[-1] == "Left out, since cases.csv withholds their share: b."
    with pytest.raises(InputError, match="is withheld"):
        qpmihc.evaluate(tmp_path, against=table("b;5"))


def test_another_regions_share_never_stands_in_for_a_withheld_one(tmp_path, table):
    header = "case,withheld,Marrow_cell_count,Marrow_Positive_share,Control_cell_count,Control_Positive_share"
    (tmp_path / "cases.csv").write_text(f"{header}\na,empty_region,,,50,0.9", encoding="utf-8")
    with pytest.raises(InputError, match="--roi-class"):
        qpmihc.evaluate(tmp_path, against=table("a;5"))
