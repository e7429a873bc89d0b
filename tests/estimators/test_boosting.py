import numpy as np
import pytest

from lacunary.estimators.boosting import EarlyStopping, build_dataset, train_booster
from lacunary.estimators.lightgbm_runtime import lightgbm, load_booster

PARAMETERS = {"objective": "binary", "num_leaves": 8, "seed": 0}


def generate_rows(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(1_000, 5))
    return inputs, inputs[:, 0] * inputs[:, 1] + rng.normal(0, 0.5, 1_000) > 0


def train_with_early_stopping(min_gain=0.0, **parameters):
    data = build_dataset(*generate_rows(0), PARAMETERS)
    stopping = EarlyStopping(build_dataset(*generate_rows(1), PARAMETERS, reference=data), 10, min_gain)
    return train_booster(data, PARAMETERS | parameters, 500, stopping)


def test_early_stopping_matches_lightgbm():
    reference = lightgbm.train(
        PARAMETERS | {"verbose": -1, "num_threads": 1},
        lightgbm.Dataset(*generate_rows(0)),
        500,
        [lightgbm.Dataset(*generate_rows(1))],
        callbacks=[lightgbm.early_stopping(10, verbose=False)],
    )
    result, (inputs, labels) = train_with_early_stopping(), generate_rows(2)
    assert result.round_count == reference.best_iteration < 500
    assert result.validation_loss == pytest.approx(reference.best_score["valid_0"]["binary_logloss"])
    probabilities = load_booster(result.to_text()).predict(inputs)
    np.testing.assert_allclose(probabilities, reference.predict(inputs))
    assert ((probabilities > 0.5) == labels).mean() > 0.7


def test_min_gain_stops_earlier():
    assert train_with_early_stopping(0.05).round_count < train_with_early_stopping().round_count


def test_model_text_is_independent_of_the_thread_count():
    assert train_with_early_stopping(num_threads=1).to_text() == train_with_early_stopping(num_threads=2).to_text()
