"""Content similarity, for nodes that have vectors, counts, categories or text."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property, partial

import numpy as np

from lacunary.graph.metapaths import Step, list_steps
from lacunary.kernels.linalg import multiply_sparse
from lacunary.kernels.similarity import compute_profile_cosines
from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Channel, Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals import queries
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock, Retrieval, Work
from lacunary.links.signals.vectors import (
    EmbeddingPair,
    NeighbourSimilarity,
    build_dislike_group,
    compute_norms,
    normalize_vectors,
    pad_rows,
    plan_history_limits,
    take_stored_rows,
)

_SIDE_STEPS = 2


class ContentSimilarity(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        if not {view.task.step.start, view.task.step.end} & set(view.graph.features):
            return None
        queries_by_name = {"a short memory": queries.SHORT} if view.task.ordered_relations else {}
        has_dislikes = view.relation.disliked is not None
        parameters = {
            "complete": settings.complete_content,
            "axes": 4,
            "queries": queries_by_name,
            "disliked": has_dislikes,
        }
        parameters["smoothing"] = 0.7
        return parameters | plan_side_steps(view, _SIDE_STEPS) | plan_history_limits(view)

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        from lacunary.attrs.content_imputation import impute_zero_rows

        learned: Arrays = {}
        ends = {"target": view.task.step.end} | (
            {} if view.relation.is_within_type else {"source": view.task.step.start}
        )
        for end, node_type in ends.items():
            if node_type not in context.content:
                continue
            arrays = context.content[node_type]
            encoded = arrays["vectors"]
            vectors = impute_zero_rows(view.graph, node_type, encoded) if parameters["complete"] else encoded
            stored = (arrays if end == "target" else {}) | {
                "vectors": vectors,
                "imputed": np.isnan(compute_norms(encoded)) & ~np.isnan(compute_norms(vectors)),
            }
            learned |= {f"{end}-{name}": values for name, values in stored.items()}
        return learned

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self._retrievals: dict[str, Retrieval] = {}
        if "target-vectors" in self.learned:
            yield from self._iter_target_groups(pad_rows(self.learned["target-vectors"], self.view.shape[1]))
            if self.parameters["smoothing"] is not None:
                yield from self._iter_smoothed_groups()
        if "target-words" in self.learned:
            yield FeatureGroup(
                [Feature("words against the source's profile", "content", is_score=True)],
                self._compute_word_cosines,
                self._estimate_word_work,
            )
        if "source-vectors" in self.learned:
            yield from self._iter_source_groups(pad_rows(self.learned["source-vectors"], self.view.shape[0]))

    def get_retrievals(self) -> dict[str, Retrieval]:
        return self._retrievals

    @cached_property
    def _stored_profiles(self) -> np.ndarray:
        return normalize_vectors(self.view.source_matrix @ pad_rows(self.learned["target-vectors"], self.view.shape[1]))

    def _iter_target_groups(self, vectors: np.ndarray) -> Iterator[FeatureGroup]:
        view = self.view

        def compute_profiles(histories: Histories, channel: Channel = "edges") -> np.ndarray:
            return histories.get_or_compute(
                (self, channel), lambda: normalize_vectors(histories.get_channel(channel) @ vectors)
            )

        def propagate_profiles(step: Step, histories: Histories) -> np.ndarray:
            return histories.get_first_hop(Hop(step)) @ self._stored_profiles

        def propagate_vectors(step: Step) -> np.ndarray:
            return view.snapshot.get_operator(Hop(step)) @ vectors

        def compute_recent_profiles(query: queries.HistoryQuery, histories: Histories) -> np.ndarray:
            return multiply_sparse(queries.compute_query_weights(query, histories), vectors)

        profile = EmbeddingPair(compute_profiles, lambda: vectors)
        self._retrievals["content"] = profile.build_retrieval()
        yield profile.build_cosine_group("content against the source's profile", "content", is_score=True)
        yield NeighbourSimilarity(
            "content likeness to the history", "content", lambda: vectors, self.parameters
        ).build_history_group()
        audience = EmbeddingPair(compute_profiles, lambda: view.target_matrix @ self._stored_profiles)
        yield audience.build_cosine_group("content profile against the target's sources'", "content")
        for step in (Step(*fields) for fields in self.parameters["source_steps"]):
            yield EmbeddingPair(partial(propagate_profiles, step), lambda: vectors).build_cosine_group(
                f"content against profiles via {step}", "content"
            )
        for step in (Step(*fields) for fields in self.parameters["target_steps"]):
            yield EmbeddingPair(compute_profiles, partial(propagate_vectors, step)).build_cosine_group(
                f"content via {step} against the profile", "content"
            )
        for name, query in self.parameters["queries"].items():
            yield EmbeddingPair(partial(compute_recent_profiles, query), lambda: vectors).build_cosine_group(
                f"content of {name}", "order", is_score=True
            )
        if self.parameters["disliked"]:
            yield build_dislike_group("content likeness to the disliked", lambda: vectors)
            preference = EmbeddingPair(
                lambda histories: compute_profiles(histories) - compute_profiles(histories, "disliked"), lambda: vectors
            )
            yield preference.build_cosine_group(
                "content against the liked, less the disliked", "opinions", is_score=True
            )
        yield FeatureGroup(
            self._list_axis_features("target", vectors),
            lambda pairs: self._mask_axes(
                vectors[pairs.targets, : self.parameters["axes"]], profile.present[pairs.targets]
            ),
        )
        if view.relation.is_within_type:
            ends = EmbeddingPair(lambda histories: take_stored_rows(vectors, histories.sources), lambda: vectors)
            yield ends.build_cosine_group("content of the two ends", "content", is_score=True)

    @cached_property
    def _smoothed(self) -> np.ndarray:
        """The targets' content vectors, centred and averaged with those of their neighbours."""
        vectors = pad_rows(self.learned["target-vectors"], self.view.shape[1])
        present = vectors.any(axis=1, keepdims=True)
        centred = normalize_vectors(vectors - present * vectors.sum(axis=0) / np.float32(present.sum() + 1))
        hops = (self.view.snapshot.get_operator(Hop(Step(*fields))) for fields in self.parameters["target_steps"])
        return normalize_vectors(
            sum((self.parameters["smoothing"] * multiply_sparse(hop, centred) for hop in hops), centred)
        )

    def _iter_smoothed_groups(self) -> Iterator[FeatureGroup]:
        def compute_audience_profiles() -> np.ndarray:
            """For each target, the mean profile of its sources."""
            return normalize_vectors(
                multiply_sparse(
                    self.view.target_matrix, normalize_vectors(multiply_sparse(self.view.source_matrix, self._smoothed))
                )
            )

        def compute_expanded_profiles(histories: Histories) -> np.ndarray:
            return normalize_vectors(profile.get_sources(histories)) + normalize_vectors(
                multiply_sparse(
                    histories.edges, self.view.get_or_compute(compute_audience_profiles, compute_audience_profiles)
                )
            )

        profile = EmbeddingPair(
            lambda histories: multiply_sparse(histories.edges, self._smoothed), lambda: self._smoothed
        )
        yield profile.build_cosine_group("smoothed content against the profile", "content", is_score=True)
        expanded = EmbeddingPair(compute_expanded_profiles, lambda: self._smoothed)
        yield expanded.build_cosine_group(
            "smoothed content against the profile and its peers'", "content", is_score=True
        )

    def _iter_source_groups(self, vectors: np.ndarray) -> Iterator[FeatureGroup]:
        def get_source_vectors(histories: Histories) -> np.ndarray:
            return take_stored_rows(vectors, histories.sources)

        def compute_axes(pairs: PairBlock) -> np.ndarray:
            block = get_source_vectors(pairs.histories)
            return self._mask_axes(block[:, : self.parameters["axes"]], ~np.isnan(compute_norms(block)))[
                :, pairs.groups
            ]

        embedding = EmbeddingPair(get_source_vectors, lambda: self.view.target_matrix @ vectors)
        yield embedding.build_cosine_group("source's content against the target's sources", "content", is_score=True)
        likeness = NeighbourSimilarity(
            "content likeness to the target's sources", "content", lambda: vectors, self.parameters
        )
        yield likeness.build_audience_group(self.view, get_source_vectors)
        yield FeatureGroup(self._list_axis_features("source", vectors), compute_axes)

    def _list_axis_features(self, end: str, vectors: np.ndarray) -> list[Feature]:
        """Return features for the leading content axes: content can make a node likelier to link, whatever the other
        end.
        """
        count = min(self.parameters["axes"], vectors.shape[1])
        return [Feature(f"{end}: content axis {index + 1}", "content") for index in range(count)]

    @staticmethod
    def _mask_axes(leading: np.ndarray, present: np.ndarray) -> np.ndarray:
        return np.where(present, leading.T, np.nan)

    @cached_property
    def _words(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        indptr, words = self.learned["target-indptr"], self.learned["target-words"]
        indptr = np.pad(indptr, (0, self.view.shape[1] + 1 - len(indptr)), "edge")
        return indptr, words, self.learned["target-weights"], int(words.max(initial=0)) + 1

    def _compute_word_cosines(self, pairs: PairBlock) -> list[np.ndarray]:
        indptr, history, _ = rows.to_arrays(pairs.histories.edges)
        return [compute_profile_cosines(indptr, history, *self._words, pairs.bounds, pairs.targets)]

    def _estimate_word_work(self, pairs: PairBlock) -> Work:
        sizes = np.diff(self._words[0])
        return {"words": float(2 * sizes[pairs.targets].sum() + 5 * sizes[pairs.histories.edges.indices].sum())}


def plan_side_steps(view: View, max_count: int) -> Parameters:
    """Return the first `max_count` relations among the sources, and among the targets."""
    within = [step for step in list_steps(view.graph.drop_derived_relations()) if step.start == step.end]
    ends = {"source_steps": view.task.step.start, "target_steps": view.task.step.end}
    return {
        name: [list(astuple(step)) for step in within if step.start == node_type][:max_count]
        for name, node_type in ends.items()
    }
