import numpy as np
import polars as pl
from scipy import sparse, special

from lacunary import links
from lacunary.links import signals
from lacunary.links.learned import autoencoder


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    roles = rng.integers(3, size=(6, 9))
    visible, hidden = roles == 1, roles == 2
    weights = {"inputs": rng.standard_normal((9, 4), np.float32), "outputs": rng.standard_normal((9, 5), np.float32)}
    noise = rng.standard_normal((6, 4), np.float32)

    def compute_loss(inputs, outputs):
        codes = np.tanh(visible / np.sqrt(visible.sum(1, keepdims=True).clip(1)) @ inputs) + noise
        logits = codes @ outputs[:, :-1].T + outputs[:, -1] - 1e3 * visible
        return -(hidden * special.log_softmax(logits, 1) / np.sqrt(hidden.sum(1, keepdims=True).clip(1))).sum()

    gradients = autoencoder.compute_gradients(
        weights, *(sparse.csr_array(mask, dtype=np.float32) for mask in (visible, hidden)), noise
    )
    for name, values in weights.items():
        step = 1e-4 * rng.standard_normal(values.shape)
        change = compute_loss(**weights | {name: values + step}) - compute_loss(**weights | {name: values - step})
        np.testing.assert_allclose(change, 2 * (gradients[name] * step).sum(), rtol=1e-3)


def test_autoencoder_of_full_preset_learns_preferences_and_follows_an_update(monkeypatch):
    rng = np.random.default_rng(0)
    is_preferred = np.arange(900)[:, None] % 3 == np.arange(400) % 3
    is_watched = rng.random(is_preferred.shape) < np.where(is_preferred, 0.45, 0.02)
    edges = pl.DataFrame(np.argwhere(is_watched), ["user", "film"])
    assert "autoencoder" not in signals.get_preset_signals("standard")
    monkeypatch.setattr(signals, "TRAINED", {"autoencoder": signals.Autoencoder})
    settings = {"preset": "full", "rounds": 1}
    model = links.fit(edges.filter(pl.col("film") < 397), same_type=False, settings=settings).update(edges)
    users, films = (model.graph.ids[kind].cast(int).to_numpy() for kind in ("user", "film"))
    weights = model.engine.extractor.learned["autoencoder"]
    logits = autoencoder.encode_histories(weights["inputs"], model.view.source_matrix) @ weights["outputs"].T
    is_preferred = is_preferred[np.ix_(users, films)]
    for film_mask in (films < 397, films >= 397):
        assert (
            logits[:, film_mask][is_preferred[:, film_mask]].mean()
            > logits[:, film_mask][~is_preferred[:, film_mask]].mean() + 1
        )
