"""Network inputs: each type's reduced attributes, and topology embeddings."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from lacunary.attrs.data.codec import MAX_NARROW_WIDTH, Codec
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import list_encoder_paths
from lacunary.attrs.storage import stored
from lacunary.graph import Features
from lacunary.graph.skipgram import train_skipgram
from lacunary.graph.walks import Walker, build_meta_path_walker

TOPOLOGY_WIDTH = 64
_WALK_LENGTH = 40
_WALKS_PER_NODE = 4
_MIN_WALKS = 2_000
_MAX_COMPONENTS = 512
_SAMPLE_CELLS = 2**25


@dataclass(frozen=True)
class MaskedRows:
    """The encoded attributes of one node type, with their known mask."""

    values: Tensor
    """A row for each node of one type; zero where not `known`."""
    known: Tensor
    """The shape of `values`, or one column if only whole rows are missing."""
    fields: Tensor
    """For each column, its field. A field's columns are known or unknown together."""


@stored("Space", "codec", "axes", "back")
@dataclass(frozen=True)
class AttributeSpace:
    """A linear map between a type's features and at most 512 columns. Wide features become principal components."""

    codec: Codec
    axes: list[np.ndarray] | None
    """For each block, its columns x components."""
    inverse_axes: list[np.ndarray]
    """For each block, components x its columns."""

    @staticmethod
    def fit(features: Features, codec: Codec, seed: int) -> AttributeSpace:
        if len(codec.mean) <= MAX_NARROW_WIDTH:
            return AttributeSpace(codec, None, [])
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(features.present))
        rows = rows[: max(2 * _MAX_COMPONENTS, _SAMPLE_CELLS // len(codec.mean))]
        sample = np.hstack([block.values[rows] for block in codec.iter_blocks(features)])
        means = codec.mean[np.concatenate(codec.columns)].astype(np.float32)
        idf = 1 - np.log(means.clip(1 / len(rows), 1)) if codec.is_counts else np.ones_like(means)
        _, singular_values, axes = randomized_svd(
            sample * idf, min(_MAX_COMPONENTS, *sample.shape), n_iter=2, random_state=seed
        )
        # Scaling each axis by its singular value damps the noisy components without truncating them.
        gains = (
            (singular_values + 1e-3 * singular_values[0] + 1e-9)
            / (np.mean(singular_values**2) + 1e-9)
            * len(rows) ** 0.5
        )
        scales = np.outer(gains, idf)
        block_bounds = np.cumsum([len(columns) for columns in codec.columns])[:-1]
        return AttributeSpace(
            codec, np.split((axes * scales).T, block_bounds), np.split(axes / scales, block_bounds, axis=1)
        )

    def encode(self, features: Features) -> MaskedRows:
        blocks = self.codec.iter_blocks(features)
        if self.axes is None:
            block = next(blocks)
            known = block.known[:, :1] if (block.known == block.known[:, :1]).all() else block.known
            return MaskedRows(*map(torch.tensor, (block.values, known, block.fields)))
        values = torch.tensor(sum(block.values @ axes for block, axes in zip(blocks, self.axes, strict=True)))
        return MaskedRows(
            values, torch.tensor(features.present)[:, None], torch.zeros(values.shape[1], dtype=torch.long)
        )

    def decode(self, rows: Tensor) -> list[np.ndarray]:
        """Return an estimate for each of the codec's blocks."""
        return [rows.numpy()] if self.axes is None else [rows.numpy() @ inverse for inverse in self.inverse_axes]


def train_topology_embeddings(operators: GraphOperators, seed: int) -> np.ndarray:
    """Return a unit vector per node, from one skip-gram model over walks along all the encoder's meta-paths."""
    paths = [path for name in operators.type_slices for path in list_encoder_paths(operators, name)]
    walkers = [build_meta_path_walker(operators.graph, path, _WALK_LENGTH) for path in paths]
    walker_indices = np.repeat(np.arange(len(walkers)), [len(walker.starts) for walker in walkers])
    starts = np.concatenate([walker.starts for walker in walkers])

    def draw_walks(start_indices: np.ndarray, seed: int) -> np.ndarray:
        """Return shuffled walks. Each index selects a start node and its meta-path."""
        walks = [
            walker.draw(starts[start_indices[walker_indices[start_indices] == index]], seed + index)
            for index, walker in enumerate(walkers)
        ]
        return np.random.default_rng(seed).permutation(np.concatenate(walks))

    combined_walker = Walker(draw_walks, _WALK_LENGTH, np.arange(len(starts)), operators.degree)
    walk_count = max(_MIN_WALKS, _WALKS_PER_NODE * operators.node_count)
    return normalize(train_skipgram(combined_walker, walk_count, dimensions=TOPOLOGY_WIDTH, seed=seed))
