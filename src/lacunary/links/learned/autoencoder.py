"""A denoising autoencoder: from part of a source's targets, a softmax over all targets predicts the rest (Liang et al.,
2018).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.console import track
from lacunary.kernels.linalg import multiply_sparse
from lacunary.kernels.recurrence import apply_adam_to_rows
from lacunary.links.features import rows
from lacunary.links.learned.schedule import compute_rate_multiplier
from lacunary.runtime.threads import map_concurrently

Weights = dict[str, np.ndarray]
"""`inputs` and `outputs`, each with a row a target. A row of `outputs` ends with the target's bias."""

BATCH_SIZE = 256
_SHARDS = 2
"""Fixed, so that the result does not depend on the number of cores."""
_WARM_UP_FRACTION = 0.1
_INITIAL_SCALE = 0.03


@dataclass(frozen=True)
class AutoencoderTraining:
    steps: int
    seed: int
    learning_rate: float
    """AdamW's peak learning rate. It falls linearly to zero."""
    decay: float
    hidden_fraction: float
    """The fraction of a source's targets that the model must predict."""
    noise: float
    """The standard deviation of what is added to the code."""


def initialize_weights(edges: sparse.csr_array, dimensions: int, seed: int) -> Weights:
    rng = np.random.default_rng(seed)
    inputs, outputs = _INITIAL_SCALE * rng.standard_normal((2, edges.shape[1], dimensions), np.float32)
    biases = np.log((np.bincount(edges.indices, minlength=edges.shape[1]) + 0.5) / edges.shape[0])
    return {"inputs": inputs, "outputs": np.hstack([outputs, biases[:, None]], dtype=np.float32)}


def train_autoencoder(weights: Weights, edges: sparse.csr_array, training: AutoencoderTraining) -> None:
    """Train the weights in place."""
    rng = np.random.default_rng(training.seed)
    active = np.flatnonzero(rows.count_degrees(edges))
    passes = [rng.permutation(active) for _ in range(training.steps * BATCH_SIZE // len(active) + 1)]
    batches = np.concatenate(passes)[: training.steps * BATCH_SIZE].reshape(training.steps, _SHARDS, -1)
    moments = {name: np.zeros((2, *values.shape), np.float32) for name, values in weights.items()}
    targets = np.arange(edges.shape[1])

    def compute_shard_gradients(shard: tuple[np.ndarray, np.random.Generator]) -> Weights:
        sources, shard_rng = shard
        histories = rows.take_rows(edges, sources)
        hidden = shard_rng.random(histories.nnz) < training.hidden_fraction
        noise = training.noise * shard_rng.standard_normal((len(sources), weights["inputs"].shape[1]), np.float32)
        return compute_gradients(
            weights, rows.filter_entries(histories, ~hidden), rows.filter_entries(histories, hidden), noise
        )

    def apply_gradients(parts: list[Weights], step: int, name: str) -> None:
        rate = training.learning_rate * compute_rate_multiplier(step, training.steps, _WARM_UP_FRACTION)
        gradient = sum((part[name] for part in parts[1:]), parts[0][name])
        apply_adam_to_rows(weights[name], moments[name], targets, gradient, rate, training.decay, step)

    for step, batch in enumerate(track(batches, "Training the autoencoder"), 1):
        parts = list(map_concurrently(compute_shard_gradients, zip(batch, rng.spawn(_SHARDS), strict=True)))
        list(map_concurrently(partial(apply_gradients, parts, step), weights))


def encode_histories(inputs: np.ndarray, edges: sparse.csr_array) -> np.ndarray:
    """Return a vector per source, whose dot product with a row of `outputs` is that target's logit."""
    return np.pad(np.tanh(multiply_sparse(_normalize_rows(edges), inputs)), ((0, 0), (0, 1)), constant_values=1)


def compute_gradients(
    weights: Weights, shown: sparse.csr_array, hidden: sparse.csr_array, noise: np.ndarray
) -> Weights:
    """Return the gradients of the cross-entropy of `hidden` among the targets not `shown`.

    Each of a source's n weighs 1 / sqrt(n).
    """
    codes = encode_histories(weights["inputs"], shown)
    tanh_derivative = 1 - codes[:, :-1] ** 2
    codes[:, :-1] += noise
    errors = codes @ weights["outputs"].T
    errors -= errors.max(axis=1, keepdims=True)
    np.exp(errors, out=errors)
    errors[rows.expand_row_indices(shown.indptr), shown.indices] = 0
    labels = _normalize_rows(hidden)
    errors *= (np.sqrt(rows.count_degrees(hidden)) / errors.sum(axis=1).clip(1e-30))[:, None]
    errors[rows.expand_row_indices(labels.indptr), labels.indices] -= labels.data
    slopes = (errors @ weights["outputs"])[:, :-1] * tanh_derivative
    return {"inputs": multiply_sparse(_normalize_rows(shown).T.tocsr(), slopes), "outputs": errors.T @ codes}


def _normalize_rows(edges: sparse.csr_array) -> sparse.csr_array:
    return rows.with_data(edges, rows.count_degrees(edges)[rows.expand_row_indices(edges.indptr)] ** np.float32(-0.5))
