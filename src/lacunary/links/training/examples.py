"""The classifier's training examples: hidden edges and non-edges, with features from the graph that lacks them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lacunary.console import track
from lacunary.graph import Relation
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.training.caps import compute_capped_exposure, resample_nodes
from lacunary.links.training.negatives import list_edges_once, sample_hard_negatives, sample_non_edges
from lacunary.links.training.splits import EdgeSplit, find_observed_nodes
from lacunary.runtime.cluster import Mapper

EDGE, UNIFORM, MATCHED, NEARBY, KNOWN = range(5)
"""Kinds of pair. MATCHED and NEARBY are those of `negatives.KINDS`; KNOWN is a known pair that did not repeat."""
NEGATIVES_PER_EDGE = 4
"""The number of uniform non-edges per edge."""
_MAX_HARD_NEGATIVES = 20_000


@dataclass(frozen=True)
class ExampleArrays:
    """Arrays whose last axes run over examples or their lists."""

    columns: np.ndarray

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Concatenate and empty `parts`.

        Each part is released once it is copied, since they dominate a fit's memory.
        """

        def allocate(name: str) -> np.ndarray:
            first = getattr(parts[0], name)
            return np.empty((*first.shape[:-1], sum(getattr(part, name).shape[-1] for part in parts)), first.dtype)

        result = cls(*map(allocate, vars(parts[0])))
        offsets = dict.fromkeys(vars(result), 0)
        while parts:
            for name, values in vars(parts.pop(0)).items():
                getattr(result, name)[..., offsets[name] : offsets[name] + values.shape[-1]] = values
                offsets[name] += values.shape[-1]
        return result

    def select_features(self, ids: Sequence[str], selected_ids: Sequence[str]) -> Self:
        """Return the examples with only the features `selected_ids`, given that their rows are `ids`."""
        row_by_id = {name: row for row, name in enumerate(ids)}
        return replace(self, columns=self.columns[[row_by_id[name] for name in selected_ids]])


@dataclass(frozen=True)
class PairExamples(ExampleArrays):
    kinds: np.ndarray
    ends: np.ndarray
    """Shape (2, example_count): the sources and the targets."""
    degrees: np.ndarray
    """The degrees of `ends`."""
    oversampling: np.ndarray
    """How many times more often than uniformly the hold-out drew such a pair."""

    @property
    def labels(self) -> np.ndarray:
        return self.kinds == EDGE

    @property
    def is_unbiased(self) -> np.ndarray:
        """A mask of the edges and uniform non-edges that were not oversampled. These resemble real pairs."""
        return (self.kinds <= UNIFORM) & (self.oversampling == 1)

    def filter(self, keep_mask: np.ndarray) -> PairExamples:
        return PairExamples(*(values.compress(keep_mask, axis=-1) for values in vars(self).values()))

    def drop_hard_negatives(self) -> PairExamples:

        return self.filter(self.kinds <= UNIFORM)


def sample_training_pairs(
    view: View, split: EdgeSplit, full_relation: Relation, sources: np.ndarray, repeats: bool, rng: np.random.Generator
) -> tuple[Pairs, np.ndarray]:
    """Return the hidden edges of these sources among sampled non-edges, and the kind of each pair."""
    hidden = split.hidden
    pool = find_observed_nodes(view.graph, full_relation.target)
    sources = np.intersect1d(sources, find_observed_nodes(view.graph, full_relation.source))
    edges = np.stack(list_edges_once(hidden, rng))
    edges = edges[:, np.isin(edges[0], sources) & np.isin(edges[1], pool)]
    size = NEGATIVES_PER_EDGE * edges.shape[1]
    positives = hidden if repeats else full_relation
    source_pool, target_pool = (
        resample_nodes(nodes, compute_exposure(view, split, full_relation, end), 10 * size, rng)
        for end, nodes in enumerate((sources, pool))
    )
    drawn = [edges, np.stack(sample_non_edges(positives, source_pool, target_pool, size, rng))]
    hard_edges = edges[
        :,
        rng.permutation(edges.shape[1])[
            : _MAX_HARD_NEGATIVES * len(sources) // view.shape[0] + _MAX_HARD_NEGATIVES // 10
        ],
    ]
    drawn += [
        np.stack([hard_edges[0], negative_targets])[:, negative_targets >= 0]
        for negative_targets in sample_hard_negatives(view, positives, hard_edges, target_pool, rng)
    ]
    if repeats:
        known = np.stack(view.relation.get_endpoints())
        known = known[:, np.isin(known[0], sources) & ~hidden.contains(*known)]
        drawn.append(known[:, rng.permutation(known.shape[1])[: edges.shape[1]]])
    pairs, order = Pairs.group_by_source(*np.hstack(drawn))
    return pairs, np.repeat(np.arange(len(drawn), dtype=np.int8), [part.shape[1] for part in drawn])[order]


def compute_exposure(view: View, split: EdgeSplit, full_relation: Relation, end: int) -> np.ndarray | None:
    """Return each node's relative rate of hidden edges.

    Non-edges must follow it, or the examples would reveal the split.
    """
    capped = compute_capped_exposure(full_relation, view.relation, split.hidden, end)
    return capped if capped is not None or split.oversampling is None else split.oversampling[end]


def build_pair_examples(
    extractor: FeatureExtractor,
    ids: Sequence[str],
    pairs: Pairs,
    kinds: np.ndarray,
    mapper: Mapper,
    oversampling: tuple[np.ndarray, np.ndarray] | None = None,
) -> PairExamples:
    """Return the features `ids` of `pairs`, with their node degrees and oversampling factors.

    `oversampling` has one factor per source and one per target. A pair gets the larger of its two.
    """
    view = extractor.view
    degrees = np.stack([view.source_degrees[pairs.pair_sources], view.target_degrees[pairs.targets]])
    columns = extract_features(extractor, ids, pairs, mapper)
    pair_oversampling = np.ones(len(pairs), np.float32)
    if oversampling is not None:
        pair_oversampling[:] = np.maximum(oversampling[0][pairs.pair_sources], oversampling[1][pairs.targets])
    return PairExamples(columns, kinds, np.stack([pairs.pair_sources, pairs.targets]), degrees, pair_oversampling)


def extract_features(extractor: FeatureExtractor, ids: Sequence[str], pairs: Pairs, mapper: Mapper) -> np.ndarray:
    """Return the features of any number of pairs, block by block."""
    blocks = [(block, tuple(ids)) for block in pairs.iter_blocks()]
    columns = np.empty((len(ids), len(pairs)), np.float32)
    start = 0
    for block_columns in track(mapper(_extract_block, extractor, blocks), "Describing pairs", len(blocks)):
        columns[:, start : (start := start + block_columns.shape[1])] = block_columns
    return columns


def _extract_block(extractor: FeatureExtractor, block: tuple[Pairs, tuple[str, ...]]) -> np.ndarray:
    return extractor.extract_pair_features(*block)
