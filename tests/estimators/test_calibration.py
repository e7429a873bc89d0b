import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from lacunary.estimators.calibration import fit_platt_scaling, fit_temperature
from lacunary.estimators.newton import fit_balanced_logistic


def test_calibrations_undo_a_known_distortion():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 2, 20_000)
    assert fit_platt_scaling(3 * log_odds + 6, rng.random(20_000) < expit(log_odds)) == pytest.approx(
        (1 / 3, -2), rel=0.05
    )
    logits = rng.normal(0, 2, (5_000, 3))
    labels = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((5_000, 1))).sum(axis=1)
    assert fit_temperature(2.5 * logits, labels) == pytest.approx(2.5, rel=0.06)


@pytest.mark.parametrize("noise", [0, 1, 30])
def test_logistic_fit_equals_scikit_learn(noise):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 3)) * [1, 5, 0.2] + [0, 10, 0]
    labels = inputs @ [2, 1, 0] + noise * rng.normal(size=500) > 15
    expected = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-10).fit(inputs, labels)
    slopes, intercept = fit_balanced_logistic(inputs, labels)
    np.testing.assert_allclose([*slopes, intercept], [*expected.coef_[0], *expected.intercept_], atol=1e-3)


@pytest.mark.parametrize("base_rate", [0, 0.2, 1])
def test_unbalanced_platt_scaling_keeps_the_base_rate_of_uninformative_scores(base_rate):
    rng = np.random.default_rng(0)
    raw, labels = rng.normal(size=2_000), rng.random(2_000) < base_rate
    slope, intercept = fit_platt_scaling(raw, labels, is_balanced=False)
    probabilities = expit(slope * raw + intercept)
    assert probabilities.mean() == pytest.approx(labels.mean(), abs=0.002)
    assert ((probabilities > 0) & (probabilities < 1)).all()
