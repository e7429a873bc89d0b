"""Trains the recurrent network to predict each event's successor, with a sampled softmax."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from lacunary.console import track
from lacunary.kernels.recurrence import add_to_rows, apply_adam_to_rows
from lacunary.links.features.histories import Sequences
from lacunary.links.features.rows import concatenate_ranges
from lacunary.links.learned.recurrent import Weights, forward, initialize_layers
from lacunary.links.learned.schedule import compute_rate_multiplier
from lacunary.runtime.threads import limit_blas_threads, map_concurrently
from lacunary.settings import Settings

ITEMS = "items"
"""The weights with a row a target: its vector, which serves as input and as output, and then its bias."""
_SHARDS = 2
"""Fixed, so that the result does not depend on the number of cores."""
_SHARD_EVENTS = 1_024
_WARM_UP_FRACTION = 0.03
_DROPOUT_BUFFER_SIZE = 1 << 20


class SequenceSettings(Settings):
    dimensions: int = Field(64, ge=2, le=1_024)
    """The length of a target's vector."""
    layers: int = Field(1, ge=1, le=8)
    length: int = Field(200, ge=2, le=200)
    """The latest events that a prediction reads."""
    epochs: float = Field(12, gt=0, le=1_000)
    """Passes over the events."""
    most_events: int = Field(10_000_000, ge=1)
    """A large log gets fewer passes, to read at most this many events in all."""
    negatives: int = Field(512, ge=1, le=100_000)
    """Targets in the sampled softmax, shared by a batch."""
    dropout: float = Field(0.15, ge=0, le=0.9)
    learning_rate: float = Field(0.012, gt=0, le=1)
    """AdamW's step at its peak. It falls linearly to zero."""
    decay: float = Field(0.05, ge=0, le=10)
    """AdamW's weight decay."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same weights, on any number of threads."""


@dataclass(frozen=True)
class _Shard:
    inputs: np.ndarray
    labels: np.ndarray
    starts: np.ndarray
    seed: int


def train_sequence_model(
    sequences: Sequences, target_count: int, settings: SequenceSettings, start: Weights | None = None
) -> Weights:
    """Return the trained weights, from a random start or from `start`, which is overwritten."""
    rng = np.random.default_rng(settings.seed)
    counts = np.bincount(sequences.targets, minlength=target_count) + 1.0
    weights = start or _initialize_weights(counts, settings, rng)
    event_count = int((np.diff(sequences.bounds) - 1).clip(0).sum())
    steps = int(np.ceil(min(settings.epochs * event_count, settings.most_events) / (_SHARDS * _SHARD_EVENTS)))
    moments = {name: np.zeros((2, *values.shape), np.float32) for name, values in weights.items()}
    # Each target is a negative with its own probability, which its logit is then corrected for.
    probabilities = np.minimum(1, settings.negatives * np.sqrt(counts) / np.sqrt(counts).sum())
    noise = (
        (rng.random(_DROPOUT_BUFFER_SIZE + _SHARD_EVENTS * settings.dimensions) >= settings.dropout)
        / (1 - settings.dropout)
    ).astype(np.float32)
    shards = _iter_shards(sequences, settings.length, rng)
    with limit_blas_threads():
        for step in track(range(1, steps + 1), "Training the sequence model"):
            negatives = np.flatnonzero(rng.random(target_count) < probabilities)
            batch = [next(shards) for _ in range(_SHARDS)]
            rows = np.unique(
                np.concatenate([negatives, *(part for shard in batch for part in (shard.inputs, shard.labels))])
            )
            gradient = partial(
                _compute_gradients, weights, settings.layers, rows, negatives, np.log(probabilities[negatives]), noise
            )
            parts = list(map_concurrently(gradient, batch))
            rate = settings.learning_rate * compute_rate_multiplier(step, steps, _WARM_UP_FRACTION)
            for name, values in weights.items():
                updated_rows = rows if name == ITEMS else np.arange(len(values))
                decay = 0.0 if name.endswith("bias") else settings.decay
                apply_adam_to_rows(
                    values,
                    moments[name],
                    updated_rows,
                    np.sum([part[name] for part in parts], axis=0),
                    rate,
                    decay,
                    step,
                )
    return weights


