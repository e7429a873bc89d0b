import numpy as np
import polars as pl
import pytest

from lacunary import links
from lacunary.metrics.classification import compute_auc


@pytest.fixture
def auc_of():
    """Return a function that computes a model's AUC on a frame of pairs with a `label` column."""

    def compute_model_auc(model, pairs):
        return compute_auc(pairs["label"].to_numpy() > 0, links.predict(model, pairs)["score"].to_numpy())

    return compute_model_auc


@pytest.fixture
def hold_out():
    """Return a function that splits edges into 90% for training, and labelled test pairs: the other 10% and as many
    non-edges.
    """

    def split(edges):
        edges, rng = (
            edges.unique().sort(edges.columns).sample(fraction=1, shuffle=True, seed=0),
            np.random.default_rng(0),
        )
        test_size = edges.height // 10
        sampled_pairs = pl.DataFrame(
            [column.unique().sort().sample(test_size, with_replacement=True, seed=rng.integers(99)) for column in edges]
        )
        non_edges = sampled_pairs.join(edges, on=edges.columns, how="anti", maintain_order="left")
        return edges[test_size:], pl.concat([edges[:test_size].with_columns(label=1), non_edges.with_columns(label=0)])

    return split
