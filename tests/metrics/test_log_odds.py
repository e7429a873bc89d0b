import numpy as np
import pytest
from scipy import special

from lacunary.estimators.log_odds import expit, logit


@pytest.mark.filterwarnings("error")
def test_expit_and_logit_match_scipy_at_extremes():
    log_odds = np.array([-np.inf, -800, -30, -1e-3, 0, 2, 30, 800, np.inf, np.nan])
    probabilities = special.expit(log_odds)
    np.testing.assert_allclose(expit(log_odds), probabilities, rtol=1e-14)
    np.testing.assert_allclose(logit(probabilities), special.logit(probabilities), rtol=1e-11)
