import numpy as np
import pytest

from lacunary.estimators import logistic


@pytest.mark.parametrize(("classes", "multi"), [(1, False), (2, False), (4, False), (4, True)])
def test_the_fit_is_near_the_penalised_optimum_even_where_a_class_is_absent(classes, multi):
    inputs = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    truth = inputs.argmax(axis=1)[:, None] % classes == np.arange(classes)
    weights, intercepts = logistic.fit_regression(inputs, truth, multi, penalty=2)
    residuals = logistic.compute_probabilities(inputs @ weights + intercepts, multi) - truth
    # L-BFGS stops at ftol=1e-5. The largest gradient entry measured is 0.039 for this seed, and 0.078 over 50 seeds.
    np.testing.assert_allclose(inputs.T @ residuals, -2 * weights, atol=0.1)
    assert (np.abs(residuals.mean(axis=0)) < 0.03).all()