def encode_sequences(weights: Weights, settings: SequenceSettings, sequences: Sequences) -> np.ndarray:
    """Return a vector per source, whose dot product with a row of ITEMS is that target's logit; zero with no events."""
    vectors = np.zeros((len(sequences.bounds) - 1, settings.dimensions + 1), np.float32)
    for source in np.flatnonzero(np.diff(sequences.bounds)):
        # One at a time, since the last bit of a matrix product may depend on its other rows.
        events = sequences.targets[sequences.bounds[source] : sequences.bounds[source + 1]][-settings.length :]
        inputs = np.ascontiguousarray(weights[ITEMS][events, :-1])
        vectors[source, :-1] = forward(weights, settings.layers, inputs, np.zeros(len(events), bool))[0][-1]
        vectors[source, -1] = 1
    return vectors


def _initialize_weights(counts: np.ndarray, settings: SequenceSettings, rng: np.random.Generator) -> Weights:
    items = rng.standard_normal((len(counts), settings.dimensions + 1), np.float32) * np.float32(0.02)
    items[:, -1] = 0.5 * np.log(counts / counts.mean())
    return initialize_layers(settings.dimensions, settings.layers, rng) | {ITEMS: items}


def _iter_shards(sequences: Sequences, length: int, rng: np.random.Generator) -> Iterator[_Shard]:
    """Yield shards of one size forever: histories are cut into windows from the end, shuffled and packed."""
    steps = (np.diff(sequences.bounds) - 1).clip(0)
    windows = -(-steps // length)
    window_sources = np.repeat(np.arange(len(steps)), windows)
    stops = sequences.bounds[window_sources + 1] - 1 - length * concatenate_ranges(np.zeros_like(windows), windows)[1]
    starts = np.maximum(stops - length, sequences.bounds[window_sources])
    while True:
        order = rng.permutation(len(starts))
        bounds, events = concatenate_ranges(starts[order], stops[order])
        first = np.zeros(len(events), bool)
        first[bounds[:-1]] = True
        for start in range(0, len(events), _SHARD_EVENTS):
            shard_slice = slice(start, start + _SHARD_EVENTS)
            yield _Shard(
                sequences.targets[events[shard_slice]],
                sequences.targets[events[shard_slice] + 1],
                first[shard_slice],
                int(rng.integers(2**31)),
            )


def _compute_gradients(
    weights: Weights,
    layers: int,
    rows: np.ndarray,
    negatives: np.ndarray,
    log_probabilities: np.ndarray,
    noise: np.ndarray,
    shard: _Shard,
) -> Weights:
    """Return the gradients of the summed cross-entropy. That of ITEMS covers its `rows` only."""
    rng = np.random.default_rng(shard.seed)

    def draw_dropout(shape: tuple[int, ...]) -> np.ndarray:
        return noise[rng.integers(_DROPOUT_BUFFER_SIZE) :][: shape[0] * shape[1]].reshape(shape)

    items = weights[ITEMS]
    states, backward = forward(
        weights, layers, np.ascontiguousarray(items[shard.inputs, :-1]), shard.starts, draw_dropout
    )
    states = np.hstack([states, np.ones((len(states), 1), np.float32)])
    positives, negative_vectors = items[shard.labels], items[negatives]
    negative_vectors[:, -1] -= log_probabilities
    # Odds against the positive target, which does not count as its own negative.
    odds = states @ negative_vectors.T
    odds -= np.einsum("ij,ij->i", states, positives)[:, None]
    np.exp(np.minimum(odds, 60, out=odds), out=odds)
    collisions = np.flatnonzero(np.isin(shard.labels, negatives))
    odds[collisions, np.searchsorted(negatives, shard.labels[collisions])] = 0
    odds_sum = odds.sum(axis=1, keepdims=True)
    probability = 1 / (1 + odds_sum)
    slopes = probability * (odds @ negative_vectors - odds_sum * positives)
    gradients = {ITEMS: np.zeros((len(rows), items.shape[1]), np.float32)}
    input_gradient = backward(np.ascontiguousarray(slopes[:, :-1]), gradients)
    add_to_rows(gradients[ITEMS], np.searchsorted(rows, negatives), odds.T @ (probability * states))
    add_to_rows(gradients[ITEMS], np.searchsorted(rows, shard.labels), -odds_sum * probability * states)
    add_to_rows(gradients[ITEMS], np.searchsorted(rows, shard.inputs), np.pad(input_gradient, ((0, 0), (0, 1))))
    return gradients
