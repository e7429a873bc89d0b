"""Random forests on pooled statistics. Suited to threshold effects of a few features."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from lacunary.errors import InputError
from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import build_fixed_views
from lacunary.fusion.arrays import merge_leading_axes
from lacunary.fusion.models.base import ModelShape, add_key_prefix
from lacunary.fusion.models.pooled import PooledModel
from lacunary.fusion.task import Targets
from lacunary.runtime.threads import get_core_count

TREE_COUNT = 64
MAX_LEAVES = 256
MAX_DEPTH = 16
MAX_ROWS_PER_TREE = 4_000
SPLIT_FEATURES = 64
MAX_TREE_CLASSES = 50
_COPY_COUNT = 3
_PRIOR_FRACTION = 0.01


class Forest(PooledModel):
    """One forest for the classes, and another for the score."""

    def __init__(self, shape: ModelShape) -> None:
        super().__init__(shape)
        if len(shape.task.classes) > MAX_TREE_CLASSES:
            raise InputError(f"`forest` supports at most {MAX_TREE_CLASSES} classes. Choose another model.")
        self.votes = _ArrayForest(len(shape.task.classes)) if shape.task.classes else None
        self.score = _ArrayForest(1) if shape.task.score_mean is not None else None

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        arrays = super().get_stored_arrays()
        for prefix, trees in (("votes", self.votes), ("score", self.score)):
            arrays |= add_key_prefix(prefix, trees.get_stored_arrays()) if trees else {}
        return arrays

    def fit(self, slots: Slots, targets: Targets, rng: np.random.Generator) -> None:
        views = build_fixed_views(slots.masks, _COPY_COUNT)
        targets = targets.repeat(_COPY_COUNT)
        self.prepare(slots, views, rng)
        features = self.map_batches(lambda codes, _: _concatenate_codes(codes), slots, views)
        labelled = targets.label >= 0
        scored = np.isfinite(targets.score)
        if self.votes is not None:
            self.votes.fit(features[labelled], np.eye(len(self.shape.task.classes))[targets.label[labelled]], rng)
        if self.score is not None:
            self.score.fit(features[scored], targets.score[scored, None], rng)

    def count_parameters(self) -> int:
        return sum(trees.count_leaves() for trees in (self.votes, self.score) if trees is not None)

    def fuse(self, codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
        features = _concatenate_codes(codes)
        outputs = np.zeros((len(present), self.shape.task.output_count), np.float32)
        if self.votes is not None:
            # Smooth with the prior, so that no class has probability zero.
            outputs[:, :-1] = np.log(self.votes(features) / self.shape.task.prior + _PRIOR_FRACTION)
        if self.score is not None:
            outputs[:, -1:] = self.score(features)
        return outputs


def _concatenate_codes(codes: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate and round the codes, so that no split depends on floating-point error, which varies with the
    batch.
    """
    return np.concatenate(list(codes), axis=1).round(decimals=4)


class _ArrayForest:
    """scikit-learn's regression trees as plain arrays of trees x nodes. A leaf is its own child."""

    def __init__(self, outputs: int) -> None:
        nodes = (TREE_COUNT, 2 * MAX_LEAVES)
        self.feature = np.zeros(nodes, np.int32)
        self.threshold = np.zeros(nodes, np.float32)
        self.branches = np.zeros((*nodes, 2), np.int16)
        self.value = np.zeros((*nodes, outputs), np.float32)

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        return {"feature": self.feature, "threshold": self.threshold, "branches": self.branches, "value": self.value}

    def fit(self, features: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        if not len(features):
            return
        forest = RandomForestRegressor(
            TREE_COUNT,
            max_depth=MAX_DEPTH,
            max_leaf_nodes=MAX_LEAVES,
            min_samples_leaf=_COPY_COUNT,
            max_features=min(SPLIT_FEATURES, -(-features.shape[1] // 2)),
            max_samples=min(MAX_ROWS_PER_TREE, len(features)),
            n_jobs=get_core_count(),
            random_state=int(rng.integers(2**31)),
        ).fit(features, targets[:, 0] if targets.shape[1] == 1 else targets)
        for index, tree in enumerate(estimator.tree_ for estimator in forest.estimators_):
            size = tree.node_count
            children = np.stack([tree.children_left, tree.children_right], axis=1)
            self.feature[index, :size] = tree.feature.clip(min=0)
            self.threshold[index, :size] = tree.threshold
            self.branches[index, :size] = np.where(children < 0, np.arange(size)[:, None], children)
            self.value[index, :size] = tree.value[..., 0]

    def count_leaves(self) -> int:
        splits = (self.branches[..., 0] != self.branches[..., 1]).sum()
        return int(splits) + TREE_COUNT

    def __call__(self, features: np.ndarray) -> np.ndarray:
        roots = np.arange(TREE_COUNT) * 2 * MAX_LEAVES
        row_starts = np.arange(len(features))[:, None] * features.shape[1]
        nodes = np.tile(roots, (len(features), 1))
        for _ in range(MAX_DEPTH):
            goes_right = features.take(row_starts + self.feature.take(nodes)) > self.threshold.take(nodes)
            nodes = roots + self.branches.take(2 * nodes + goes_right)
        return merge_leading_axes(self.value).take(nodes.T, axis=0).mean(axis=0)
