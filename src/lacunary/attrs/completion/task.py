"""The input of an imputation method, and its held-out evaluation."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lacunary.attrs.data.codec import Codec, EncodedBlock, get_known_mask
from lacunary.attrs.data.operators import GraphOperators
from lacunary.graph import Features
from lacunary.kernels.linalg import multiply_sparse
from lacunary.splitting import sample_holdout

MIN_ROWS_FOR_HOLDOUT = 20
"""With fewer known rows, none are held out."""
_SUPPORT_HOPS = 8


@dataclass(frozen=True)
class CompletionTask:
    """The inputs for imputing one node type."""

    operators: GraphOperators
    features: dict[str, Features]
    """The features of every node type."""
    node_type: str
    codec: Codec
    seed: int = 0

    def iter_blocks(self) -> Iterator[EncodedBlock]:
        """Yield the encoded blocks of `node_type`."""
        return self.codec.iter_blocks(self.features[self.node_type])

    @cached_property
    def present(self) -> np.ndarray:
        """The mask of nodes with at least one known value."""
        return self.features[self.node_type].present

    def mask_rows(self, rows: np.ndarray) -> CompletionTask:
        """Return a copy in which the nodes at the indices `rows` have no known value."""
        source_rows = np.arange(len(self.present))
        source_rows[rows] = -1
        return replace(self, features=self.features | {self.node_type: self.features[self.node_type].take(source_rows)})

    def compute_support(self, hidden: np.ndarray | None = None) -> np.ndarray:
        """Return each node's distance-discounted amount of known data within 8 hops, ignoring the `hidden` node
        indices.
        """
        operators = self.operators
        type_slice = self.operators.type_slices[self.node_type]
        mass = self._known_fractions.copy()
        if hidden is not None:
            mass[type_slice][hidden] = 0
        total = np.zeros_like(mass)
        for _ in range(_SUPPORT_HOPS):
            mass = multiply_sparse(operators.adjacency, mass) * (0.5 / (operators.degree[:, None] + 1))
            total += mass
        return total[type_slice, 0]

    @cached_property
    def is_isolated(self) -> np.ndarray:
        """The mask of nodes with no path to another node that has a known value."""
        component = self.operators.component
        is_observed = self._known_fractions[:, 0] > 0
        return (np.bincount(component, is_observed)[component] == is_observed)[
            self.operators.type_slices[self.node_type]
        ]

    @cached_property
    def _known_fractions(self) -> np.ndarray:
        fractions = np.zeros((self.operators.node_count, 1), np.float32)
        for node_type, features in self.features.items():
            fractions[self.operators.type_slices[node_type], 0] = get_known_mask(features).mean(axis=1)
        return fractions


@dataclass(frozen=True)
class BlockHoldout:
    """Held-out cells of the first block, and their estimates."""

    rows: np.ndarray
    truth: EncodedBlock
    estimate: np.ndarray
    support: np.ndarray
    alternatives: dict[str, np.ndarray] = field(default_factory=dict)
    """The estimates of other methods, by name."""

    def compute_squared_errors(self, estimate: np.ndarray) -> np.ndarray:
        """Return the squared errors of `estimate`, with zero in cells that are not scored."""
        return np.square(estimate * self.truth.known - self.truth.values)

    def compute_relative_error(self, estimate: np.ndarray) -> float:
        """Return the squared error of `estimate`, divided by that of the column mean."""
        baseline = np.square(self.truth.values).sum(dtype=np.float64)
        return float(self.compute_squared_errors(estimate).sum(dtype=np.float64) / baseline) if baseline else 1.0


type Smoother = Callable[[GraphOperators, str, EncodedBlock], np.ndarray]
"""Estimates each column of a node type's block independently."""


def evaluate_on_holdout(
    estimate: Callable[[CompletionTask], Iterable[np.ndarray]], task: CompletionTask
) -> BlockHoldout | None:
    """Mask 10% of the known rows (10 to 8,000) and return their estimates, or None if there are too few rows."""
    known = np.flatnonzero(task.present)
    if len(known) < MIN_ROWS_FOR_HOLDOUT:
        return None
    rows, _ = sample_holdout(known, int(np.clip(len(known) // 10, 10, 8_000)), task.seed)
    first_estimate = next(iter(estimate(task.mask_rows(rows))))
    return BlockHoldout(
        rows, next(task.iter_blocks()).take(rows), first_estimate[rows], task.compute_support(rows)[rows]
    )
