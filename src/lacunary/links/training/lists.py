"""The ranker's training examples: candidate lists, in which the hidden edges are the hits."""

from dataclasses import dataclass, replace

import numpy as np

from lacunary.console import track
from lacunary.graph import Relation
from lacunary.kernels.ranks import argsort_within_lists
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features import rows
from lacunary.links.features.view import View
from lacunary.links.inference.candidates import CandidateGenerator
from lacunary.links.inference.engine import build_blocked_matrix
from lacunary.links.inference.scorer import Scorer
from lacunary.links.pairs import BLOCK_SOURCES, Pairs
from lacunary.links.signals.base import PairBlock, RetrievalRequest
from lacunary.links.training.examples import ExampleArrays
from lacunary.links.training.queries import LabelledQueries
from lacunary.runtime.cluster import Mapper

MISS, HIT, DISLIKED = 0, 1, -1
MISS_WEIGHT = 0.2
"""The training weight of a miss relative to a hit. Uniform subsampling keeps this fraction of the misses."""
_KEEP_SCALE, _RANK_OFFSET = 5.2, 10
"""Given a rough ranking, the miss at rank r is kept with probability 5.2 / (r + 10): 16 of 200."""


@dataclass(frozen=True)
class ListExamples(ExampleArrays):
    """Concatenated candidate lists."""

    grades: np.ndarray
    """HIT, MISS or DISLIKED."""
    weights: np.ndarray
    """The number of candidates that each row represents."""
    sizes: np.ndarray
    relevant_counts: np.ndarray
    """For each list, the number of its hidden edges, retrieved or not."""
    is_validation: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return self.grades == HIT

    @property
    def list_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def bounds(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.sizes))

    @classmethod
    def split_validation(cls, parts: list[ListExamples]) -> tuple[ListExamples, ListExamples]:
        """Return the training lists and the validation lists. Like `concatenate`, this empties `parts`."""
        training, validation = [], []
        while parts:
            part = parts.pop(0)
            training.append(part.filter_lists(~part.is_validation))
            validation.append(part.filter_lists(part.is_validation))
        return cls.concatenate(training), cls.concatenate(validation)

    def filter_lists(self, list_mask: np.ndarray) -> ListExamples:
        row_mask = list_mask[self.list_indices]
        return ListExamples(
            self.columns.compress(row_mask, axis=1),
            self.grades[row_mask],
            self.weights[row_mask],
            self.sizes[list_mask],
            self.relevant_counts[list_mask],
            self.is_validation[list_mask],
        )

    def subsample_misses(self, scorer: Scorer | None, rng: np.random.Generator) -> ListExamples:
        """Subsample the misses of the training lists, favouring those that `scorer` ranks high."""
        list_indices = self.list_indices
        probabilities = np.full(len(list_indices), MISS_WEIGHT)
        if scorer is not None:
            order = argsort_within_lists(scorer(self.columns), self.bounds)
            probabilities[order] = _KEEP_SCALE / (
                np.arange(len(list_indices)) - self.bounds[list_indices] + _RANK_OFFSET
            )
        probabilities = (
            np.where((self.grades != MISS) | self.is_validation[list_indices], 1, probabilities) * self.weights
        )
        keep_mask = rng.random(len(list_indices)) < probabilities
        weights = (self.weights[keep_mask] / probabilities[keep_mask].clip(max=1)).astype(np.float32)
        sizes = np.bincount(list_indices[keep_mask], minlength=len(self.sizes))
        return replace(
            self,
            columns=self.columns.compress(keep_mask, axis=1),
            grades=self.grades[keep_mask],
            weights=weights,
            sizes=sizes,
        )

    @property
    def training_weights(self) -> np.ndarray:

        return np.where(self.grades == MISS, np.float32(MISS_WEIGHT) * self.weights, self.weights)


@dataclass(frozen=True)
class ListExampleBuilder:
    """Turns labelled queries into examples, with the same candidates and features that `recommend` would use."""

    extractor: FeatureExtractor
    generator: CandidateGenerator
    ids: tuple[str, ...]
    hidden: Relation
    repeats: bool
    is_validation: np.ndarray
    """A mask of the sources whose lists are for validation."""
    exposure: np.ndarray | None
    """For each target, its rate of hidden edges relative to the average."""
    sampling_scorer: Scorer | None = None
    """Guides the subsampling of misses. With None, the lists stay whole."""

    def build_examples(self, queries: LabelledQueries, mapper: Mapper) -> list[ListExamples]:
        blocks = [
            queries.take(indices)
            for indices in np.split(np.arange(len(queries)), range(BLOCK_SOURCES, len(queries), BLOCK_SOURCES))
        ]
        return list(track(mapper(ListExampleBuilder._build_block, self, blocks), "Describing lists", len(blocks)))

    def generate_candidates(self, queries: LabelledQueries) -> PairBlock:
        request = build_query_request(self.extractor.view, queries, self.generator.size, self.repeats)
        candidates = (
            self.generator.generate(self.extractor, request)
            if len(queries)
            else Pairs.from_lists(queries.queries.sources, [])
        )
        return PairBlock.from_pairs(
            candidates.filter(request.histories.is_personal[candidates.groups]), request.histories
        )

    def _build_block(self, queries: LabelledQueries) -> ListExamples:
        lists = self.generate_candidates(queries)
        hits = rows.get_values(queries.relevant, lists.groups, lists.targets) > 0
        grades = hits.astype(np.int8)
        if self.hidden.disliked is not None:
            grades[
                replace(self.hidden, matrix=self.hidden.disliked).contains(lists.pair_sources, lists.targets) & ~hits
            ] = DISLIKED
        is_validation = self.is_validation[lists.sources]
        # For oversampled targets, misses weigh more, or else fewer hits are kept.
        rng = np.random.default_rng(lists.sources)
        exposure = np.ones(len(lists)) if self.exposure is None else self.exposure[lists.targets]
        max_weights = np.where(is_validation, 1, 1 / MISS_WEIGHT)[lists.groups]
        weights = np.where(
            grades == MISS, np.minimum(exposure, max_weights), rng.random(len(lists)) * exposure < max_weights
        )
        # A list with no hit teaches no order, and gives every ranker the same figure.
        has_hit = np.bincount(lists.groups, hits * weights, len(queries)) > 0
        keep_mask = has_hit[lists.groups]
        examples = ListExamples(
            self.extractor.extract_list_features(
                PairBlock.from_pairs(lists.filter(keep_mask), lists.histories), self.ids
            ),
            grades[keep_mask],
            weights[keep_mask].astype(np.float32),
            np.diff(lists.bounds)[has_hit],
            np.diff(queries.relevant.indptr)[has_hit],
            is_validation[has_hit],
        )
        return examples if self.sampling_scorer is None else examples.subsample_misses(self.sampling_scorer, rng)


def build_query_request(view: View, queries: LabelledQueries, count: int, repeats: bool) -> RetrievalRequest:
    histories = queries.queries.build_histories(view)
    return RetrievalRequest(histories, count, np.ones(view.shape[1], bool), build_blocked_matrix(histories, repeats))
