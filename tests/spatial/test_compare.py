import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.patterns import image_result
from qpmihc import InputError
from qpmihc.core.flags import Flag
from qpmihc.results.compare import hodges_lehmann, holm
from qpmihc.results.export import export
from tests.spatial.common import FRAME, exported, row, table

COUNTS = {"Treated": [9, 14, 12, 20, 7], "Control": [3, 8, 5, 1, 6, 2], "Other": [4, 10, 11]}


def cohort(out, counts, *more):
    results = [
        image_result(
            {"CD8": [(1, 1)] * count, "CD4": [(2, 2)] * 3},
            FRAME,
            name=f"{arm}{at}",
            case=f"{arm}{at}",
            metadata={"Arm": arm},
        )
        for arm, own in counts.items()
        for at, count in enumerate(own)
    ]
    return exported(out, *results, *more)


def test_two_groups_agree_with_scipy_and_cases_without_a_value_are_left_out(tmp_path):
    def odd(name, arm, **info):
        classes = {"CD8": [(1, 1)] * 99, "CD4": []}
        return image_result(
            classes, FRAME, name=name, **{"case": name, "metadata": {"Arm": arm}} | info
        )

    blurred = odd("blurred", "control", flags=[Flag(code="blurred", message="Soft.")])
    mixed = [
        odd("one", "Control", case="both"),
        odd("two", "Treated", case="both"),
        odd("none", "NA"),
    ]
    out = cohort(tmp_path, {arm: COUNTS[arm] for arm in ("Treated", "Control")}, blurred, *mixed)
    export(out, compare="arm")
    found, a, b = (
        row(out, "comparisons", measure="Tissue_CD8_density_per_mm2"),
        COUNTS["Control"],
        COUNTS["Treated"],
    )
    assert found[["group_b", "cases_a", "cases_b", "median_a", "median_b"]].tolist() == [
        "Treated",
        6,
        5,
        4,
        12,
    ]
    assert found["rank_p_value"] == pytest.approx(stats.mannwhitneyu(a, b).pvalue)
    # Of the 30 differences, the published tables cut off 3 at each end for groups of 5 and 6.
    assert found[["difference", "difference_low", "difference_high"]].tolist() == [7.5, 2, 15]
    assert found["adjusted_p_value"] == pytest.approx(4 * found["rank_p_value"])
    assert list(table(out, "summary"))[:2] == ["case", "Arm"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "no single value for arm: both, none." in page
    assert (
        page[page.index('<h2 id="comparison"') : page.index('<h2 id="cases"')].count("<circle")
        == 4 * 11
    )
    export(out)
    assert not (out / "comparisons.csv").exists()


def test_three_groups_get_each_pair_and_an_overall_test(tmp_path):
    frames = export(cohort(tmp_path, COUNTS), compare="Arm")
    rows = frames["comparisons"].query("measure == 'Tissue_CD8_density_per_mm2'")
    assert rows["test"].tolist() == [*["Mann-Whitney"] * 3, "Kruskal-Wallis"]
    assert rows["rank_p_value"].iloc[-1] == pytest.approx(stats.kruskal(*COUNTS.values()).pvalue)
    assert list(pd.read_excel(tmp_path / "measurements.xlsx", sheet_name=None))[:3] == [
        "summary",
        "comparisons",
        "cases",
    ]


@pytest.mark.parametrize(
    ("key", "said"),
    [("Army", "The keys: Arm"), ("Arm", "needs 2 to 6 groups of cases, and finds 1")],
)
def test_a_key_that_makes_no_groups_is_an_error_that_loses_nothing(tmp_path, key, said):
    (cohort(tmp_path, {"Treated": [1, 2]}) / "cases.csv").unlink()
    with pytest.raises(InputError, match=said):
        export(tmp_path, compare=key)
    assert len(table(tmp_path, "cases")) == 2


@pytest.mark.parametrize("sizes", [(4, 4), (3, 9), (12, 7), (60, 55)])
def test_the_interval_is_the_shifts_that_scipys_test_does_not_reject(sizes):
    rng = np.random.default_rng(0)
    a, b = (rng.lognormal(size=size) for size in sizes)
    shift, method = hodges_lehmann(a, b), "exact" if max(sizes) < 50 else "asymptotic"
    limits = [shift.low - 1e-9, shift.low + 1e-9, shift.high - 1e-9, shift.high + 1e-9]
    rejected = [stats.mannwhitneyu(a, b - limit, method=method).pvalue <= 0.05 for limit in limits]
    assert rejected == [True, False, False, True]


def test_groups_of_three_have_no_interval_and_holm_is_worked_by_hand():
    np.testing.assert_equal(
        tuple(hodges_lehmann(np.array([1, 2, 3]), np.array([5, 6, 7]))), (4, np.nan, np.nan)
    )
    np.testing.assert_allclose(
        holm([0.04, np.nan, 0.01, 0.03, 0.6]), [0.09, np.nan, 0.04, 0.09, 0.6]
    )
