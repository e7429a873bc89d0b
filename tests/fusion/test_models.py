import numpy as np
import polars as pl
import pytest
import torch
from sklearn.ensemble import RandomForestRegressor

from lacunary import fusion
from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.models import MODELS, forest
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.neural.experts import Experts, list_expert_subsets
from lacunary.fusion.models.neural.reliability import ReliabilityFusion, measure_gaps
from lacunary.fusion.models.pooled import StatisticsPool
from lacunary.fusion.task import Targets, TargetSpec
from lacunary.fusion.training.gradient_descent import compute_training_losses

TASK = TargetSpec(("negative", "neutral", "positive"), (0.3, 0.2, 0.5), 0.2, 1.0, (-3, 3))
SHAPE = ModelShape((3, 40, 5), 23, TASK, ("signal", "signal", "irregular"), ((),) * 3)


@pytest.fixture(scope="module")
def redundant():
    """Either of two modalities tells the score, and with it the class."""
    rng = np.random.default_rng(0)
    score = rng.choice([-1, 1], 160) * rng.uniform(0.5, 2, 160)
    columns = {"id": range(160), "score": score, "label": np.where(score > 0, "positive", "negative")}
    tables = {"samples": pl.DataFrame(columns | {"split": ["train"] * 120 + ["test"] * 40})}
    for name in ("a", "b"):
        values = rng.normal(size=(1_600, 2)) + score.repeat(10)[:, None]
        tables[name] = pl.DataFrame(values).with_columns(id=np.arange(160).repeat(10))
    return tables


def _build_inputs():
    rng = np.random.default_rng(0)
    masks = (rng.random((64, 3, 1, SHAPE.slots)) < 0.6) & (rng.random((64, 3, 1, 1)) < 0.6)
    return [rng.standard_normal((64, SHAPE.slots, width), np.float32) for width in SHAPE.channels], masks


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_survives_a_lost_modality_and_reloads(name, redundant, tmp_path):
    model = fusion.fit(redundant, tmp_path / "model", model=name, epochs=16, slots=10, replicas=1)
    truth = redundant["samples"][120:]
    for tables in (redundant, {key: redundant[key] for key in ("samples", "b")}):
        result = fusion.predict(model, tables)
        assert (result["label"][120:] == truth["label"]).mean() >= 0.9
        # A sum cannot give one modality the weight of two. Guessing the mean would be off by 1.25.
        assert (result["score"][120:] - truth["score"]).abs().mean() < (0.8 if name in ("linear", "lasso") else 0.6)
    assert fusion.predict(tmp_path / "model", tables).equals(result)


@pytest.mark.parametrize("name", MODELS)
def test_masked_values_do_not_affect_any_model(name):
    values, masks = _build_inputs()
    model = MODELS[name].build(SHAPE)
    altered = [np.where(masks[:, index, 0, :, None], part, 9.0) for index, part in enumerate(values)]
    np.testing.assert_allclose(
        model.encode(0, altered[0], masks[:, 0]), model.encode(0, values[0], masks[:, 0]), atol=1e-5
    )
    outputs = model.predict(Slots(values, masks[:, :, 0]), masks)
    np.testing.assert_allclose(model.predict(Slots(altered, masks[:, :, 0]), masks), outputs, atol=1e-5)
    assert np.isfinite(outputs).all() and not outputs[~masks.any(axis=(1, 2, 3))].any()


def test_array_forest_matches_scikit_learn(monkeypatch):
    rng = np.random.default_rng(0)
    points, targets = rng.standard_normal((2, 900, 5), np.float32)
    reference = RandomForestRegressor(forest.TREE_COUNT, max_depth=forest.MAX_DEPTH, max_leaf_nodes=forest.MAX_LEAVES)
    trees = forest._ArrayForest(5)
    monkeypatch.setattr(forest, "RandomForestRegressor", lambda *_, **__: reference.set_params(random_state=0))
    trees.fit(points[:800], targets[:800], rng)
    np.testing.assert_allclose(trees(points[800:]), reference.predict(points[800:]), atol=1e-5)


def test_losses_and_gradients_match_autograd():
    rng = np.random.default_rng(0)
    outputs, scores = rng.standard_normal((40, 4), np.float32), rng.standard_normal(40, np.float32)
    targets = Targets(rng.integers(-1, 3, 40), np.where(rng.random(40) < 0.3, np.nan, scores))
    tensor = torch.tensor(outputs, requires_grad=True)
    expected = compute_training_losses(Experts(SHAPE), tensor, targets, smoothing=0)
    expected.sum().backward()
    np.testing.assert_allclose(TASK.compute_losses(outputs, targets).sum(axis=1), expected.detach(), atol=1e-5)
    np.testing.assert_allclose(TASK.compute_loss_gradients(outputs, targets), tensor.grad, atol=1e-5)


def test_statistics_are_clipped_to_training_range():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(50, 1, 1)) + 0.05 * rng.normal(size=(50, 20, 1)))
    masks = np.ones((50, 20), bool)
    pool = StatisticsPool(20, 1, "signal")
    pool.fit(values, masks)
    usual = abs(pool(values, masks[:, None])).max(axis=0)
    values[:, 7] = -8
    assert (abs(pool(values, masks[:, None])) <= usual).all()


def test_router_weighs_only_experts_whose_inputs_are_present():
    model = MODELS["experts"].build(SHAPE)
    codes, present = model.encode_modalities(*_build_inputs())
    weights = model.compute_routing(codes, present)
    assert [len(list_expert_subsets(count)) for count in (1, 3, 12)] == [1, 7, 25]
    for subset, weight in weights.items():
        np.testing.assert_array_equal(weight > 0, present[:, list(subset)].all(axis=1))
    np.testing.assert_allclose(sum(weights.values()), present.any(axis=1), atol=1e-6)


def test_reliability_falls_with_distance_and_with_the_length_of_the_gap():
    mask = torch.tensor([[0, 0, 1, 0, 1, 0, 0, 0, 1, 1]], dtype=torch.bool)
    distance, length = measure_gaps(mask)
    assert distance.tolist() == [[2, 1, 0, 1, 0, 1, 2, 1, 0, 0]]
    assert length.tolist() == [[2, 2, 0, 1, 0, 3, 3, 3, 0, 0]]
    reliability = ReliabilityFusion(SHAPE).compute_reliability(0, mask)[0]
    assert 1 == reliability[2] > reliability[3] > reliability[5] > reliability[6]
    assert (ReliabilityFusion(SHAPE, penalty=False).compute_reliability(0, mask) == 1).all()


@pytest.mark.parametrize(("name", "leaks"), [("anchored", False), ("anchored-attention", False), ("unanchored", True)])
def test_anchored_terms_are_exactly_zero_without_their_modalities(name, leaks):
    network = MODELS[name].build(SHAPE)
    codes, present = network.encode_modalities(*_build_inputs())
    terms = network.compute_terms(codes, present)
    assert any(term[~present[:, list(members)].all(axis=1)].any() for members, term in terms.items()) == leaks
    assert all(term.shape[1] == 5 and abs(term[:, :3].sum(axis=1)).max() < 1e-6 for term in terms.values())
