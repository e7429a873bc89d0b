"""Exact Shapley values of modalities, combined with the Owen values of their segments."""

from dataclasses import dataclass
from math import factorial

import numpy as np

from lacunary.fusion.arrays import merge_leading_axes
from lacunary.fusion.explanation.model_terms import compute_effects
from lacunary.fusion.explanation.owen import PERMUTATIONS, estimate_owen_values
from lacunary.fusion.explanation.value_function import ValueFunction


@dataclass(frozen=True)
class Attribution:
    outputs: np.ndarray
    output: np.ndarray
    baseline: np.ndarray
    shapley: np.ndarray
    """Samples x modalities."""
    owen: np.ndarray
    """Samples x modalities x segments."""
    error: np.ndarray
    permutations: np.ndarray
    converged: np.ndarray
    score_shapley: np.ndarray | None


def compute_attribution(
    value_function: ValueFunction, seed: int = 0, schedule: tuple[int, ...] = PERMUTATIONS
) -> Attribution:
    """Return the outputs, the modalities' Shapley values and the segments' Owen values."""
    outputs = evaluate_coalitions(value_function)
    coalition_values = value_function.compute_value(merge_leading_axes(outputs))
    shapley = compute_shapley_values(value_function, coalition_values)
    has_both_targets = value_function.task.classes and value_function.task.score_mean is not None
    scores = enumerate_shapley_values(value_function.task.compute_score(outputs)) if has_both_targets else None
    owen = estimate_owen_values(value_function, coalition_values, shapley, seed, schedule)
    return Attribution(outputs[:, -1], coalition_values[:, -1], coalition_values[:, 0], shapley, *owen, scores)


def compute_shapley_values(value_function: ValueFunction, coalition_values: np.ndarray | None = None) -> np.ndarray:
    """Return samples x modalities. Pass `coalition_values` if they are already computed."""
    if (values := compute_closed_form(value_function)) is not None:
        return values
    return enumerate_shapley_values(
        value_function.compute_value(merge_leading_axes(evaluate_coalitions(value_function)))
        if coalition_values is None
        else coalition_values
    )


def evaluate_coalitions(value_function: ValueFunction) -> np.ndarray:
    """Return samples x coalitions x outputs. Coalition c includes modality m if bit m of c is set."""
    modalities = len(value_function.codes)
    return np.stack(
        [
            value_function.ensemble.fuse(
                value_function.codes, value_function.present & _decode_coalition(c, modalities)
            )
            for c in range(2**modalities)
        ],
        axis=1,
    )


def enumerate_shapley_values(coalition_values: np.ndarray) -> np.ndarray:
    """Return Shapley values from samples x coalitions of values."""
    players = coalition_values.shape[1].bit_length() - 1
    weights = np.zeros((coalition_values.shape[1], players))
    for coalition in range(coalition_values.shape[1]):
        size = coalition.bit_count()
        for player in (player for player in range(players) if not coalition >> player & 1):
            fraction = factorial(size) * factorial(players - size - 1) / factorial(players)
            weights[coalition | 1 << player, player] += fraction
            weights[coalition, player] -= fraction
    # Subtracting the baseline first gives an exact zero where no modality is present.
    return (coalition_values - coalition_values[:, :1]) @ weights


def compute_closed_form(value_function: ValueFunction) -> np.ndarray | None:
    """Return the Shapley values of an anchored model's logit margin, else None.

    Each term is split equally among its modalities.
    """
    everything = tuple(range(len(value_function.codes)))
    members = value_function.ensemble.members
    anchored = all(m.network.is_anchored and [*m.subset_weights] == [everything] for m in members)
    if not (anchored and value_function.task.classes):
        return None
    values = np.zeros(value_function.present.shape, dtype=np.float64)
    for modalities, effect in compute_effects(value_function).items():
        values[:, list(modalities)] += effect[:, None] / len(modalities)
    return values


def _decode_coalition(coalition: int, players: int) -> np.ndarray:
    return np.array([bool(coalition >> player & 1) for player in range(players)])
