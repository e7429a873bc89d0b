"""Attention over the edges of a sparse matrix."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class EdgeIndex:
    """Edges sorted by row. Messages flow from columns to rows."""

    rows: Tensor
    columns: Tensor
    row_count: int
    """Includes rows with no edge."""

    @staticmethod
    def from_matrix(matrix: sparse.csr_array) -> EdgeIndex:
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return EdgeIndex(torch.tensor(rows), torch.tensor(matrix.indices, dtype=torch.long), matrix.shape[0])

    def filter(self, keep_mask: Tensor) -> EdgeIndex:
        return EdgeIndex(self.rows[keep_mask], self.columns[keep_mask], self.row_count)

    def sum_by_row(self, messages: Tensor) -> Tensor:
        """Return the sum of `messages` over each row's edges."""
        return messages.new_zeros(self.row_count, *messages.shape[1:]).index_add_(0, self.rows, messages)

    def normalize_scores(self, scores: Tensor) -> Tensor:
        """Return the softmax of `scores` (edges, heads) within each row.

        Clamping replaces subtracting the row maximum.
        """
        weights = scores.clamp(-20, 20).exp()
        return weights / self.sum_by_row(weights).index_select(0, self.rows)

    def aggregate(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """Return the sparse matrix of edge `weights` times `vectors`, without copying a vector per edge."""
        offsets = torch.searchsorted(self.rows, torch.arange(self.row_count))
        return functional.embedding_bag(self.columns, vectors, offsets, mode="sum", per_sample_weights=weights)
