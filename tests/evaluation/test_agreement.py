import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from qpmihc.evaluation.agreement import icc, icc_interval, resampled_interval
from qpmihc.evaluation.similarity import similarity_scores, similarity_sums


def test_icc_worked_by_hand():
    # Mean squares: subjects 2, readers 1.5, error 0. A constant offset costs agreement, though not correlation.
    assert icc([1, 2, 3], [2, 3, 4]) == pytest.approx(2 / 3)
    assert icc([1, 2, 3, np.nan], [1, 2, 3, 9]) == 1
    assert np.isnan(
        [icc([1], [1]), icc([2, 2], [2, 2]), icc([], []), *icc_interval([1], [2])]
    ).all()


def test_the_icc_interval_covers_the_true_value():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        low, high = icc_interval(
            *(rng.normal(0, 2, 20) + rng.normal(0, 0.2, (2, 1)) + rng.normal(0, 1, (2, 20)))
        )
        covered.append(low <= 4 / 5.04 <= high)
    assert 0.92 < np.mean(covered) < 0.98


def test_more_images_of_the_same_subjects_do_not_narrow_an_interval():
    values = np.repeat(np.random.default_rng(0).normal(size=12), 9)

    def width(subjects):
        return np.ptp(resampled_interval(lambda rows: values[rows].mean(), subjects))

    assert width(np.repeat(np.arange(12), 9)) == pytest.approx(
        2 * 1.96 * values.std() / 12**0.5, rel=0.1
    )
    assert width(np.arange(108)) == pytest.approx(2 * 1.96 * values.std() / 108**0.5, rel=0.1)
    assert np.isnan(width(np.arange(108) % 4))


def test_similarity_equals_the_libraries():
    rng = np.random.default_rng(0)
    real = rng.random((40, 50, 2))
    predicted = (real + rng.normal(0, 0.2, real.shape)).clip(0, 1)
    a, b = real[..., 1], predicted[..., 1]
    dice = 2 * np.sum((a > 0.7) & (b > 0.7)) / (np.sum(a > 0.7) + np.sum(b > 0.7))
    expected = (
        np.corrcoef(a.ravel(), b.ravel())[0, 1],
        structural_similarity(a, b, data_range=1),
        peak_signal_noise_ratio(a, b),
        dice,
    )
    assert similarity_scores(similarity_sums(real, predicted, [0.1, 0.7]))[1] == pytest.approx(
        expected
    )


def test_pixels_that_are_not_valid_count_for_nothing():
    real = np.random.default_rng(0).random((30, 30, 1))
    predicted, valid = real**2, np.broadcast_to(np.arange(30) < 20, (30, 30)).copy()
    predicted[:, 20:] = 1
    assert similarity_sums(real, predicted, 0.5, valid) == pytest.approx(
        similarity_sums(real[:, :20], predicted[:, :20], 0.5)
    )
    assert np.isnan(similarity_scores(similarity_sums(real, np.full_like(real, 0.3), 0.5))[0, 0])
