import numpy as np
import pytest

from lacunary.estimators.intervals import compute_conformal_quantile, compute_margins


@pytest.mark.parametrize("calibration_count", [19, 39, 200])
def test_intervals_cover_nine_in_ten_new_errors(calibration_count):
    errors = np.random.default_rng(0).lognormal(size=(3_000, calibration_count + 1)) - 1
    low, high = np.array([compute_margins(row[1:]) for row in errors]).T
    assert ((low <= errors[:, 0]) & (errors[:, 0] <= high)).mean() == pytest.approx(0.9, abs=0.02)
    bounds = [compute_conformal_quantile(row[1:]) for row in np.abs(errors)]
    assert (np.abs(errors[:, 0]) <= bounds).mean() == pytest.approx(0.9, abs=0.02)


def test_no_errors_give_no_interval():
    assert np.isnan(compute_margins(np.zeros(0))).all()
