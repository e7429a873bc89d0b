"""Training examples for one column, masked to match the missingness of the rows to impute."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lacunary.attrs.completion.columns.inputs import ColumnInputs

_FOLD_COUNT, _MIN_ROWS_FOR_TWO_FOLDS, _MIN_ROWS_FOR_TREES = 4, 10_000, 60
_AUGMENTED_FRACTION, _AUGMENTATION_MASK_RATES = 0.15, (0.3, 0.3, 1.0)


@dataclass(frozen=True)
class ColumnExamples:
    """One example per row, used for scoring, followed by differently masked copies, used only for training."""

    inputs: ColumnInputs
    row_indices: np.ndarray
    """The row that each example is a copy of."""
    hidden: np.ndarray
    """Shape (rows, columns + 1): the inputs masked in the scored examples. The last column is the graph."""
    seed: int

    @staticmethod
    def build(
        inputs: ColumnInputs, known: np.ndarray, query_known: np.ndarray, rng: np.random.Generator
    ) -> ColumnExamples:
        """Return the examples.

        `known` is the known mask of the shuffled training rows, and `query_known` that of the rows to impute.
        """
        hidden = _sample_matching_mask(known, query_known, rng)
        changed = np.flatnonzero((hidden & known).any(axis=1))
        # Future rows may have missing values in columns that are complete now.
        augmented_rows = np.flatnonzero(rng.random(len(known)) < _AUGMENTED_FRACTION)
        augmentation_mask = rng.random((len(augmented_rows), known.shape[1])) < rng.choice(
            _AUGMENTATION_MASK_RATES, (len(augmented_rows), 1)
        )
        augmentation_mask[:, -1] = rng.random(len(augmented_rows)) < 0.2
        copies = [inputs.mask(hidden), inputs.take(changed), inputs.take(augmented_rows).mask(augmentation_mask)]
        row_indices = np.concatenate([np.arange(len(known)), changed, augmented_rows])
        return ColumnExamples(ColumnInputs.concatenate(copies), row_indices, hidden, int(rng.integers(2**31)))

    @property
    def row_count(self) -> int:
        return len(self.hidden)

    @property
    def folds(self) -> np.ndarray:
        return self.row_indices % _FOLD_COUNT

    @property
    def validation_mask(self) -> np.ndarray:
        """The examples that some fold validates on. Large columns use only two of the folds."""
        return self.folds < (_FOLD_COUNT if self.row_count < _MIN_ROWS_FOR_TWO_FOLDS else 2)

    @property
    def scored_rows(self) -> np.ndarray:
        return np.flatnonzero(self.validation_mask[: self.row_count])

    def iter_splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and validation masks of each fold."""
        return ((self.folds != fold, self.folds == fold) for fold in np.unique(self.folds[self.validation_mask]))

    def get_tree_parameters(self) -> dict[str, Any] | None:
        """Return LightGBM parameters for this row count, or None if there are too few rows for trees."""
        if self.row_count < _MIN_ROWS_FOR_TREES:
            return None
        leaf_count = int(np.clip(self.row_count // 200, 4, 31))
        min_leaf_size = int(np.clip(self.row_count // 40, 5, 20))
        return {"num_leaves": leaf_count, "min_data_in_leaf": min_leaf_size, "feature_fraction": 0.7, "seed": self.seed}


def _sample_matching_mask(known: np.ndarray, query_known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return missingness patterns sampled from the query rows, in the columns where their missing rate is significantly
    higher.
    """
    if not len(query_known):
        return np.zeros_like(known)
    training_rate = 1 - known.mean(axis=0)
    query_rate = 1 - query_known.mean(axis=0)
    is_significant = query_rate - training_rate > 2 * np.sqrt(training_rate * (1 - training_rate) / len(query_known))
    probability = is_significant * (query_rate - training_rate) / np.maximum((1 - training_rate) * query_rate, 1e-9)
    return ~query_known[rng.integers(len(query_known), size=len(known))] & (rng.random((len(known), 1)) < probability)
